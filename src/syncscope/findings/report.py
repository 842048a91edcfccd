"""The report, as plain data. It is also the JSON format: add fields with defaults, and never remove one."""

from typing import Literal

from msgspec import Struct

Bound = Literal["sync", "launch-queue", "input", "host", "communication", "gpu", "unknown"]
Confidence = Literal["high", "medium", "low"]
IdleCause = Literal["sync", "launch-queue", "input", "host-work", "launch-latency", "communication", "unknown"]

HOST_SYNC = "host-sync"
WORTHWHILE = 1.04  # The least speedup that is worth a fix


class Frame(Struct, kw_only=True):
    """A place in Python source. `line` is the calling line if `exact`, else the function's `def` line."""

    file: str
    function: str
    line: int
    exact: bool = False
    source: str | None = None


class Notice(Struct, kw_only=True):
    """Something repaired, missing or doubtful."""

    code: str
    message: str


class NamedTime(Struct, kw_only=True):
    """Time and calls that go under one name, over the whole file."""

    name: str
    count: int
    ms: float


class Finding(Struct, kw_only=True):
    """One cause at one site. `id` holds no line number, directory or count, so it survives edits."""

    id: str
    rule: str
    category: str
    title: str
    cause: str
    fix: str
    op: str | None = None
    related_op: str | None = None  # The concatenation or pooling whose path holds the sync
    after_op: str | None = None  # The last operator that gave the GPU work before it
    module: str | None = None
    scopes: list[str] = []
    stack: list[Frame] = []
    location: Frame | None = None
    library_frame: Frame | None = None
    in_backward: bool = False  # Then `stack` and `location` are those of the forward operator
    count: int = 0
    count_per_step: float = 0.0  # Of those inside steps
    steps_seen: int = 0
    blocked_ms: float = 0.0
    waited_for: list[NamedTime] = []
    predicted_speedup: float | None = None
    speedup_range: tuple[float, float] | None = None
    harmless: bool = False  # Gains nothing alone, and nothing together with the others
    evidence: dict[str, float] = {}
    ranks: list[int] = []  # Only in a job's merged findings


def frame_of(finding: Finding) -> Frame | None:
    """The frame that a finding is named by: the user's, or else the library's."""
    return finding.location or finding.library_frame


class PlanStep(Struct, kw_only=True):
    """Findings to fix next. Several in one step pay only together."""

    findings: list[str]
    step_ms: float
    cumulative_speedup: float
    best_alone_speedup: float


class Verdict(Struct, kw_only=True):
    """What limits the step, and one sentence on what to do."""

    bound: Bound
    summary: str


class IdleShare(Struct, kw_only=True):
    """GPU idle time charged to one cause; `finding` names the sync."""

    cause: IdleCause
    ms: float
    finding: str | None = None


class StepReport(Struct, kw_only=True):
    """One step as recorded. `idle` adds up to `duration_ms` less `gpu_busy_ms`."""

    start_ms: float
    duration_ms: float
    period_ms: float | None = None  # From the end of the last step's work, host and GPU, to that of this steady one
    gpu_busy_ms: float
    host_syncs: int
    idle: list[IdleShare] = []


class Region(Struct, kw_only=True):
    """A `record_function` label: what a host timer reads, beside the GPU time that it caused. File totals."""

    name: str
    count: int
    host_ms: float
    blocked_ms: float
    gpu_ms: float


class Transfer(Struct, kw_only=True):
    """Copies of one kind from one place. The host's time is `waiting_ms` + `staging_ms` + its part of `copy_ms`."""

    direction: Literal["to-device", "to-host", "on-device", "peer"]
    memory: Literal["pageable", "pinned", "unknown"]
    scope: str | None
    blocking: bool
    on_compute_stream: bool
    count: int
    bytes: int
    host_ms: float
    waiting_ms: float
    staging_ms: float
    copy_ms: float
    gb_per_s: float | None


class Traffic(Struct, kw_only=True):
    """Bytes copied from one place to another; a place is "host" or "gpu0"."""

    source: str
    destination: str
    count: int
    bytes: int


class Device(Struct, kw_only=True):
    """One GPU, over the whole file."""

    index: int
    name: str | None
    busy_ms: float
    idle_ms: float
    peak_memory_bytes: int | None = None


class TraceReport(Struct, kw_only=True):
    """All that one trace tells. `step_ms` and `fixed_step_ms` are with no profiler attached."""

    path: str
    rank: int | None = None
    world_size: int | None = None
    framework: str = "torch"
    steps: int = 0
    step_source: Literal["annotations", "repetition", "none"] = "none"
    verdict: Verdict
    confidence: Confidence = "low"
    shows_syncs: bool = False  # False where the recording could not have shown one, so that 0 means nothing
    has_stacks: bool = False
    host_syncs: int = 0
    host_syncs_per_step: float = 0.0
    gpu_busy_ms: float = 0.0
    gpu_idle_share: float | None = None
    recorded_step_ms: float | None = None
    step_ms: float | None = None
    fixed_step_ms: float | None = None  # With every host-sync finding fixed
    predicted_speedup: float | None = None
    speedup_range: tuple[float, float] | None = None
    replay_error: float | None = None  # Unedited replay against the recording, as a share of the step
    warnings: list[Notice] = []
    findings: list[Finding] = []
    plan: list[PlanStep] = []
    idle: list[IdleShare] = []
    step_details: list[StepReport] = []
    regions: list[Region] = []
    transfers: list[Transfer] = []
    devices: list[Device] = []
    traffic: list[Traffic] = []
    top_operators: list[NamedTime] = []  # By host time of their own
    top_kernels: list[NamedTime] = []
