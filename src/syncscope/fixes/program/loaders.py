"""Which DataLoader an edit is about, and where its options are set."""

import ast

from syncscope.fixes.change import Change
from syncscope.fixes.program import arguments, frameworks, models
from syncscope.fixes.writing import Request
from syncscope.recorded.facts import Loader, Origin, Value
from syncscope.source import scopes, syntax, values
from syncscope.source.edits import DeclinedError

_POSITIONS = {"num_workers": 5, "pin_memory": 7}
_WRAPPERS = ("enumerate", "iter", "next", "tqdm", "cycle", "islice")
_MOST_GAIN = 16  # From a loader that keeps up
_LEAST_STEP = 0.0015  # Seconds, for the host to upload a batch, replay a graph and step the optimizer


def workers_of(loader: Loader) -> int:
    count = loader.settings.get("num_workers")
    return count if isinstance(count, int) else 0


def holds_gpu_tensors(batch: Value) -> bool:
    return batch.device not in (None, "cpu") or any(map(holds_gpu_tensors, batch.items.values()))


def feeding(request: Request) -> Loader:
    if not (loader := request.known.feeding_loader):
        raise DeclinedError("the program takes its batches from no DataLoader")
    return loader


def step_after_fixes(request: Request, loader: Loader) -> float:
    """Its seconds, once a graph has taken the launches away and no batch is waited for."""
    whole, graph = request.known.step_s or 0, request.report.cuda_graph
    rest = max(whole - (loader.wait_s or 0), whole / _MOST_GAIN)
    if not (kernels := models.kernel_seconds(request)) or (graph and not graph.method):
        return rest
    is_float32 = not any(any(call.autocast) for model in request.known.models for call in model.calls)
    return min(rest, max(kernels / 2 if is_float32 else kernels, _LEAST_STEP))


def as_written(request: Request, loader: Loader) -> Loader:
    """accelerate and Lightning make a loader anew from the user's own."""
    if not loader.origin.through:
        return loader
    own = [each for each in request.known.loaders if each.dataset == loader.dataset and not each.origin.through]
    return min(own, key=lambda each: each.length != loader.length, default=loader)


def set_option(change: Change, request: Request, loader: Loader, name: str, value: int) -> None:
    origin = as_written(request, loader).origin
    if origin.through and frameworks.find(request, "training-arguments"):
        frameworks.set_switch(change, request, "training-arguments", f"dataloader_{name}", value)
    elif not takes(request, loader, name):
        raise DeclinedError(f"{origin.type.rpartition('.')[2]} does not take {name}; have it pass {name}={value} on")
    else:
        position = _positions(request, origin).get(name)
        arguments.set_argument(change, request, arguments.maker_of(request, origin), name, value, position)


def takes(request: Request, loader: Loader, name: str) -> bool:
    own = _own_parameters(request, as_written(request, loader).origin)
    return not own or bool(own.kwarg) or any(each.arg == name for each in (*own.args, *own.kwonlyargs))


def _positions(request: Request, origin: Origin) -> dict[str, int]:
    own = _own_parameters(request, origin)
    return {each.arg: at for at, each in enumerate(own.args[1:] if own else ())} or _POSITIONS


def _own_parameters(request: Request, origin: Origin) -> ast.arguments | None:
    """Those of the project's subclass of DataLoader, if it has any of its own."""
    bodies = (
        each for name in (origin.type, *origin.bases) for own in models.classes(request, [name]) for each in own.body
    )
    return next((each.args for each in bodies if isinstance(each, ast.FunctionDef) and each.name == "__init__"), None)


def in_source(request: Request) -> list[ast.Call]:
    """For a recording without facts."""
    calls = (call for file in request.sources("DataLoader") for call in file.calls)
    return [call for call in calls if _is_loader(call)]


def iterated_for(batch: ast.expr) -> ast.Call | None:
    """Without facts: the loader whose loop gives the batch, if it is made in plain sight."""
    root = syntax.root_of(batch)
    found = values.stores(root)
    holders = (
        (each for each in syntax.ancestors(found[0]) if not isinstance(each, ast.Tuple)) if len(found) == 1 else ()
    )
    loop = next(iter(holders), None)
    if not isinstance(loop, ast.For):
        return None
    source = values.value_of(loop.iter)
    while isinstance(source, ast.Call) and scopes.name_of(source).rpartition(".")[2] in _WRAPPERS and source.args:
        source = values.value_of(source.args[0])
    return source if isinstance(source, ast.Call) and _is_loader(source) else None


def _is_loader(call: ast.Call) -> bool:
    name = scopes.name_of(call)
    return name.startswith(("torch.", "torch_geometric.")) and name.endswith(".DataLoader")
