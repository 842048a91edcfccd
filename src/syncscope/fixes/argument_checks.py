"""The checks of torch.distributions."""

from syncscope.fixes.recipe import Example, Recipe

SKIP_ARGUMENT_CHECKS = Recipe(
    kind="skip-argument-checks",
    sentence="Pass `validate_args=False`.",
    owner="setting",
    gives_up="The error for an argument that is out of range.",
    example=Example(
        before="density = torch.distributions.Normal(x, x.abs() + 1).log_prob(x / 2)",
        after="density = torch.distributions.Normal(x, x.abs() + 1, validate_args=False).log_prob(x / 2)",
        result="density",
    ),
)
