"""Autocast on a GPU that has no bfloat16, which takes a gradient scaler too."""

from syncscope.fixes.recipe import Example, Recipe

_SETUP = 'model = torch.nn.Linear(256, 8).to("cuda")\noptimizer = torch.optim.SGD(model.parameters(), 0.01)'
_BEFORE = "loss = model(x).square().mean()\noptimizer.zero_grad()\nloss.backward()\noptimizer.step()"
_FORWARD = 'with torch.autocast("cuda", torch.float16):\n    loss = model(x).square().mean()\noptimizer.zero_grad()\n'

AUTOCAST_FP16 = Recipe(
    kind="autocast-fp16",
    sentence=(
        'Run the forward pass and the loss inside `torch.autocast("cuda", torch.float16)`, since this GPU has no '
        'bfloat16. To train, also use a `torch.amp.GradScaler("cuda")`.'
    ),
    gives_up="This changes the numbers: activations are rounded to float16, and can overflow. Compare the loss curves.",
    example=Example(
        setup=_SETUP,
        once='scaler = torch.amp.GradScaler("cuda")',
        before=_BEFORE,
        after=_FORWARD + "scaler.scale(loss).backward()\nscaler.step(optimizer)\nscaler.update()",
        result="model.weight",
    ),
)
