"""What the recorder saw of all the steps of a run, as plain data. Part of the JSON format."""

from msgspec import Struct


class RunPoint(Struct, kw_only=True):
    """One step of the chart, or several in a row. Steps that ran under the profiler have none."""

    first_step: int
    steps: int
    mean_ms: float
    longest_ms: float
    host_mean_ms: float | None = None  # By the host's clock alone, which may run ahead of the GPU
    cause: str | None = None  # Why its longest step took longer than the others, as a short phrase, where that is known
    finding: str | None = None  # The id of the finding on that cause


class RunReport(Struct, kw_only=True):
    """Over all the steps that were timed with no profiler attached."""

    steps: int
    mean_step_ms: float
    median_step_ms: float
    series: list[RunPoint] = []
    period: int | None = None  # In steps: the longest at which slow steps or syncs come back
    warm_up_steps: int = 0
    warm_up_share: float = 0.0  # Of the time, beyond the steady pace
    slow_share: float | None = None  # Of the time, what slow steps took beyond the usual
    counts_syncs: bool = False  # Then a sync that the trace lacks has a finding all the same
    syncs_per_step: float | None = None
    reachable_speedup: float | None = None  # The trace's, weighted by the share of the run that usual steps take
