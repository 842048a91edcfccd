"""What a rule gets to look at."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

from msgspec import Struct, field

from syncscope.catalogue import Catalogue
from syncscope.findings.parallel import Split
from syncscope.graph import Graph
from syncscope.graph.arrays import distinct
from syncscope.graph.attribution.code_locations import Places
from syncscope.graph.attribution.kernel_classes import classify_work
from syncscope.graph.long_run.whole_run import WholeRun, whole_run
from syncscope.graph.loop.phases import Phases, find_phases
from syncscope.graph.parallel.collectives import Collectives
from syncscope.graph.parallel.strategy import Parallelism, find_parallelism
from syncscope.graph.spans import Spans
from syncscope.replay.baseline import Baseline
from syncscope.replay.idle import IdleGaps
from syncscope.trace import NS_PER_MS, Ints

if TYPE_CHECKING:
    from syncscope.diagnosis.rule import Diagnosis

_Fact = TypeVar("_Fact")


class Context(Struct, frozen=True, dict=True):
    graph: Graph
    collectives: Collectives
    places: Places
    idle: IdleGaps
    catalogue: Catalogue
    baseline: Baseline | None  # None where the trace cannot be replayed
    on_syncs: list["Diagnosis"] = field(default_factory=list)  # Filled before the first TraceRule looks

    def once(self, compute: Callable[["Context"], _Fact]) -> _Fact:
        """For what several rules need."""
        if compute not in self._facts:
            self._facts[compute] = compute(self)
        fact: _Fact = self._facts[compute]
        return fact

    @cached_property
    def _facts(self) -> dict[object, Any]:
        return {}

    @cached_property
    def phases(self) -> Phases:
        return find_phases(self.graph)

    @cached_property
    def parallelism(self) -> Parallelism | None:
        """None for a program that is not distributed."""
        is_distributed = len(self.collectives) or self.graph.trace.world_size is not None
        return find_parallelism(self.graph, self.collectives) if is_distributed else None

    @property
    def splits(self) -> tuple[Split, ...]:
        return self.parallelism.splits if self.parallelism else ()

    @cached_property
    def whole_run(self) -> WholeRun | None:
        return whole_run(self.graph.trace.recording)

    @cached_property
    def work_classes(self) -> Ints:
        return classify_work(self.graph)

    def launches(self, rows: Ints) -> float:
        """The calls in a step that launch these rows of the steady steps' work."""
        return len(distinct(self.graph.work.call[rows])) / len(self.graph.steps.steady)

    def per_step_ms(self, spans: Spans) -> float:
        """Host time in the steady state, as recorded."""
        return (spans & self.graph.steady).total / len(self.graph.steps.steady) / NS_PER_MS

    def host_ms(self, spans: Spans) -> float:
        """The host's own time in a step, without waiting and, where that can be told, without the profiler."""
        if self.baseline is None:
            return self.per_step_ms(spans - self.graph.blocked)
        return self.baseline.host_ns(spans) / NS_PER_MS

    def gpu_per_step_ms(self, spans: Spans) -> float:
        return (spans & self.graph.steady_on_gpu).total / len(self.graph.steps.steady) / NS_PER_MS

    def share(self, spans: Spans) -> float:
        return (spans & self.graph.steady_on_gpu).total / max(self.graph.steady_on_gpu.total, 1)

    def steady(self, events: Ints) -> Ints:
        return events[self.graph.steady.holds(self.graph.trace.start[events])]

    @property
    def has_loader(self) -> bool:
        return len(self.graph.loading) > 0

    @property
    def each_step(self) -> str:
        return "in all" if self.graph.steps.source == "none" else "a step"
