"""A prediction for other numbers of ranks, as plain data. It is also a JSON format."""

from msgspec import Struct

from syncscope.findings.parallel import Strategy


class AtSize(Struct, kw_only=True):
    """With no profiler attached. Throughput is in samples, as a factor on the recorded job's."""

    ranks: int
    step_ms: float
    step_range: tuple[float, float]
    throughput: float
    throughput_range: tuple[float, float]
    efficiency: float  # Throughput for each GPU, as a factor on the recorded job's


class Forecast(Struct, kw_only=True):
    sizes: list[AtSize]
    pays_up_to: int  # Beyond this, twice the ranks never give 1.2x the throughput.
    pays_throughout: bool  # That is the largest size that was tried.


class WhatIfRanks(Struct, kw_only=True):
    schema_version: int = 1
    summary: str
    world_size: int  # As recorded
    step_ms: float
    grows: Strategy  # What takes the new ranks
    gb_per_s: float | None  # The bus bandwidth that the trace implies
    latency_us: float | None  # For each hop; null where the trace cannot show it
    per_rank_batch: Forecast  # Each rank keeps its batch, so the global batch grows.
    global_batch: Forecast  # The global batch stays the same.
    assumptions: list[str]
