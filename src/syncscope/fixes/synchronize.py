"""A synchronize that guards nothing."""

from syncscope.fixes.recipe import Example, Recipe

REMOVE_SYNCHRONIZE = Recipe(
    kind="remove-synchronize",
    sentence=(
        "Remove it: work on one stream runs in order, and no copy is waiting to be read. If it is there for a timer, "
        "time with torch.cuda.Event(enable_timing=True), and read the events later."
    ),
    example=Example(
        setup="sums = []",
        before="y = x @ x\ntorch.cuda.synchronize()\nsums.append(y.sum())",
        after="y = x @ x\nsums.append(y.sum())",
        result="sums",
    ),
)
