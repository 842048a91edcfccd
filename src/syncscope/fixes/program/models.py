"""The models that do a step's work, and where the source makes and calls them."""

import ast
import re
from typing import NamedTuple

from syncscope.fixes.writing import Request
from syncscope.recorded.facts import Call, Model, Stack
from syncscope.source import scopes, syntax
from syncscope.source.edits import DeclinedError
from syncscope.source.python import file_of

_MOVES = ("to", "cuda", "train", "eval", "float", "half", "bfloat16")
_WORTH_SHORTENING = 0.0015  # Seconds. Even with a graph, the host takes about as long for a step.


class Use(NamedTuple):
    model: Model
    call: Call


def uses(request: Request) -> list[Use]:
    """The calls that train, or else those of inference, that the steps make."""
    found = [Use(model, call) for model in request.known.models if model.parameters for call in model.calls]
    found = [each for each in found if each.call.per_step >= 0.5]
    found = [each for each in found if each.model.trainable and True in each.call.grad_enabled] or found
    if not found:
        raise DeclinedError("no model was seen to be called in the steps")
    return found


def on_gpu(request: Request) -> list[Use]:
    if request.known.environment.device != "cuda":
        raise DeclinedError("the model is not on a GPU")
    return uses(request)


def with_long_kernels(request: Request) -> list[Use]:
    """For an edit that only shortens kernels, and that no finding asks for."""
    if 0 < kernel_seconds(request) < _WORTH_SHORTENING:
        raise DeclinedError("the GPU has too little work for this to gain")
    return on_gpu(request)


def is_recurrent(model: Model) -> bool:
    return any(re.fullmatch(r"torch\.nn\..*\.(LSTM|GRU|RNN)", name) for name in model.layers)


def kernel_seconds(request: Request) -> float:
    """In each step, or 0 where the trace does not say."""
    return request.report.gpu_busy_ms / max(request.report.steps, 1) / 1000


def call_of(request: Request, use: Use) -> ast.Call:
    if use.call.through:
        raise DeclinedError(f"{use.call.through} calls the model, and has no switch for this")
    return request.call_at(use.call.stack)


def unwrapped(request: Request, model: Model) -> Model:
    """What DistributedDataParallel and the like were given."""
    every = request.known.models
    inner = (each for each in every if each.owner is not None and every[each.owner] is model)
    is_wrapper = re.search("DataParallel$|OptimizedModule$", model.origin.type)
    return next((unwrapped(request, each) for each in inner), model) if is_wrapper else model


def made_at(request: Request, model: Model) -> ast.Call:
    """The call whose value is the model, past the functions that only return it."""
    stack = model.origin.stack
    while len(stack) > 1 and stack[-1].file not in request.files:  # A library that is not installed as one
        stack = stack[:-1]
    if model.is_copy or (model.origin.through and not re.match("timm|torchvision|transformers", model.origin.through)):
        raise DeclinedError("the project does not itself make the model")
    return past_returns(request, stack)


def past_returns(request: Request, stack: Stack) -> ast.Call:
    call = request.call_at(stack)
    while len(stack) > 1 and isinstance(syntax.parent(with_moves(call)), ast.Return):
        outer = request.node_at(stack[-2])
        if not isinstance(outer, ast.Call) or not isinstance(syntax.parent(with_moves(outer)), ast.Assign | ast.Return):
            break
        call, stack = outer, stack[:-1]
    return call


def with_moves(call: ast.Call) -> ast.Call:
    """`Net().to(device)` for its `Net()`."""
    while (outer := syntax.called_on(call)) and syntax.method(outer) in _MOVES:
        call = outer
    return call


def classes(request: Request, types: list[str]) -> list[ast.ClassDef]:
    """The project's own among these. Where several files use a name, the type's module tells which is meant."""
    names = {each.rpartition(".")[2] for each in types if not each.startswith("torch.")}
    files = request.sources(rf"class +({'|'.join(map(re.escape, names))})\b") if names else ()
    found = [each for file in files for each in file.nodes if isinstance(each, ast.ClassDef) and each.name in names]
    sure = [each for each in found if any(_is_named_by(name, each, request) for name in types)]
    unsure = {each.name for each in found} - {each.name for each in sure}
    return [each for each in found if each in sure or each.name in unsure]


def _is_named_by(type_name: str, own: ast.ClassDef, request: Request) -> bool:
    path = file_of(own).path
    modules = [path.parent.name if path.stem == "__init__" else path.stem, *["__main__"] * (path == request.script)]
    *above, name = type_name.split(".")
    return name == own.name and any(each in above for each in modules)


def is_module(request: Request, own: ast.ClassDef) -> bool:
    seen = (name for model in (request.facts.models if request.facts else ()) for name in model.layers)
    return any(scopes.name_of(each) == "torch.nn.Module" for each in own.bases) or own in classes(request, [*seen])
