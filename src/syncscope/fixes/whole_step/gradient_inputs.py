"""Inputs that a step differentiates by, as for a gradient penalty or a PDE's residual.

No copy can stand in for such a tensor. So the graph is given a plain one, and makes the other from it.
"""

import ast

from syncscope.fixes.whole_step import variables
from syncscope.source import syntax

_CONVERSIONS = ("to", "cuda", "type", "float", "double", "view", "reshape", "unsqueeze")


def makers(block: list[ast.stmt]) -> list[ast.stmt]:
    """The assignments whose result asks for a gradient, at once or in a later statement of the block."""
    latest: dict[str, ast.stmt] = {}
    found = []
    for statement in block:
        if (name := _switched_on(statement)) in latest:
            found.append(latest[name])
        elif isinstance(statement, ast.Assign) and not syntax.nodes(statement, ast.Lambda):
            latest |= dict.fromkeys(variables.assigned(statement), statement)
            calls = syntax.nodes(statement, ast.Call)
            found += [statement] * any(_has_keyword(each) or _turns_on(each) for each in calls)
    return found


def forms_of(upload: ast.expr) -> tuple[str, str]:
    """For an upload in such an assignment: the code that follows it before the graph, and that follows it inside."""
    source = upload
    while syntax.method(source) in _CONVERSIONS:
        source = syntax.receiver(source)
    if isinstance(source, ast.Call) and _has_keyword(source):  # It has no name, so nobody can read its gradient.
        return ".detach()", ".detach().requires_grad_()"
    above = syntax.parent(upload)
    is_switched_on = isinstance(above, ast.Assign) or getattr(above, "attr", "") == "requires_grad_"
    return "", ".clone()" * is_switched_on  # The step must not change its input.


def _has_keyword(call: ast.Call) -> bool:
    return syntax.literal(syntax.keyword(call, "requires_grad")) is True


def _switched_on(statement: ast.stmt) -> str:
    if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call) and _turns_on(statement.value):
        return ast.unparse(syntax.receiver(statement.value))
    if isinstance(statement, ast.Assign) and syntax.literal(statement.value) is True:
        owner, _, field = ast.unparse(statement.targets[0]).rpartition(".")
        return owner if field == "requires_grad" else ""
    return ""


def _turns_on(call: ast.Call) -> bool:
    given = [*call.args, *(each.value for each in call.keywords)]
    return syntax.method(call) == "requires_grad_" and all(syntax.literal(each) is True for each in given)
