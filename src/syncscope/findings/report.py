"""The report, as plain data. It is also the JSON format: add fields with defaults, and never remove one."""

from collections.abc import Iterable, Set
from typing import Literal

from msgspec import Struct

from syncscope.findings.breakdown import KernelClass, MemoryCurve, Part, Product
from syncscope.findings.cuda_graph import CudaGraph
from syncscope.findings.parallel import Split
from syncscope.findings.whole_run import RunReport

Bound = Literal["sync", "launch-queue", "input", "host", "communication", "gpu", "unknown"]
Confidence = Literal["high", "medium", "low"]
IdleCause = Literal[
    "sync", "launch-queue", "input", "host-work", "launch-latency", "communication", "unknown", "requests"
]
FixOwner = Literal["user", "setting", "library", "needed"]

HOST_SYNC = "host-sync"
REACHABLE: tuple[FixOwner, ...] = ("user", "setting")  # What a user can fix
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


class Doubts(Struct, kw_only=True, frozen=True):
    """What a prediction rests on. Its range and its confidence follow from these."""

    steps_replayed: int
    steps_seen: int  # Whole steps after warm-up
    step_spread: float  # The standard deviation of those steps' times, over their mean
    guessed_edges: int  # Waits between streams that the trace does not state, on the predicted critical path
    overhead_share: float  # Of the recorded step, removed as the profiler's
    timing_disagreement: float | None  # The replayed step over the one that the recorder timed, less 1
    reasons: tuple[str, ...] = ()  # Those that lower the confidence, in words


class FormerName(Struct, kw_only=True, frozen=True):
    """What the first release called a sync. Baselines and settings that it wrote still name it so."""

    id: str
    rule: str
    op: str | None


class Hunk(Struct, kw_only=True):
    """Lines of a file that give way to others, each with its line end. `file` is relative to the working directory."""

    file: str
    line: int  # The first that is removed, or the one that the new lines go before
    removed: list[str]
    added: list[str]
    new_file: bool = False


class SuggestedEdit(Struct, kw_only=True):
    """An untimed edit of the source, as `syncscope fix` would try it."""

    title: str
    gives_up: str  # Empty if it keeps the results
    hunks: list[Hunk]
    findings: list[str] = []  # The ids of all that it fixes
    patch: str = ""  # A unified diff, which `git apply` takes in the project's folder. Empty beside a secret.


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
    number: int = 0  # That of its item, which every format prints
    confidence: Confidence | None = None  # Of `predicted_speedup`
    fix_owner: FixOwner = "user"
    fix_kind: str | None = None  # With the parameters, all that `fix` is made from
    fix_parameters: dict[str, str] = {}
    gives_up: str | None = None  # What the fix changes besides the speed
    library: str | None = None  # The package that makes the call, unless it only passes on the user's own
    formerly: FormerName | None = None
    run_speedup: float | None = None  # Its gain over the whole run, where the recorder watched that
    run_count_per_step: float | None = None  # For a sync that is not alike in every traced step, its rate over the run
    rare: bool = False  # Most steps of the run lack this sync. If the trace does too, `count` is 0.
    edits: list[SuggestedEdit] = []  # Where the source is at hand. Of findings that share an edit, the first has it.
    is_ceiling: bool = False  # Its gain is the most that the fix can give, and reads "up to"
    symptoms: list["Finding"] = []  # The syncs that this one cause brings about, each under its own id and rule
    symptom_of: FormerName | None = None  # In such a sync, the finding that holds it


class Item(Struct, kw_only=True):
    """Findings that one edit fixes, with their gain together."""

    number: int
    findings: list[str]
    predicted_speedup: float | None = None
    speedup_range: tuple[float, float] | None = None
    run_speedup: float | None = None


class LibraryWaits(Struct, kw_only=True):
    """The syncs that only one library can remove."""

    library: str
    findings: list[str]
    syncs_per_step: float
    predicted_speedup: float | None = None  # On top of all that the user can fix


def rate_of(finding: Finding) -> float:
    """How often it happens in a step, as well as that is known."""
    return finding.count_per_step if finding.run_count_per_step is None else finding.run_count_per_step


def with_symptoms(findings: Iterable[Finding]) -> list[Finding]:
    """Each sync site by itself, as baselines and settings name it, and every finding that is no sync."""
    return [
        each
        for finding in findings
        for each in ([] if finding.symptoms and finding.category == HOST_SYNC else [finding]) + finding.symptoms
    ]


def by_gain(findings: Iterable[Finding]) -> list[Finding]:
    """The order of a report's `findings`, which programs rely on."""
    return sorted(findings, key=lambda each: (-(each.predicted_speedup or 0), -each.blocked_ms, each.id))


def ranked(findings: Iterable[Finding]) -> list[Finding]:
    """The order in which every format shows them to people: that of the items, with what matters first."""
    return sorted(findings, key=lambda each: each.number)


def frame_of(finding: Finding) -> Frame | None:
    """The frame that a finding is named by: the user's, or else the library's."""
    return finding.location or finding.library_frame


class PlanStep(Struct, kw_only=True):
    """Findings to fix next. Several in one step pay only together."""

    findings: list[str]
    step_ms: float
    cumulative_speedup: float
    best_alone_speedup: float
    limit: str | None = None  # A sentence, where the data loader sets the pace from this step on, or may


class Verdict(Struct, kw_only=True):
    """What limits the step, and one sentence on what to do."""

    bound: Bound
    summary: str
    held_up_by: Literal["stage", "rank"] | None = None  # In a job: the others wait for a heavy stage or a late rank

    @property
    def is_good(self) -> bool:
        """A busy GPU is no good news while other ranks wait for it."""
        return self.bound == "gpu" and self.held_up_by is None


class IdleShare(Struct, kw_only=True):
    """GPU idle time charged to one cause; `finding` names the sync."""

    cause: IdleCause
    ms: float
    finding: str | None = None


class StepKindReport(Struct, kw_only=True):
    """One of several kinds of step, as if it were the whole loop. The first is the one that the report is about."""

    name: str  # "usual", "training", "evaluation", "decode", "prefill", "heavy" or "slow"
    steps: list[int]
    time_share: float  # Of all kinds, as recorded
    verdict: Verdict
    step_ms: float | None = None
    predicted_speedup: float | None = None
    reachable_speedup: float | None = None
    gains: dict[str, float] = {}  # By finding id


class StepReport(Struct, kw_only=True):
    """One step as recorded. `idle` adds up to `duration_ms` less `gpu_busy_ms`."""

    start_ms: float
    duration_ms: float
    period_ms: float | None = None  # From the end of the last step's work, host and GPU, to that of this steady one
    gpu_busy_ms: float
    host_syncs: int
    idle: list[IdleShare] = []
    kind: str | None = None  # "warm-up", or the name of its kind of step; null for a step that is not whole
    cause: str | None = None  # Why it took longer than the others, as a short phrase, where that is known
    finding: str | None = None  # The id of the finding on that cause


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
    host_syncs_per_step: float = 0.0  # As `syncs_per_step` counts them
    traced_syncs_per_step: float | None = None  # In the traced steps alone
    gpu_busy_ms: float = 0.0
    gpu_idle_share: float | None = None
    recorded_step_ms: float | None = None
    step_ms: float | None = None
    fixed_step_ms: float | None = None  # With every host-sync finding fixed
    predicted_speedup: float | None = None
    speedup_range: tuple[float, float] | None = None
    replay_error: float | None = None  # Unedited replay against the recording, as a share of the step
    warnings: list[Notice] = []
    findings: list[Finding] = []  # Largest gain first. To show them, use `items` or `ranked`.
    plan: list[PlanStep] = []
    idle: list[IdleShare] = []
    step_details: list[StepReport] = []
    regions: list[Region] = []
    transfers: list[Transfer] = []
    devices: list[Device] = []
    traffic: list[Traffic] = []
    top_operators: list[NamedTime] = []  # By host time of their own
    top_kernels: list[NamedTime] = []
    gpu_busy_share: float | None = None  # Of `step_ms`, so with no profiler. This is the figure to lead with.
    reachable_speedup: float | None = None  # With the syncs fixed whose owner is the user or a setting
    reachable_range: tuple[float, float] | None = None
    reachable_step_ms: float | None = None
    doubts: Doubts | None = None
    items: list[Item] = []
    libraries: list[LibraryWaits] = []
    step_kinds: list[StepKindReport] = []
    phases: list[Part] = []  # "data", "forward", "backward", "optimizer", "metrics", "communication" and "other"
    modules: list[Part] = []
    functions: list[Part] = []
    kernel_classes: list[KernelClass] = []
    products: list[Product] = []
    memory: MemoryCurve | None = None
    whole_run: RunReport | None = None
    dormant_rules: list[str] = []  # They apply, but have no finding, since their fix would gain nothing yet
    start_up_ms: float = 0.0  # Before the first step
    shutdown_ms: float = 0.0  # After the last step's work
    recorded_at: str | None = None  # When the trace starts, in ISO 8601; null where its clock is not the calendar's
    command: list[str] = []  # The command that was recorded, with secrets masked
    first_step: int = 0  # The number of its first step in the run: the N of ProfilerStep#N
    launch: int = 0  # Traces with one number are one job or one process's cycles; counted in time order
    parallelism: list[Split] = []  # How the job is split, as this rank shows it
    cuda_graph: CudaGraph | None = None  # None where the trace cannot tell


def syncs_per_step(trace: TraceReport, accepted: Set[str] = frozenset()) -> float:
    """The one count, for reports and gates. A site's rate over the whole run replaces that in the few traced steps."""
    findings = with_symptoms(trace.findings)
    by_run = [each for each in findings if each.run_count_per_step is not None]
    left_out = sum(
        each.count_per_step for each in findings if each.id in accepted or each.run_count_per_step is not None
    )
    # The first release's reports have the traced count under the other name.
    traced = trace.host_syncs_per_step if trace.traced_syncs_per_step is None else trace.traced_syncs_per_step
    steps = max(trace.steps, 1)
    in_trace = max(round((traced - left_out) * steps), 0) / steps
    return round(in_trace + sum(rate_of(each) for each in by_run if each.id not in accepted), 6)
