"""A constant that is uploaded in each step."""

from syncscope.fixes.recipe import Example, Recipe

MAKE_CONSTANT_ONCE = Recipe(
    kind="constant-once",
    sentence=(
        "Create it once (register_buffer in a module), and do not change it in place; or fill it on the GPU, with "
        "`torch.full` or torch.arange. If the values change each step, pin them and pass non_blocking=True."
    ),
    example=Example(
        before='y = torch.cat([x[0], torch.tensor([0.5], device="cuda")])',
        after='y = torch.cat([x[0], torch.full((1,), 0.5, device="cuda")])',
        result="y",
    ),
)
