"""A trace as immutable columns, free of any vendor's or version's spelling."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from enum import IntEnum
from functools import cached_property
from typing import Literal

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

Ints = NDArray[np.signedinteger]
Mask = NDArray[np.bool_]

NS_PER_MS = 1_000_000


class Code(IntEnum):
    """A value in a column of bytes. NumPy would widen the column to 64 bits for a plain IntEnum, ten times slower."""

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: object, **options: object) -> object:
        return getattr(ufunc, method)(*[int(each) if isinstance(each, Code) else each for each in inputs], **options)


class Kind(Code):
    """What an event is. Host kinds come first, outermost first, which breaks ties between equal spans."""

    FRAME = 0
    ANNOTATION = 1
    OP = 2
    API = 3
    KERNEL = 4
    COPY = 5
    MEMSET = 6
    OVERHEAD = 7  # The profiler's notes on itself and on the driver. They have no lane.


class Role(Code):
    """What an event means to the analysis."""

    NONE = 0

    # API calls
    LAUNCH = 1
    GRAPH_LAUNCH = 2
    COPY_ASYNC = 3
    COPY_BLOCKING = 4  # cudaMemcpy, hipMemcpyWithStream
    FILL = 5  # cudaMemset and cudaMemsetAsync
    STREAM_SYNC = 6
    DEVICE_SYNC = 7
    EVENT_SYNC = 8
    EVENT_RECORD = 9
    QUERY = 10  # cudaEventQuery, cudaStreamQuery
    STREAM_WAIT = 11
    MALLOC = 12
    FREE = 13  # Also cuMemUnmap and cuMemRelease, but not the stream-ordered cudaFreeAsync
    HOST_MALLOC = 14
    HOST_FREE = 15
    # XLA waits with no driver call, so the reader presents the framework's own innermost waiting span as one.
    ARRAY_READ = 16  # float(x), np.asarray(x), EagerTensor.numpy()
    ARRAY_WAIT = 17  # block_until_ready()

    # Copies on the device
    TO_DEVICE = 20
    TO_HOST = 21
    ON_DEVICE = 22
    PEER = 23

    # Frames, annotations and operators
    STEP = 30
    DATA_LOAD = 31  # Waiting for or producing the next batch
    BACKWARD = 32  # An autograd node; its `sequence` names the forward operator
    COLLECTIVE = 33  # gloo's spans on its own threads, and kernels: NCCL's, RCCL's, DeepEP's, custom all-reduces
    COMPILE = 34  # torch.compile, Triton, XLA or the driver compiling; also an overhead
    MODULE = 35  # A frame named "nn.Module: Linear_0"
    SITE_MARK = 36  # Written by syncscope's recorder; never one of the user's scopes

    # Overheads
    QUEUE_FULL = 40
    PROFILER_STALL = 41  # Buffer requests and flushes, instrumentation
    LAZY_LOAD = 42


class HostMemory(Code):
    """The host side of a copy."""

    UNKNOWN = 0
    PAGEABLE = 1
    PINNED = 2


class Lane(Struct, frozen=True):
    """A host thread or a GPU stream."""

    label: str
    device: int | None = None  # None for a host thread
    stream: int | None = None
    thread: int | None = None  # A host thread's id, as written


@dataclass(frozen=True, slots=True)
class SourceFrame:
    file: str
    line: int
    function: str
    text: str | None = None


class RecordedSite(Struct, frozen=True):
    """The Python stack at a sync, outermost first, with calling lines."""

    stack: tuple[SourceFrame, ...]
    module: str | None = None


@dataclass(frozen=True, slots=True)
class Recording:
    """What syncscope's own recorder adds to a trace."""

    sites: tuple[RecordedSite, ...] = ()
    unprofiled_step_ns: tuple[int, ...] = ()  # Steps timed before the profiler attached
    intra_op_threads: int | None = None
    usable_cores: int | None = None
    other_busy_cores: float | None = None  # Cores that other processes kept busy during the window
    involuntary_switches: int | None = None  # Of this process, during the window
    environment: Mapping[str, str] = field(default_factory=dict)


class SyncRecords(Struct, frozen=True):
    """`cuda_sync` records, one row each; -1 is unknown."""

    correlation: Ints  # Of the API call that the record describes
    device: Ints
    lane: Ints  # The stream that was synchronized, or that was made to wait
    record_correlation: Ints  # Of the event's cudaEventRecord call
    record_lane: Ints  # The stream that the event was recorded on


class CollectiveInfo(Struct, frozen=True):
    """Metadata shared by many collectives; every field is optional in real traces."""

    operation: str | None = None
    group: str | None = None
    group_ranks: tuple[int, ...] = ()
    nbytes: int | None = None
    group_size: int | None = None
    element_bytes: int | None = None
    peer: int | None = None  # Of a send or a receive


class OperatorInputs(Struct, frozen=True):
    """The arguments of a product, convolution or attention operator, with one item each in all three."""

    shapes: tuple[tuple[int, ...], ...]  # Empty for what is no tensor
    dtypes: tuple[str, ...]  # "float", "half", "bfloat16", "float8_e4m3fn", "scalar", "scalarlist"; "" for None
    values: tuple[str, ...]  # Of scalars and their lists, as text: "[2, 2]", "True". All "" before torch 2.1.


class MemorySamples(Struct, frozen=True):
    """The allocator's totals in bytes after each allocation or release on a device, in time order."""

    time: Ints
    device: Ints
    allocated: Ints
    reserved: Ints  # -1 where the writer leaves it out

    def __len__(self) -> int:
        return len(self.time)


class Anomaly(Struct, frozen=True):
    """Something repaired, missing or doubtful. The message says how often."""

    code: str
    message: str
    lowers_confidence: bool = False
    reason: str | None = None  # Where it rules out a verdict: why, as a clause that follows "cannot tell:"


class Profiler(Struct, frozen=True):
    """What the analysis must know of the tool that wrote a trace. Each `to_…` is a sentence of advice."""

    name: str
    # What its events cost the host: PyTorch's callback around each, a timestamp for each, or nothing that is known
    host_cost: Literal["callbacks", "timestamps", "unmeasured"]
    to_record_gpu: str
    to_record_operators: str
    to_mark_steps: str
    to_record_stacks: str | None = None
    to_record_longer: str = "Record fewer steps."  # For when GPU records stop early
    # Operators are the program's own calls, and threads its own. Otherwise both belong to a compiler's runtime.
    runs_eagerly: bool = True
    keeps_folders: bool = True  # In a frame's file. Without them, a library's files are known by their names.
    syncs_when_stopping: bool = False  # So the last device sync may not be the program's
    sees_whole_process: bool = False  # Unless told otherwise, it records from the start of the process to its exit
    works_between_steps: bool = False  # So the gap between two step marks is not the program's


@dataclass(frozen=True, eq=False)
class Trace:
    """Events sorted by start, then longest first, then by kind, whatever their order in the file."""

    source: str  # The path, as the user gave it
    dialect: Literal["kineto", "xla", "nsight", "legacy"]
    profiler: Profiler
    framework: Literal["torch", "jax", "tensorflow"]
    vendor: Literal["cuda", "rocm", "other", "none"]  # "other": an accelerator that is not modelled

    kind: NDArray[np.uint8]
    role: NDArray[np.uint8]
    name: NDArray[np.int32]  # Index into `names`
    lane: NDArray[np.int32]  # Index into `lanes`, or -1
    start: NDArray[np.int64]  # Nanoseconds since `origin_ns`
    end: NDArray[np.int64]
    correlation: NDArray[np.int64]  # Joins an API call to its GPU work, or -1
    sequence: NDArray[np.int64]  # Autograd sequence number, or -1
    nbytes: NDArray[np.int64]  # Of a copy or memset, or -1
    host_memory: NDArray[np.uint8]

    names: tuple[str, ...]
    lanes: tuple[Lane, ...]
    frames: Mapping[int, SourceFrame]  # By name index, for frames that have a file; the line is the `def` line
    sync_records: SyncRecords
    origin_ns: int = 0  # Since the epoch, where the trace tells
    resolution_ns: int = 1  # 1000 for writers that round to microseconds
    rank: int | None = None  # From metadata only
    world_size: int | None = None
    backend: str | None = None
    host_name: str | None = None
    device_names: Mapping[int, str] = field(default_factory=dict)
    device_bytes: int | None = None  # The memory of the smallest GPU
    peak_memory: Mapping[int, int] = field(default_factory=dict)  # Allocated bytes, by device
    peer_devices: Mapping[int, tuple[int, int]] = field(default_factory=dict)  # By event: source, destination
    collectives: Mapping[int, CollectiveInfo] = field(default_factory=dict)  # By event
    operator_inputs: Mapping[int, OperatorInputs] = field(default_factory=dict)  # By event; needs record_shapes
    memory: MemorySamples = field(default_factory=lambda: MemorySamples(*np.zeros((4, 0), np.int64)))
    has_shapes: bool = False
    has_calling_lines: bool = False  # Before torch 1.11, the line of a frame was the calling line
    recording: Recording | None = None
    anomalies: tuple[Anomaly, ...] = ()

    def __post_init__(self) -> None:
        for column in fields(self):
            if isinstance(value := getattr(self, column.name), np.ndarray):
                value.flags.writeable = False

    def __len__(self) -> int:
        return len(self.kind)

    @property
    def on_host(self) -> Mask:
        return self.kind <= Kind.API

    @property
    def on_gpu(self) -> Mask:
        return (self.kind >= Kind.KERNEL) & (self.kind <= Kind.MEMSET)

    @property
    def is_region(self) -> Mask:
        """The program's own `record_function` labels."""
        labels: Mask = (self.kind == Kind.ANNOTATION) & (self.role != Role.STEP) & (self.role != Role.SITE_MARK)
        return labels

    def name_of(self, event: int) -> str:
        return self.names[int(self.name[event])]

    def with_role(self, *roles: Role) -> Ints:
        """The events that have one of these roles, in time order."""
        events, role = self._with_any_role
        is_wanted = np.zeros(len(events), dtype=bool)
        for wanted in roles:
            is_wanted |= role == int(wanted)
        return events.compress(is_wanted)

    @cached_property
    def _with_any_role(self) -> tuple[Ints, NDArray[np.uint8]]:
        events = np.flatnonzero(self.role != Role.NONE)
        return events, self.role[events]
