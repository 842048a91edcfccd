"""A line that logs in each step runs only now and then."""

import ast
from contextlib import suppress

from syncscope.fixes.change import Change
from syncscope.fixes.recipe import Example, Recipe
from syncscope.fixes.writing import Request, Writer
from syncscope.source import editing, scopes, syntax, values
from syncscope.source.edits import DeclinedError, Edit
from syncscope.source.python import text_of

_EVERY = 100
_SKIPPED = "The steps in between are not logged."
_LOGGERS = ("print", "log", "info", "debug", "add_scalar", "add_scalars", "set_postfix", "set_description")
_READS = {"item", "tolist", "cpu", "numpy", "detach", "mean", "sum", "min", "max", "norm", "exp", "size"}
_READS |= {"format", "float", "int", "round", "len", "str", "dict", "time", "get_last_lr"}

LOG_RARELY = Recipe(
    kind="log-rarely",
    sentence=f"Run this line only now and then: put it under `if step % {_EVERY} == 0:`.",
    gives_up=_SKIPPED,
    example=Example(
        setup="log = {}",
        before="log[step] = x.mean().item()",
        after=f"if step % {_EVERY} == 0:\n    log[step] = x.mean().item()",
        result=f"[value for step, value in log.items() if step % {_EVERY} == 0]",
    ),
)


def _write(request: Request) -> Change:
    return Change(f"Log every {_EVERY} steps", _guarded(request, request.statement), _SKIPPED)


def write_for_a_read(request: Request) -> Change:
    """The report sees one line of a statement, and may not know that the statement logs."""
    if not any(each.per_step > 0.5 for each in request.transfers_in(request.statement)):
        raise DeclinedError("")
    return _write(request)


def guard(change: Change, request: Request, use: ast.expr) -> bool:
    """For another fix, which a line that logs in every step would undo. False if the line does more."""
    with suppress(DeclinedError):
        change.edits += _guarded(request, syntax.statement_of(use))
        change.doubt(f"Line {syntax.statement_of(use).lineno} logs only every {_EVERY} steps.")
        return True
    return False


def _guarded(request: Request, statement: ast.stmt) -> list[Edit]:
    loop = syntax.parent(statement)
    if not isinstance(statement, ast.Expr) or not isinstance(loop, ast.For) or statement not in loop.body:
        raise DeclinedError("the line is not directly in a `for` loop")
    names = [syntax.method(each) or scopes.name_of(each) for each in syntax.calls_in(statement)]
    if not names or names[0] not in _LOGGERS or not {*names[1:]} <= _READS or syntax.nodes(statement, ast.NamedExpr):
        raise DeclinedError("the line may do more than log")
    if any(each.arg == "file" for call in syntax.calls_in(statement) for each in call.keywords):
        raise DeclinedError("the line writes to a file, which may hold results")
    if not _trains(request, loop):
        raise DeclinedError("the loop does not train, so what it prints may be its results")
    counter, counting = (own, []) if (own := _counter_of(loop)) else _new_counter(loop)
    return [*counting, editing.enclose(f"if {counter} % {_EVERY} == 0:", statement)]


def _trains(request: Request, loop: ast.For) -> bool:
    events = [event for step in (request.facts.steps if request.facts else ()) for event in step]
    ran = [request.node_at(place) for event in events if event.kind == "backward" for place in event.stack]
    return any(each and syntax.is_inside(each, loop) for each in ran) or ".backward(" in text_of(loop)


def _counter_of(loop: ast.For) -> str:
    steps, counter = values.value_of(loop.iter), loop.target
    if isinstance(steps, ast.Call) and scopes.name_of(steps).endswith(".tqdm") and steps.args:
        steps = steps.args[0]
    counts = isinstance(steps, ast.Call) and scopes.name_of(steps) in ("range", "tqdm.trange") and len(steps.args) < 3
    if scopes.name_of(steps) == "enumerate" and isinstance(counter, ast.Tuple):
        counter, counts = counter.elts[0], True
    rebound = [each.id for each in syntax.nodes(loop, ast.Name) if syntax.is_binding(each) and each is not counter]
    return counter.id if counts and isinstance(counter, ast.Name) and counter.id not in rebound else ""


def _new_counter(loop: ast.For) -> tuple[str, list[Edit]]:
    if isinstance(loop.iter, ast.Tuple):
        raise DeclinedError("the loop does not count its steps")
    name = scopes.unused_name(loop, "step")
    target = ast.unparse(loop.target)  # It puts a tuple in brackets.
    counted = editing.replace(loop.target, f"{name}, {target}")
    return name, [counted, editing.replace(loop.iter, "enumerate(", loop.iter, ")")]


WRITER = Writer(_write, [LOG_RARELY])
