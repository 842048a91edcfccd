"""What one run of a version has shown so far."""

import statistics
from dataclasses import dataclass, field
from typing import NamedTuple

from syncscope.timing.agreement import Record

SIDES = ("before", "after")


class Memory(NamedTuple):
    """Of the fullest GPU, in bytes."""

    allocated: int
    reserved: int
    free: int
    retries: int  # Of the allocator, which is short of memory and slow if they go on


@dataclass
class Measured:
    """Everything but `records` is by step, and `step_ms` by rank first."""

    side: str
    round: int
    is_judged: bool  # It is observed, and not only timed.
    is_disturbed: bool = False
    source: str | None = None  # What ends a step
    loops: int = 0  # Another loop may take over from the first.
    last_step: int = 0
    has_ended: bool = False
    has_failed: bool = False
    records: dict[int, Record] = field(default_factory=dict)
    step_ms: dict[int, dict[int, float]] = field(default_factory=dict)
    timed: set[int] = field(default_factory=set)  # The steps that it took alone and unobserved
    compiled: set[int] = field(default_factory=set)  # The steps that compiled, or captured a CUDA graph
    passes: list[dict[str, int]] = field(default_factory=list)  # Over loaders, under way
    memory: Memory | None = None
    first_step_s: float = 0  # From its start, without the time that it was held back
    after_last_step_s: float = 0
    wall_s: float | None = None  # Of a whole run
    is_whole_run_timed: bool = False

    def times(self, steps: range) -> list[float]:
        """Of the slowest rank, as far as it took these steps."""
        ranks = [[times[step] for step in steps if step in times] for times in self.step_ms.values()]
        return max(ranks, key=sum, default=[])

    def pace_s(self, steps: int) -> float:
        """Of the last steps, but for those that compiled."""
        recent = range(max(self.last_step - steps, 0) + 1, self.last_step + 1)
        steady = [each for step in recent if step not in self.compiled for each in self.times(range(step, step + 1))]
        return max(statistics.fmean(steady or self.times(recent) or [1000]) / 1000, 1e-5)
