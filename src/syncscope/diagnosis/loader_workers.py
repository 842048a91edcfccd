"""How many workers a data loader needs, and how many the machine can run."""

import math
import re

import numpy as np
from msgspec import Struct

from syncscope.diagnosis.context import Context
from syncscope.graph.structure.nesting import named
from syncscope.read.pytorch.recorded import facts_in
from syncscope.recorded.facts import Loader
from syncscope.trace import Ints

_HEADROOM = 1.2  # Batches take uneven times
_ONLY_INDEXES = re.compile(r"aten::(select|slice|index|stack|cat|empty|random_|randperm|item|pin_memory|is_pinned)$")
# Taking a row out of a tensor costs a few microseconds. Beyond this, the data set does more for each sample.
_ROW_NS = 30_000


class Supply(Struct, frozen=True):
    """In workers where their number is known, and else in multiples of those that there are now."""

    work_ns: float  # What one of those takes for a step's batches
    counts_workers: bool
    most: float  # That the cores allow
    step_ns: float  # With no wait for a batch

    @property
    def fastest_ns(self) -> float:
        return self.work_ns / self.most

    def needed(self, step_ns: float) -> float:
        needed = _HEADROOM * self.work_ns / step_ns
        return max(math.ceil(needed), 2) if self.counts_workers else round(max(needed, _HEADROOM), 1)

    def affordable(self, step_ns: float) -> float:
        return min(self.needed(step_ns), self.most)

    def words(self, step_ns: float) -> str:
        count = self.affordable(step_ns)
        return f"num_workers={count:.0f}" if self.counts_workers else f"{count:.1f} times as many workers"


def without_workers(context: Context, loading_ns: float, step_ns: float) -> Supply:
    spare = _spare_cores(context)
    return Supply(loading_ns, True, math.inf if spare is None else max(math.floor(spare), 1), step_ns)


def with_workers(context: Context, loader_ns: float, step_ns: float) -> Supply:
    """Workers that wait for a disk or a network need no core each, which shows in how busy the cores were."""
    workers, spare, recording = workers_now(context), _spare_cores(context), context.graph.trace.recording
    busy = recording.other_busy_cores if recording else None
    factor = math.inf
    if spare is not None and busy is not None:
        factor = 1 + max(spare, 0) / max(min(busy, workers or busy), 0.01)
    elif spare is not None and workers:
        factor = max(spare / workers, 1)
    if workers is None:
        return Supply(loader_ns, False, round(factor, 1), step_ns)
    return Supply(loader_ns * workers, True, factor if math.isinf(factor) else math.floor(factor * workers), step_ns)


def _spare_cores(context: Context) -> float | None:
    """The loop needs one itself."""
    recording = context.graph.trace.recording
    if recording is None or recording.usable_cores is None:
        return None
    return recording.usable_cores - 1 - round(recording.other_busy_cores or 0)


def workers_now(context: Context) -> int | None:
    recorded, loader = context.once(_recorded_loader), context.graph.loader
    if recorded and isinstance(count := recorded.settings.get("num_workers"), int) and count > 0:
        return count
    return loader.burst if loader else None


def _recorded_loader(context: Context) -> Loader | None:
    facts = facts_in(context.graph.trace.recording)
    return facts.feeding_loader if facts else None


def restarts_often(context: Context) -> bool:
    recorded = context.once(_recorded_loader)
    return bool(recorded and recorded.restarts_often)


def is_in_memory(context: Context, loads: Ints) -> bool:
    """Whether the loader only takes rows out of tensors and stacks them."""
    graph, trace = context.graph, context.graph.trace
    operators, spans = graph.nesting.operators, graph.spans(loads)
    operators = operators[spans.holds(trace.start[operators]) & (trace.lane[operators] == trace.lane[loads[0]])]
    if not len(operators) or not named(trace, _ONLY_INDEXES.match, operators).all():
        return False
    if (recorded := context.once(_recorded_loader)) and recorded.in_memory:
        return True
    rows = int(np.count_nonzero(named(trace, ("aten::select", "aten::slice").__contains__, operators)))
    return rows > len(loads) and (spans - graph.spans(operators)).total < _ROW_NS * rows
