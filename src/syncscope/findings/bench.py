"""What `syncscope bench` found, as plain data."""

from typing import Literal

from msgspec import Struct

Sameness = Literal["identical", "within-variation", "rounding", "unknown", "different"]  # The worst last
Envelope = Literal["reruns", "rounding", "seeds"]  # How the further runs of the first version differed
Ending = Literal["narrow", "budget", "interrupt"]


class Compared(Struct, kw_only=True):
    """One quantity that both versions computed. Differences are shares of its size."""

    name: str
    status: Sameness
    steps: int  # The last step that was compared
    difference: float | None  # Between the versions; null if shapes differ or only one of them is finite
    variation: float | None  # Between runs of the first version; null if it ran once
    rounding: float  # The most that is put down to rounding


class Difference(Struct, kw_only=True):
    what: str
    step: int  # 0 is before the first update.
    before: str
    after: str
    rank: int | None = None


class Agreement(Struct, kw_only=True):
    status: Sameness
    message: str
    compared: list[Compared] = []
    envelope: Envelope = "reruns"
    runs_vary: bool = False  # Plain runs of one version differ from each other, as they often do on a GPU.
    first_difference: Difference | None = None
    covered: list[str] = []  # What the runs reached
    not_seen: list[str] = []


class Timed(Struct, kw_only=True):
    """One version."""

    label: str
    step_ms: float  # Where whole runs were timed, of a run
    process_step_ms: list[float]  # The mean step of each process
    startup_s: float | None  # Until the first step ends, plus the time that warm-up added; the median process
    first_startup_s: float | None  # The same in the first process, whose caches may be cold
    peak_gpu_bytes: int | None  # In tensors
    peak_gpu_reserved_bytes: int | None  # Held by torch's allocator
    rank_step_ms: list[float] = []  # With several ranks, the mean step of each. The slowest counts.


class TimedSteps(Struct, kw_only=True):
    """The steps that every process timed, counted from 1."""

    source: str
    first: int
    count: int
    period: int


class SlowdownGate(Struct, kw_only=True):
    max_slowdown: float
    outcome: Literal["passed", "failed", "cannot-tell"]


class Bench(Struct, kw_only=True):
    """Also the JSON of `syncscope bench`: add fields with defaults, and never remove one."""

    schema_version: int = 1
    speedup: float  # The time before over the time after
    speedup_range: tuple[float, float] | None  # The 95% interval; null after a single round
    within_noise: bool  # The interval holds 1, or there is none
    results: Agreement
    before: Timed
    after: Timed
    steps: TimedSteps | None  # Null where whole runs were timed
    rounds: int
    elapsed_s: float
    ended_by: Ending
    gate: SlowdownGate | None
    notes: list[str]
