"""A moving average of all weights in one call."""

from syncscope.fixes.recipe import Example, Recipe

FOREACH_AVERAGE = Recipe(
    kind="foreach-average",
    sentence=(
        "Update all tensors in one call: `torch._foreach_lerp_(averages, weights, 1 - decay)`, on two lists that you "
        "make once, under torch.no_grad(). For another update, use its torch._foreach_ twin."
    ),
    gives_up="The last bits of the average may differ.",
    example=Example(
        setup='averages, decay = [torch.zeros(256, device="cuda") for _ in range(8)], 0.9',
        before=(
            "weights = list(x[:8])\nfor average, weight in zip(averages, weights):\n"
            "    average.mul_(decay).add_(weight, alpha=1 - decay)"
        ),
        after="weights = list(x[:8])\ntorch._foreach_lerp_(averages, weights, 1 - decay)",
        result="averages",
    ),
)
