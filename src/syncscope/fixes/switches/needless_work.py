"""Settings that spare the step work which nothing uses."""

import ast

from syncscope.fixes.change import Change
from syncscope.fixes.program import models, switches
from syncscope.fixes.recipe import Example, Recipe
from syncscope.fixes.writing import Request, Writer
from syncscope.source import editing, syntax
from syncscope.source.edits import DeclinedError

_MODEL = 'model = torch.nn.Linear(256, 8).to("cuda")'
_NO_FILLING = "torch.utils.deterministic.fill_uninitialized_memory = False"
_TRAIN = "optimizer.zero_grad({})\nmodel(x).square().mean().backward()\noptimizer.step()"
_OPTIMIZER = f"{_MODEL}\noptimizer = torch.optim.SGD(model.parameters(), 0.01)"

STOP_FILLING = Recipe(
    kind="stop-filling",
    sentence=(
        "Set `torch.utils.deterministic.fill_uninitialized_memory = False` once at the start. The algorithms stay "
        "deterministic."
    ),
    owner="setting",
    gives_up="Code that reads a torch.empty() tensor before it writes it gets arbitrary values, and no longer NaN.",
    example=Example(
        setup=f"{_OPTIMIZER}\ntorch.use_deterministic_algorithms(True, warn_only=True)",
        once=_NO_FILLING,
        before=_TRAIN.format(""),
        after=_TRAIN.format(""),
        result="model.weight",
    ),
)
GRADIENTS_TO_NONE = Recipe(
    kind="gradients-to-none",
    sentence="Call `optimizer.zero_grad(set_to_none=True)`, which is the default since PyTorch 2.0.",
    gives_up="A parameter that gets no gradient in a step is then skipped, with its momentum and weight decay.",
    example=Example(
        setup=_OPTIMIZER,
        before=_TRAIN.format("set_to_none=False"),
        after=_TRAIN.format("set_to_none=True"),
        result="model.weight",
    ),
)
NO_GRAD = Recipe(
    kind="no-grad",
    sentence="If no backward pass follows, call the model under `torch.no_grad()`. model.eval() does not do that.",
    example=Example(setup=_MODEL, before="y = model(x)", after="with torch.no_grad():\n    y = model(x)", result="y"),
)


def _write_no_filling(request: Request) -> Change:
    request.need("torch", "2.2")
    edits = switches.at_start(request, _NO_FILLING)
    return Change("Leave new tensors unfilled", edits, STOP_FILLING.gives_up or "")


def _write_to_none(request: Request) -> Change:
    calls = [call for file in request.sources("zero_grad") for call in file.calls if syntax.method(call) == "zero_grad"]
    given = [each for call in calls for each in (*call.args, syntax.keyword(call, "set_to_none"))]
    edits = [editing.replace(each, "True") for each in given if each and syntax.literal(each) is False]
    return Change("Set the gradients to None", edits, GRADIENTS_TO_NONE.gives_up or "")


def _write_no_grad(request: Request) -> Change:
    if any(event.kind == "backward" for step in request.known.steps for event in step):
        raise DeclinedError("the program has a backward pass")
    change = Change("Call the model without gradients", [], "A backward pass through its outputs raises an error.")
    for use in models.uses(request):
        call = request.call_at(use.call.stack)
        if not isinstance(statement := syntax.statement_of(call), ast.Assign | ast.Return | ast.Expr):
            raise DeclinedError(f"line {call.lineno} does more than call the model")
        change.edits += [*editing.importing(call, "torch"), editing.enclose("with torch.no_grad():", statement)]
    return change


WRITERS = (
    Writer(_write_no_filling, [STOP_FILLING]),
    Writer(_write_to_none, [GRADIENTS_TO_NONE]),
    Writer(_write_no_grad, [NO_GRAD]),
)
