"""A line that logs in each step runs only now and then."""

from syncscope.fixes.recipe import Example, Recipe

LOG_RARELY = Recipe(
    kind="log-rarely",
    sentence="Run this line only now and then: put it under `if step % 100 == 0:`.",
    gives_up="The values of the steps in between.",
    example=Example(
        setup="log = {}",
        before="log[step] = x.mean().item()",
        after="if step % 100 == 0:\n    log[step] = x.mean().item()",
        result="{step: value for step, value in log.items() if step % 100 == 0}",
    ),
)
