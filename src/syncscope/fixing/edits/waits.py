"""Removes a synchronize that guards nothing, and `empty_cache()`."""

import ast
import re

from syncscope.fixing import syntax
from syncscope.fixing.changes import DeclinedError, Edit, Remove, Request

_CLOCKS = r"\b(time|perf_counter|monotonic|default_timer|process_time|now)(_ns)?\(\)"
# The recorded steps had nothing in flight here, but a later step may.
_IN_FLIGHT = r"Stream\(|elapsed_time|\.to\('cpu', non_blocking|copy_\(.*non_blocking|pin_memory\(|cupy|dlpack|async_op"


def remove_synchronize(request: Request) -> Edit:
    removal = _removal(request, "torch.cuda.synchronize", "torch.accelerator.synchronize")
    project = request.project
    if found := project.mentions(_IN_FLIGHT):
        raise DeclinedError(f"the project uses `{found.rstrip('(')}`, which may need this wait")
    # A helper that waits is likely to be called around a timer.
    place = syntax.scope_of(request.statement)
    is_timed = re.search(_CLOCKS, ast.unparse(place)) or (
        not syntax.loops_around(request.statement) and project.mentions(_CLOCKS)
    )
    return Edit("Remove a synchronize", [removal], "Timers around it stop covering the GPU's work." if is_timed else "")


def remove_empty_cache(request: Request) -> Edit:
    removal = _removal(request, "torch.cuda.empty_cache", "torch.cuda.memory.empty_cache")
    if any(isinstance(each, ast.ExceptHandler) for each in syntax.ancestors(request.statement)):
        raise DeclinedError("it is there to recover from an error")
    return Edit("Remove empty_cache()", [removal])


def _removal(request: Request, *names: str) -> Remove:
    statement = request.statement
    if not isinstance(statement, ast.Expr) or request.project.name_of(statement.value) not in names:
        raise DeclinedError(f"the line is not just {names[0]}()")
    above = syntax.parent(statement)
    if isinstance(above, ast.If) and above.body == [statement] and not above.orelse:
        only_asks = all(syntax.method(each) == "is_available" for each in syntax.nodes(above.test, ast.Call))
        is_elif = getattr(syntax.parent(above), "orelse", None) == [above]
        if only_asks and not is_elif and not syntax.nodes(above.test, ast.NamedExpr):
            return Remove(above)
    return Remove(statement)
