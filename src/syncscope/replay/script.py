"""Some steps of a trace, laid out for replay."""

from collections.abc import Hashable
from functools import cached_property
from typing import Any

import numpy as np
from msgspec import Struct, field

from syncscope.graph import Graph
from syncscope.graph.arrays import NEVER, median, pick
from syncscope.graph.parallel.collectives import Collectives
from syncscope.graph.structure.host_rows import HostRows, Row, host_rows
from syncscope.graph.structure.threads import Duty
from syncscope.graph.waiting.syncs import SyncKind
from syncscope.replay.device import DeviceRows, device_rows
from syncscope.replay.overhead import Overhead, estimate_overhead
from syncscope.trace import Ints, Mask

# What a sync costs when the GPU is already done, and how soon it returns after the GPU is.
_BARE_SYNC_NS = 2_000
_RETURN_NS = 5_000
# A sync that outlasts all known work by more than this waited for something that the trace does not show.
_UNEXPLAINED_NS = 1_000_000


class Script(Struct, frozen=True, dict=True):
    graph: Graph
    collectives: Collectives
    steps: range
    host: HostRows
    device: DeviceRows
    overhead: Overhead
    # One value for each host row:
    call_ns: Ints  # The row's own time, without waiting
    awaited: Ints  # A row of the graph's work
    return_ns: Ints  # From the end of that work, or of the lock's holder, to the end of the row
    unexplained_ns: Ints
    loader_ns: float  # The least time in which the loader's workers deliver these steps' batches; 0 if not known
    foldings: dict[Hashable, Any] = field(default_factory=dict)  # The wiring's cache

    @cached_property
    def does_the_step(self) -> Mask:
        """The rows of the threads that launch the step's work."""
        threads, thread = self.graph.threads, self.host.thread
        rows: Mask = threads.in_foreground(thread) | (threads.duty[thread] == Duty.PEER)
        return rows

    @property
    def loops(self) -> bool:
        return self.graph.steps.source != "none"

    @property
    def origin_ns(self) -> int:
        return int(self.graph.steps.bounds[self.steps.start])


def write_script(graph: Graph, collectives: Collectives, steps: range) -> Script:
    host = host_rows(graph, collectives, steps)
    duration = host.finish - host.begin
    is_return = host.kind == Row.RETURN
    awaited = np.where(is_return, pick(graph.syncs.awaited, host.sync), -1)
    awaited_end = pick(graph.work.end, awaited, -NEVER)
    waited = awaited_end > host.begin

    stalled = np.isin(host.event, graph.work.call[graph.queue.stalled]) & (host.kind == Row.CALL)
    call_ns = np.where(stalled | (host.holder >= 0), np.minimum(duration, graph.queue.typical_launch_ns), duration)
    call_ns = np.where(waited, np.minimum(duration, _BARE_SYNC_NS), call_ns)
    return_ns = np.where(waited, host.finish - awaited_end, np.minimum(host.finish - awaited_end, _RETURN_NS))
    return_ns = np.where(host.holder >= 0, host.finish - host.finish[host.holder], return_ns)

    # Freeing and sleeping between polls take time of their own, which goes with the sync. XLA wakes its reader late.
    kind = pick(graph.syncs.kind, host.sync)
    only_waits = is_return & ((kind <= SyncKind.PAGEABLE) | (kind >= SyncKind.ARRAY_READ))
    beyond = host.finish - np.maximum(awaited_end, host.begin)
    unexplained = np.where(
        only_waits & (beyond > _UNEXPLAINED_NS * np.where(kind >= SyncKind.ARRAY_READ, 3, 1)), beyond, 0
    )
    device, overhead = device_rows(graph, host, steps), estimate_overhead(graph, host, call_ns)
    return Script(
        graph,
        collectives,
        steps,
        host,
        device,
        overhead,
        call_ns,
        awaited,
        return_ns,
        unexplained,
        _loader_ns(graph, steps),
    )


def _loader_ns(graph: Graph, steps: range) -> float:
    if graph.loader is None:
        return 0
    counts = graph.steps.count(graph.trace.start[graph.loader.fetches])[steps.start : steps.stop]
    return graph.loader.batch_ns * -median(-counts) * len(steps)
