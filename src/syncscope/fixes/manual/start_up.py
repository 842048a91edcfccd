"""What to say of costs that the steady loop does not have."""

from syncscope.fixes.recipe import Recipe

NOT_IN_THE_LOOP = Recipe(
    kind="not-in-the-loop",
    sentence="Leave it. It is part of {part}, so no step gets faster without it.",
    defaults={"part": "start-up"},
    owner="needed",
)
PAST_DDP_TIMERS = Recipe(
    kind="past-ddp-timers",
    sentence="Nothing to fix in the program. To see the typical step, record after step 10.",
    owner="needed",
)
