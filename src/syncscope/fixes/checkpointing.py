"""Gradient checkpointing where the memory is not needed."""

from syncscope.fixes.recipe import Example, Recipe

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
