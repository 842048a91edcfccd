"""A kind of fix, and one use of it."""

from collections.abc import Hashable, Mapping
from types import MappingProxyType

from msgspec import Struct, field

from syncscope.findings.report import REACHABLE, FixOwner


class Example(Struct, frozen=True, kw_only=True):
    """A loop's body, before and after the fix. Each turn has a new `x` on the GPU, `batch` on the host, and `step`."""

    before: str
    after: str
    result: str  # An expression that must be the same after either loop
    setup: str = ""  # What both need
    once: str = ""  # What the fix adds before the loop
    finish: str = ""  # What it adds after the loop
    before_environment: Mapping[str, str] = field(default_factory=dict)

    @property
    def fixed(self) -> str:
        """As a reader sees it."""
        if not self.once and not self.finish:
            return self.after
        parts = {"Once": self.once, "In each step": self.after, "After the loop": self.finish}
        return "\n".join(f"# {when}\n{code}" for when, code in parts.items() if code)


class Recipe(Struct, frozen=True, kw_only=True):
    """`sentence` has a field for each of `defaults`. What it puts in backticks must be in the tested example."""

    kind: str
    sentence: str
    defaults: Mapping[str, str] = field(default_factory=dict)
    owner: FixOwner = "user"
    gives_up: str | None = None
    one_edit: bool = False  # It removes all syncs with the same parameters, on whatever line
    example: Example | None = None

    def __call__(self, **parameters: str) -> "Fix":
        return Fix(self, MappingProxyType(parameters))


class Fix(Struct, frozen=True):
    recipe: Recipe
    parameters: Mapping[str, str]

    @property
    def kind(self) -> str:
        return self.recipe.kind

    @property
    def owner(self) -> FixOwner:
        return self.recipe.owner

    @property
    def is_reachable(self) -> bool:
        return self.owner in REACHABLE

    @property
    def sentence(self) -> str:
        return self.recipe.sentence.format_map({**self.recipe.defaults, **self.parameters})

    @property
    def edit(self) -> Hashable:
        """Equal for the fixes that one edit makes; None where each line needs its own."""
        return (self.kind, *sorted(self.parameters.items())) if self.recipe.one_edit else None
