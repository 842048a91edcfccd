"""One launch that takes far longer than the others."""

from syncscope.fixes.recipe import Example, Recipe

LOOK_INTO_LAUNCH = Recipe(
    kind="look-into-launch",
    sentence=(
        "The trace does not show why. If that kernel is built or loaded in each step, build it once, before the loop. "
        "Otherwise another thread or process may hold the driver: record with nsys profile --trace=cuda,osrt to see "
        "what the call waits for."
    ),
    example=Example(
        setup="def build():\n    return lambda x: x * 2  # Stands for compiling or loading a kernel",
        once="kernel = build()",
        before="y = build()(x)",
        after="y = kernel(x)",
        result="y",
    ),
)
