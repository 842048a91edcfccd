"""What several ranks tell together, as plain data."""

from msgspec import Struct

from syncscope.findings.report import Finding, Item, LibraryWaits, Notice, Verdict


class RankStep(Struct, kw_only=True):
    """One step of one rank. Communication is split into three parts that do not overlap."""

    duration_ms: float
    overlapped_ms: float
    exposed_ms: float
    waiting_ms: float  # For the last rank to arrive


class RankSummary(Struct, kw_only=True):
    """One rank of one profiling cycle; `trace` is its index in the report's `traces`."""

    rank: int
    cycle: int = 0
    trace: int
    clock_offset_ms: float | None = None  # How far its clock is ahead of the lowest rank's, by the collectives
    steps: list[RankStep] = []


class Job(Struct, kw_only=True):
    """Several ranks as one job. `findings` merges what ranks share, with gains for the whole job."""

    straggler_ranks: list[int]
    verdict: Verdict
    step_ms: float | None = None
    fixed_step_ms: float | None = None
    predicted_speedup: float | None = None
    ranks: list[RankSummary] = []
    findings: list[Finding] = []
    warnings: list[Notice] = []
    reachable_speedup: float | None = None
    reachable_step_ms: float | None = None
    items: list[Item] = []
    libraries: list[LibraryWaits] = []
