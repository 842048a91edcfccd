"""The memory layout that cuDNN's convolutions work in."""

import ast
import re

from syncscope.fixes.change import Change
from syncscope.fixes.kernels import portable_state
from syncscope.fixes.program import models
from syncscope.fixes.recipe import Example, Recipe
from syncscope.fixes.writing import Request, Writer
from syncscope.recorded.facts import Model
from syncscope.source import editing, syntax
from syncscope.source.edits import DeclinedError, Edit
from syncscope.source.python import text_of

_CONVERT = ".to(memory_format=torch.channels_last)"
_ROUNDING = "Other kernels run, so the last bits may differ."
# The second is compiled code that finds other strides than it was built for.
_ERROR_WORDS = ("view size is not compatible", "Error in op: torch.ops.aten.convolution")

CHANNELS_LAST = Recipe(
    kind="channels-last",
    sentence=(
        "Convert the model once, with `model.to(memory_format=torch.channels_last)`, and each batch of images with "
        "`.contiguous(memory_format=torch.channels_last)`. Replace any .view() of a feature map with .reshape()."
    ),
    gives_up=f"{_ROUNDING} {portable_state.MIXED_STRIDES}",
    example=Example(
        setup='model = torch.nn.Sequential(torch.nn.Conv2d(4, 8, 3), torch.nn.BatchNorm2d(8)).to("cuda")',
        once="model.to(memory_format=torch.channels_last)",
        before="y = model(x.view(4, 4, 64, 64))",
        after="y = model(x.view(4, 4, 64, 64).contiguous(memory_format=torch.channels_last))",
        result="y",
    ),
)


def _write(request: Request) -> Change:
    """The first convolution converts each batch."""
    change = Change("Use the channels_last layout", [], _ROUNDING, may_cost=True, error_words=_ERROR_WORDS)
    uses = models.uses(request) if request.finding else models.with_long_kernels(request)
    for model in (models.unwrapped(request, each.model) for each in uses):
        convolutions = [name for name in model.layers if re.search(r"torch\.nn\..*Conv(Transpose)?\dd$", name)]
        if not any(name.endswith("2d") for name in convolutions):
            continue
        if any(name.endswith("3d") for name in convolutions) or "fsdp" in model.wrappers:
            raise DeclinedError("the model is sharded, or has 3-D convolutions, which this layout does not fit")
        made = models.with_moves(models.made_at(request, model))
        change.edits += editing.importing(made, "torch")
        change.edits.append(_conversion(request, model, made))
        change.edits += _reshapes(request, model)
        for at in model.optimizers:
            portable_state.keep(change, request, request.known.optimizers[at])
        if any(request.sources("safetensors|parameters_to_vector")):
            change.doubt("safetensors and parameters_to_vector need .contiguous() weights.")
    if not change.edits:
        raise DeclinedError("no model that the steps call has 2-D convolutions")
    return change


def _conversion(request: Request, model: Model, made: ast.Call) -> Edit:
    """It comes after the weights are initialized: random numbers fill a tensor in the order of its memory."""
    statement, facts = syntax.statement_of(made), request.known
    if not isinstance(statement, ast.Assign) or statement.value is not made:
        return editing.replace(made, made, _CONVERT)
    owners = [facts.models[model.owner]] if model.owner is not None else []
    stacks = [each.origin.stack for each in owners] + [each.origin.stack for each in facts.optimizers]
    stacks += [call.stack for each in (model, *owners) for call in each.calls]
    too_late = [node for stack in stacks for node in map(request.node_at, stack) if node]
    holder, block, last = text_of(statement.targets[0]), syntax.block_of(statement), None
    for later in block[block.index(statement) + 1 :]:
        if isinstance(later, ast.Return) or any(syntax.is_inside(each, later) for each in too_late):
            break
        uses = [each for each in syntax.nodes(later, ast.expr) if ast.unparse(each) == holder]
        if any(syntax.is_binding(each) and not _is_moved(later) for each in uses):
            break
        last = later if uses and not _is_moved(later) and not isinstance(later, syntax.Function) else last
    return editing.insert_after(last, holder + _CONVERT) if last else editing.replace(made, made, _CONVERT)


def _is_moved(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Assign | ast.Expr) and syntax.method(statement.value) in ("to", "cuda")


def _reshapes(request: Request, model: Model) -> list[Edit]:
    """`.view()` cannot flatten a feature map in this layout."""
    calls = [call for own in models.classes(request, [*model.layers]) for call in syntax.nodes(own, ast.Call)]
    return [
        editing.replace(call.func, syntax.receiver(call), ".reshape")
        for call in calls
        if syntax.method(call) == "view" and syntax.is_primary(syntax.receiver(call)) and len(call.args) > 1
        if [syntax.literal(each) for each in call.args[-2:]] != [1, 1]
    ]


WRITER = Writer(_write, [CHANNELS_LAST], unasked=True)
