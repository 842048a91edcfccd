"""A check for NaN is remembered on the GPU, and read only now and then."""

from syncscope.fixes.recipe import Example, Recipe

CHECK_RARELY = Recipe(
    kind="check-rarely",
    sentence=(
        "Remember it on the GPU: `bad = bad | ~torch.isfinite({value}).all()`, starting from False. Test bad every N "
        "steps, and before each checkpoint. If this check skips the batch, it has to stay."
    ),
    defaults={"value": "loss"},
    gives_up="Stopping at the very step: up to N bad updates reach the weights first.",
    example=Example(
        setup="bad = False",
        before="loss = x.mean() / (step != 2)\nif not torch.isfinite(loss):\n    bad = True",
        after="loss = x.mean() / (step != 2)\nbad = bad | ~torch.isfinite(loss).all()",
        finish="bad = bool(bad)",
        result="bad",
    ),
)
