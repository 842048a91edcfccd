"""What becomes of a batch on the host, once its upload no longer waits for the copy."""

import ast
from collections.abc import Iterator, Sequence

from syncscope.source import scopes, syntax, values


def later_uses(tensor: ast.expr, callers: Sequence[ast.AST | None]) -> Iterator[tuple[ast.expr, bool]]:
    """Each place that may change the host's tensor after its upload, with whether it surely does."""
    statement = syntax.statement_of(tensor)
    results = [each for target in getattr(statement, "targets", ()) for each in ast.walk(target)]
    bindings = _bindings_behind(tensor) - {*results}
    loops = syntax.loops_around(statement)
    for node in ast.walk(loops[-1] if loops else syntax.scope_of(statement)):
        if getattr(node, "lineno", 0) <= (statement.end_lineno or 0):
            continue
        written = values.written_in_place(node)
        is_entry = isinstance(node, ast.Subscript) and isinstance(syntax.literal(node.slice), str)
        if written and not is_entry and bindings & _bindings_behind(written):
            yield written, True
        elif isinstance(node, ast.Call) and not scopes.name_of(node).startswith(("torch.", "len", "print")):
            passed = (each for each in node.args if isinstance(each, ast.Name))
            yield from ((each, False) for each in passed if bindings & _bindings_behind(each))
    if callers and isinstance(caller := callers[-1], ast.Call):
        for parameter in bindings:
            if isinstance(parameter, ast.arg) and (given := values.argument_for(parameter, caller)):
                yield from later_uses(given, callers[:-1])


def _bindings_behind(node: ast.expr) -> set[ast.AST]:
    """Of the variables that hold this tensor, a view of it, or the batch that it is in."""
    found: set[ast.AST] = set()
    pending = [node]
    for each in pending:
        while isinstance(each, ast.Subscript | ast.Attribute) or syntax.method(each) not in ("", "to", "cuda", "clone"):
            each = each.value if isinstance(each, ast.Subscript | ast.Attribute) else syntax.receiver(each)
        if not isinstance(each, ast.Name) or each.id == "self":
            continue
        for binding in {*values.reaching(each)} - found:
            found.add(binding)
            above = next(outer for outer in syntax.ancestors(binding) if not isinstance(outer, ast.Tuple))
            if isinstance(above, ast.Assign):
                pending.append(syntax.assigned_value(binding) or above.value)
            elif isinstance(above, ast.comprehension) or (isinstance(above, ast.For) and syntax.method(above.iter)):
                pending.append(above.iter)
    return found
