"""Where a step's time and memory go, as plain data. Part of the JSON format. Figures are for one usual step."""

from msgspec import Struct


class Part(Struct, kw_only=True):
    """A phase, a class of modules or a function. `host_ms` is without waiting for the GPU, and without the profiler."""

    name: str
    host_ms: float
    gpu_ms: float  # Of the work that it launched
    launches: float
    peak_memory_bytes: int | None = None


class KernelClass(Struct, kw_only=True):
    """Kernels that compute one kind of thing, with the operator and the module that account for most of their time."""

    name: str
    gpu_ms: float
    launches: float
    operator: str | None = None
    module: str | None = None


class Product(Struct, kw_only=True):
    """Matrix products of one shape. `peak_tflops` is the maker's dense figure for the card and this precision."""

    shape: str  # "m x k x n", after the batch size if there is one
    precision: str
    calls: float
    gpu_ms: float
    tflops: float
    peak_tflops: float | None = None


class MemoryCurve(Struct, kw_only=True):
    """Allocated bytes over one step, as recorded. Each point is the highest value since the one before."""

    device: int
    peak_bytes: int
    times_ms: list[float]
    allocated_bytes: list[int]
