"""A line that logs in every step goes under `if step % 50 == 0:`."""

import ast

from syncscope.fixing import syntax
from syncscope.fixing.changes import DeclinedError, Edit, Guard, Request

_EVERY = 50
_LOGGERS = ("print", "log", "info", "debug", "add_scalar", "add_scalars", "set_postfix", "set_description")
_READS = ("item", "tolist", "cpu", "detach", "mean", "sum", "format", "float", "round", "len", "str", "dict")


def log_rarely(request: Request) -> Edit:
    project, statement = request.project, request.statement
    loop = syntax.parent(statement)
    if not isinstance(statement, ast.Expr) or not isinstance(loop, ast.For) or statement not in loop.body:
        raise DeclinedError("the line is not directly in a `for` loop")
    logger, *others = (syntax.method(each) or project.name_of(each) for each in syntax.calls_in(statement))
    if logger not in _LOGGERS or not {*others} <= {*_READS} or syntax.nodes(statement, ast.NamedExpr):
        raise DeclinedError("the line may do more than log")
    if any(each.arg == "file" for call in syntax.calls_in(statement) for each in call.keywords):
        raise DeclinedError("the line writes to a file, which may hold results")
    if not project.mentions(r"\.backward\("):
        raise DeclinedError("the script does not train, so what it prints may be its results")

    steps, counter = loop.iter, loop.target
    if isinstance(steps, ast.Call) and project.name_of(steps).endswith(".tqdm") and steps.args:
        steps = steps.args[0]
    if project.name_of(steps) == "enumerate" and isinstance(counter, ast.Tuple):
        counter = counter.elts[0]
    elif not (
        isinstance(steps, ast.Call) and project.name_of(steps) in ("range", "tqdm.trange") and len(steps.args) < 3
    ):
        raise DeclinedError("the loop does not count its steps")
    rebound = [each for each in syntax.nodes(loop, ast.Name) if syntax.is_binding(each) and each is not counter]
    if not isinstance(counter, ast.Name) or counter.id in [each.id for each in rebound]:
        raise DeclinedError("the loop does not count its steps")
    guard = Guard(statement, f"{counter.id} % {_EVERY} == 0")
    return Edit(f"Log every {_EVERY} steps", [guard], gives_up="The steps in between are not logged.")
