"""Calls that stay inside a step, and that Python must make on each replay: through `eagerly` or `drawn`."""

import ast
import re

from syncscope.fixes.whole_step import factors
from syncscope.fixes.whole_step.evidence import UPDATES, Evidence, is_upload
from syncscope.fixes.whole_step.regions import refusal
from syncscope.source import scopes, syntax
from syncscope.source.python import text_of

_TORCH_RANDOM = re.compile(r"torch\.(rand(n|int|perm)?|normal|bernoulli)|(normal|uniform|random|bernoulli)_")


def updates_in(statements: list[ast.stmt], evidence: Evidence) -> list[ast.Call]:
    """The steps of optimizers, schedulers and scalers, which must be made on each step. Some are in other functions."""
    found = [
        each.value
        for statement in statements
        for each in syntax.nodes(statement, ast.Expr)
        if isinstance(each.value, ast.Call) and re.fullmatch(r"(?i).*(optim|sched).*\.step\(\)", text_of(each.value))
    ]
    for event in (each for statement in statements for each in evidence.events_in(statement) if each.kind in UPDATES):
        call = evidence.request.call_at(event.stack)
        is_bare = isinstance(syntax.parent(call), ast.Expr) and syntax.method(call) and not call.keywords
        if not is_bare or evidence.kinds_in(call) - UPDATES or syntax.has_unpacking(call):
            raise refusal(call, "steps an optimizer in a way that a graph cannot leave out")
        found.append(call)
    return [*dict.fromkeys(found)]


def draws_in_callees(statements: list[ast.stmt], evidence: Evidence) -> list[ast.expr]:
    """Uploads of the host's random numbers in the functions that the step calls, which cannot move before it."""
    transfers = (each for statement in statements for _, each in evidence.transfers_in(statement))
    found = dict.fromkeys(evidence.request.node_at(each.stack[-1]) for each in transfers if is_upload(each))
    return [
        each
        for each in found
        if isinstance(each, ast.Call) and (factors.draws_on_host(each) or _draws_with_torch(each))
        if not any(syntax.is_inside(each, other) for other in (*statements, *found) if other and other is not each)
        if not any(isinstance(inner, ast.NamedExpr | ast.Await | ast.Yield) for inner in ast.walk(each))
    ]


def _draws_with_torch(node: ast.AST) -> bool:
    return any(
        _TORCH_RANDOM.fullmatch(scopes.name_of(each) or syntax.method(each)) for each in syntax.nodes(node, ast.Call)
    )
