"""Takes a call out of the program."""

import ast

from syncscope.source import editing, scopes, syntax
from syncscope.source.edits import DeclinedError, Edit


def removal(statement: ast.stmt, *names: str) -> Edit:
    """Of a statement that only calls one of these, with the `if` that only asks for a GPU around it."""
    if not isinstance(statement, ast.Expr) or scopes.name_of(statement.value) not in names:
        raise DeclinedError(f"the line is not just {names[0]}()")
    above = syntax.parent(statement)
    if isinstance(above, ast.If) and above.body == [statement] and not above.orelse:
        asked = {syntax.method(each) for each in syntax.nodes(above.test, ast.Call)}
        is_elif = getattr(syntax.parent(above), "orelse", None) == [above]
        if asked <= {"is_available", "startswith"} and not is_elif and not syntax.nodes(above.test, ast.NamedExpr):
            return editing.remove(above)
    return editing.remove(statement)
