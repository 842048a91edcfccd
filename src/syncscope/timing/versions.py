"""What is timed, and for how long."""

import math
import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from syncscope.errors import SyncscopeError
from syncscope.inside.orders import STEP_SOURCES, VARIABLE

STEP_CHOICES = ("auto", *STEP_SOURCES, "none")


@dataclass(frozen=True)
class Version:
    script: str  # A path, or with `is_module` the name of a module
    arguments: Sequence[str] = ()
    variables: Mapping[str, str] = field(default_factory=dict)
    sources: Mapping[Path, str] = field(default_factory=dict)  # Text to run in place of the script or its modules
    revision: str | None = None
    is_module: bool = False

    @classmethod
    def named(cls, name: str, arguments: Sequence[str], variables: Mapping[str, str], is_module: bool) -> "Version":
        """`name` is a script, or REVISION:SCRIPT as git spells it."""
        revision, _, script = ("", "", name) if os.path.exists(name) else name.rpartition(":")
        return cls(script, arguments, variables, revision=revision or None, is_module=is_module)

    @property
    def name(self) -> str:
        return f"{self.revision}:{self.script}" if self.revision else self.script

    @property
    def label(self) -> str:
        variables = [f"{name}={shlex.quote(value)}" for name, value in self.variables.items() if name != VARIABLE]
        edited = ["(edited)"] if self.sources else []
        return " ".join([*variables, self.name, *map(shlex.quote, self.arguments), *edited])


@dataclass(frozen=True)
class Settings:
    budget: float | None = None  # Seconds in all. None allows two to ten minutes, as the scripts need.
    precision: float = 0.03  # Half the width of an interval that is narrow enough
    steps: int | None = None  # The least that each process times
    step_on: str = "auto"
    timeout: float = 120  # Seconds with no step after which a script counts as hung
    max_slowdown: float | None = None
    seed: bool = True
    keep_checkpoints: bool = True

    def __post_init__(self) -> None:
        for name in ("budget", "precision", "steps", "timeout", "max_slowdown"):
            value = getattr(self, name)
            may_be_zero = name == "max_slowdown"
            is_number = isinstance(value, int if name == "steps" else int | float)
            if value is not None and not (is_number and 0 <= value < math.inf and (value or may_be_zero)):
                raise SyncscopeError(f"{name} must be {'0 or more' if may_be_zero else 'above 0'}, not {value!r}")
        if self.step_on not in STEP_CHOICES:
            raise SyncscopeError(f"step_on must be one of {', '.join(STEP_CHOICES)}, not {self.step_on!r}")
