"""What an explicit wait protects. Advice to remove one is safe only if that is nothing."""

from enum import Enum, auto

import numpy as np

from syncscope.graph import Graph
from syncscope.graph.arrays import NEVER, distinct, pick
from syncscope.graph.waiting.syncs import SyncKind
from syncscope.trace import HostMemory, Ints, Role


class Guarded(Enum):
    DOWNLOAD = auto()  # The host may read its destination next
    OTHER_STREAM = auto()
    UPLOAD = auto()  # The host may refill its source next
    NOTHING = auto()


def guarded_by(graph: Graph, syncs: Ints) -> Guarded:
    """The gravest over all the syncs, from the work that was launched since the explicit wait before each.

    A read in between would also finish a copy, but only by accident, and the report advises removing it too.
    """
    trace, work, every = graph.trace, graph.work, graph.syncs
    explicit = np.flatnonzero(np.isin(every.kind, (SyncKind.STREAM, SyncKind.DEVICE, SyncKind.EVENT, SyncKind.POLL)))
    explicit = explicit[every.thread[explicit] == every.thread[syncs[0]]]
    # The first such wait that returns after a piece of work has ended is the one that guards it.
    position = np.searchsorted(every.end[explicit], np.maximum(work.end - 10_000, work.launched))
    guard = pick(explicit, np.where(position < len(explicit), position, -1))
    rows = np.flatnonzero(np.isin(guard, syncs) & (work.launched < pick(every.start, guard, -NEVER)))
    in_flight = work.event[rows[~np.isin(rows, every.own_work)]]
    if (trace.role[in_flight] == Role.TO_HOST).any():
        return Guarded.DOWNLOAD
    following = work.by_thread.first_from(every.thread[syncs], every.end[syncs])
    if len(distinct(work.stream[np.append(rows, following[following >= 0])])) > 1:
        return Guarded.OTHER_STREAM
    uploads = (trace.role[in_flight] == Role.TO_DEVICE) & (trace.host_memory[in_flight] != HostMemory.PAGEABLE)
    return Guarded.UPLOAD if uploads.any() else Guarded.NOTHING
