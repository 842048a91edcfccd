"""How long and how closely two versions are compared."""

import math
from dataclasses import dataclass

from syncscope.errors import SyncscopeError
from syncscope.inside.orders import STEP_SOURCES

STEP_CHOICES = ("auto", *STEP_SOURCES, "none")


@dataclass(frozen=True)
class Settings:
    budget: float | None = None  # Seconds in all. None aims at one minute, and allows ten.
    precision: float = 0.03  # Half the width of an interval that is narrow enough
    steps: int | None = None  # The least that each process times
    step_on: str = "auto"
    timeout: float = 120  # Seconds with no step after which a script counts as hung
    max_slowdown: float | None = None
    seed: bool = True
    keep_checkpoints: bool = True  # The programs run in a protected workspace.
    aim: float | None = None  # Seconds that should do. The budget is then only a limit, and is not spent.

    def __post_init__(self) -> None:
        for name in ("budget", "precision", "steps", "timeout", "max_slowdown"):
            value = getattr(self, name)
            may_be_zero = name == "max_slowdown"
            is_number = isinstance(value, int if name == "steps" else int | float)
            if value is not None and not (is_number and 0 <= value < math.inf and (value or may_be_zero)):
                raise SyncscopeError(f"{name} must be {'0 or more' if may_be_zero else 'above 0'}, not {value!r}")
        if self.step_on not in STEP_CHOICES:
            raise SyncscopeError(f"step_on must be one of {', '.join(STEP_CHOICES)}, not {self.step_on!r}")
