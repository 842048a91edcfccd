"""What a writer gives: edits that belong together, and what they risk."""

from enum import Enum, IntEnum

from msgspec import Struct, field

from syncscope.findings.report import Finding
from syncscope.source.edits import Edit


class Safety(Enum):
    SAFE = "safe"  # The facts and the source prove that results stay, also on paths that no trial reached.
    UNSAFE = "unsafe"  # Written with --unsafe-fixes
    DISPLAY = "display-only"  # Shown and never written: it can do harm that no trial would show.


class Rung(IntEnum):
    """Ways to launch fewer kernels, in the order to try them. A patch has at most one."""

    WHOLE_STEP = 1
    COMPILED_STEP = 2  # The whole step's graph, with the compiled model inside
    MODEL_CALLS = 3
    COMPILE = 4

    @property
    def holds_the_step(self) -> bool:
        return self <= Rung.COMPILED_STEP


class Option(Struct, frozen=True):
    """A change of the command line: `old` is a run of its words, or empty to add `new` at the end."""

    old: tuple[str, ...]
    new: tuple[str, ...]


class Change(Struct, eq=False):
    title: str
    edits: list[Edit]
    gives_up: str = ""  # What it changes besides the speed, or may. Any makes it unsafe.
    options: list[Option] = field(default_factory=list)
    display_only: bool = False
    redraws: bool = False  # Other random numbers are drawn, so results can only be alike.
    may_cost: bool = False  # It adds work of its own, and can make the step slower.
    rung: Rung | None = None
    error_words: tuple[str, ...] = ()  # Of the errors that it is known to cause in some programs
    findings: list[Finding] = field(default_factory=list)  # Empty where only the facts call for it

    def doubt(self, harm: str, *, display_only: bool = False) -> None:
        """Makes it unsafe, and names the harm."""
        if harm not in self.gives_up:
            self.gives_up = f"{self.gives_up} {harm}".lstrip()
        self.display_only |= display_only

    @property
    def safety(self) -> Safety:
        return Safety.DISPLAY if self.display_only else Safety.UNSAFE if self.gives_up else Safety.SAFE


def with_options(words: tuple[str, ...], options: list[Option]) -> tuple[str, ...]:
    for option in dict.fromkeys(options):
        size = len(option.old)
        at = max(at for at in range(len(words) + 1) if words[at : at + size] == option.old)
        words = (*words[:at], *option.new, *words[at + size :])
    return words
