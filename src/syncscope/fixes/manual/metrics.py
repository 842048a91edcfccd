"""Metrics that cost more than they tell."""

from syncscope.fixes.recipe import Example, Recipe

MEASURE_RARELY = Recipe(
    kind="measure-rarely",
    sentence=(
        "Compute the metrics less often, such as under `if step % 50 == 0:`. With torchmetrics, call metric.update() "
        "in each step, and compute() only when you log."
    ),
    gives_up="The metrics' values for each step.",
    example=Example(
        setup="ranks = {}",
        before="ranks[step] = x.argsort(1).cumsum(1).double().mean()",
        after="if step % 50 == 0:\n    ranks[step] = x.argsort(1).cumsum(1).double().mean()",
        result="ranks[0]",
    ),
)
