"""Answers to further questions about a trace, as plain data. Like the report, each is also a JSON format."""

from typing import Literal

from msgspec import Struct

from syncscope.findings.report import Confidence


class WhatIf(Struct, kw_only=True):
    """The step before and after an edit, both with no profiler attached."""

    schema_version: int = 1
    step_ms: float
    predicted_step_ms: float
    speedup: float
    speedup_range: tuple[float, float]
    confidence: Confidence | None = None


class PathSegment(Struct, kw_only=True):
    """A stretch of a critical path. `name` is what ends it, and `waits_for` is why that could not be sooner."""

    start_ms: float
    duration_ms: float
    side: Literal["host", "gpu"]
    waits_for: str
    name: str


class CriticalPath(Struct, kw_only=True):
    """Of one step as recorded, until the GPU has finished what the step launched."""

    schema_version: int = 1
    step: int  # Counted from 0
    segments: list[PathSegment]
    step_number: int = 0  # As the report and the page number it: the N of ProfilerStep#N


class ScalingRun(Struct, kw_only=True):
    """One run beside the smallest. The parts are means over its ranks, as recorded, and add up to `step_ms`."""

    path: str
    world_size: int
    step_ms: float
    speedup: float
    efficiency: float
    compute_ms: float
    communication_ms: float
    waiting_ms: float
    host_ms: float


class Scaling(Struct, kw_only=True):
    """With `per_rank_batch`, each rank's batch stayed the same, so a step of a larger run does more work."""

    schema_version: int = 1
    per_rank_batch: bool
    summary: str
    runs: list[ScalingRun]
    warnings: list[str] = []
