"""What `syncscope fix` did, as plain data."""

from typing import Literal

from msgspec import Struct

from syncscope.findings.bench import Bench
from syncscope.findings.report import Finding

Outcome = Literal["kept", "untimed", "no-gain", "differs", "unverified", "crashed", "not-tried"]


class Described(Struct, kw_only=True):
    title: str
    places: list[str]
    gives_up: str = ""
    redraws: bool = False  # Other random numbers are drawn, so results can only be alike.


class Attempt(Struct, kw_only=True):
    """Edits that share an outcome."""

    edits: list[Described]
    outcome: Outcome
    reason: str = ""
    speedup: float | None = None  # Of these alone, on top of those kept before them; null if that was not timed
    speedup_range: tuple[float, float] | None = None
    patch_speedup: float | None = None  # Of the whole patch that they were timed in, against the original
    patch_speedup_range: tuple[float, float] | None = None


class LeftAlone(Struct, kw_only=True):
    """A finding with no edit. `reason` is empty where its kind of fix is never written."""

    finding: Finding
    reason: str


class Shown(Struct, kw_only=True):
    """An edit that is never written, since no trial would show its harm."""

    edit: Described
    diff: str
    command: str | None = None


class Withheld(Struct, kw_only=True):
    """What --unsafe-fixes would also try."""

    edits: list[Described]
    predicted_speedup: float | None  # Of that whole plan, as far as the recording tells


class Fixed(Struct, kw_only=True):
    """Also the JSON of `syncscope fix`: add fields with defaults, and never remove one."""

    schema_version: int = 1
    diff: str
    attempts: list[Attempt]
    left: list[LeftAlone]
    total: Bench | None = None  # The whole patch against the original; null if that was not timed
    ended_by: Literal["done", "budget", "interrupt"] = "done"
    notes: list[str] = []
    command: str | None = None  # How to start the program, if the patch changes its options. Secrets are masked.
    shown: list[Shown] = []
    withheld: Withheld | None = None
