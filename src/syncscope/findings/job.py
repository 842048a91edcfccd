"""What several ranks tell together, as plain data."""

from msgspec import Struct

from syncscope.findings.parallel import Split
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
    # What its GPU does at equal distances through the job's `clock`, a letter for each moment: f forward pass,
    # b backward pass, c other computation (in capitals beside a collective), m moving data, w waiting for another rank,
    # "." nothing, and a space where the trace has ended. Empty for other cycles, and where its clock is not known.
    activity: str = ""


class SharedClock(Struct, kw_only=True):
    """One step, from when all ranks have ended the step before it until all have ended this one."""

    step: int  # The N of ProfilerStep#N
    duration_ms: float


class Stage(Struct, kw_only=True):
    """One stage of a pipeline, counted from 0. Its times are for a step."""

    number: int
    ranks: list[int]
    compute_ms: float
    host_ms: float  # In the passes and the optimizer, without waiting
    moving_ms: float  # In sends and receives whose other end was ready, with nothing computing
    waiting_ms: float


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
    parallelism: list[Split] = []  # How it is split
    stages: list[Stage] = []  # Of a pipeline, where every stage has a trace
    clock: SharedClock | None = None
