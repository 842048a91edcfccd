"""What to say where there is nothing to change, or nothing that the user can."""

from syncscope.fixes.recipe import Recipe

NOTHING = Recipe(kind="nothing", sentence="Nothing{why}.", defaults={"why": ""}, owner="needed")

UNKNOWN_LIBRARY_PLACE = Recipe(
    kind="unknown-library-place",
    sentence=(
        "This wait is in {library}'s own code, in {function}(), and syncscope knows no setting that removes it. Look "
        "for an argument that skips that code, call it less often, or report it to {library}."
    ),
    defaults={"library": "the library", "function": "forward"},
    owner="library",
)

INSIDE_OPERATOR = Recipe(
    kind="inside-operator",
    sentence=(
        "The wait is inside {op}, and syncscope knows no argument that removes it. Look for one that gives a size or "
        "switches off a check, or call it less often, on larger batches."
    ),
    defaults={"op": "the operator"},
    owner="library",
)

UNKNOWN_DIRECTION = Recipe(
    kind="unknown-direction",
    sentence="Record again with the GPU's activity on. What is safe to change depends on which way the copy goes.",
)

PROBABLY_DEEPSPEED = Recipe(
    kind="probably-deepspeed",
    sentence=(
        "This is probably DeepSpeed's own wait, and not a line that you can change. The trace has no Python stacks, so "
        "it cannot tell. Record with syncscope run to see the line."
    ),
    owner="library",
)
