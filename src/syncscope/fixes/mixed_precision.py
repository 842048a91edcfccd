"""Autocast, for a model that runs wholly in float32."""

from syncscope.fixes.recipe import Example, Recipe

_SETUP = 'model = torch.nn.Linear(256, 8).to("cuda")\noptimizer = torch.optim.SGD(model.parameters(), 0.01)'
_BEFORE = "loss = model(x).square().mean()\noptimizer.zero_grad()\nloss.backward()\noptimizer.step()"
_FORWARD = 'with torch.autocast("cuda", torch.bfloat16):\n    loss = model(x).square().mean()\noptimizer.zero_grad()\n'

AUTOCAST_BF16 = Recipe(
    kind="autocast-bf16",
    sentence=(
        'Run the forward pass and the loss inside `torch.autocast("cuda", torch.bfloat16)`. Under Lightning, pass '
        'precision="bf16-mixed"; under Trainer, bf16=True.'
    ),
    gives_up="This changes the numbers: activations are rounded to 8 bits of mantissa. Compare the loss curves.",
    example=Example(
        setup=_SETUP,
        before=_BEFORE,
        after=_FORWARD + "loss.backward()\noptimizer.step()",
        result="model.weight",
    ),
)
