"""Gradient checkpointing where the memory is not needed."""

import ast

from syncscope.fixes.change import Change
from syncscope.fixes.program import frameworks
from syncscope.fixes.recipe import Example, Recipe
from syncscope.fixes.writing import Request, Writer
from syncscope.source import editing, scopes, syntax
from syncscope.source.edits import DeclinedError
from syncscope.source.python import text_of

CHECKPOINTING_OFF = Recipe(
    kind="checkpointing-off",
    sentence=(
        "{check}Switch gradient checkpointing off: call `block(x)` in place of checkpoint(block, x), or pass "
        "gradient_checkpointing=False to a trainer. If memory runs out, keep it for only some layers."
    ),
    defaults={"check": ""},
    owner="setting",
    gives_up="The activations stay in GPU memory until the backward pass.",
    example=Example(
        setup=(
            "from torch.utils.checkpoint import checkpoint\n\n"
            'block = torch.nn.Sequential(torch.nn.Linear(256, 256), torch.nn.Dropout(), torch.nn.Tanh()).to("cuda")'
        ),
        before="checkpoint(block, x, use_reentrant=False).square().mean().backward()",
        after="block(x).square().mean().backward()",
        result="block[0].weight.grad",
    ),
)


_OWN_OPTIONS = ("use_reentrant", "preserve_rng_state", "context_fn", "determinism_check", "debug")


def _write(request: Request) -> Change:
    gives_up = f"{CHECKPOINTING_OFF.gives_up} A longer batch than those that were tried can run out of memory."
    change = Change("Turn gradient checkpointing off", [], gives_up)
    for call in (call for file in request.sources("checkpoint") for call in file.calls):
        if syntax.method(call) == "gradient_checkpointing_enable" and isinstance(syntax.parent(call), ast.Expr):
            change.edits.append(editing.remove(syntax.statement_of(call)))
        elif scopes.name_of(call) == "torch.utils.checkpoint.checkpoint" and call.args:
            passed = [*call.args[1:], *(each for each in call.keywords if each.arg not in _OWN_OPTIONS)]
            listed = ", ".join(map(text_of, passed))
            change.edits.append(editing.replace(call, *editing.operand(call.args[0]), f"({listed})"))
    trainer = frameworks.find(request, "training-arguments")
    if trainer or (request.facts is None and not change.edits):
        frameworks.set_switch(change, request, "training-arguments", "gradient_checkpointing", False)
    if not change.edits and not change.options:
        raise DeclinedError("the project does not itself turn checkpointing on")
    return change


WRITER = Writer(_write, [CHECKPOINTING_OFF])
