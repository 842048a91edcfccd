"""A gradient scaler's wait, where the optimizer cannot be fused."""

from syncscope.fixes.recipe import Example, Recipe

_FORWARD = 'with torch.autocast("cuda", torch.{}):\n    loss = model(x).float().square().mean()\n'

DROP_SCALER = Recipe(
    kind="drop-scaler",
    sentence=(
        '{why}. Use `torch.autocast("cuda", torch.bfloat16)` and drop the scaler. Lightning takes '
        'precision="bf16-mixed", and Trainer bf16=True. Keep the scaler for an LSTM, GRU or RNN, which autocast runs '
        "in float16 even so."
    ),
    defaults={"why": "The optimizer has no fused form"},
    owner="setting",
    gives_up="This changes the numbers: bfloat16 has 7 bits of mantissa, where float16 has 10.",
    one_edit=True,
    example=Example(
        setup=(
            'model = torch.nn.Linear(256, 8).to("cuda")\noptimizer = torch.optim.Adadelta(model.parameters(), 0.01)\n'
            'scaler = torch.amp.GradScaler("cuda")'
        ),
        before=_FORWARD.format("float16")
        + "scaler.scale(loss).backward()\nscaler.step(optimizer)\nscaler.update()\noptimizer.zero_grad()",
        after=_FORWARD.format("bfloat16") + "loss.backward()\noptimizer.step()\noptimizer.zero_grad()",
        result="model.weight",
    ),
)

KEEP_SCALER = Recipe(
    kind="keep-scaler",
    sentence=(
        "{why}, and this GPU needs the scaler for 16 bits, so the wait has to stay. It matters less if you load and "
        "upload the next batch before scaler.step()."
    ),
    defaults={"why": "The optimizer has no fused form"},
    owner="needed",
)
