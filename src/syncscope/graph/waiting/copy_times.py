"""Splits the host's time in a copy into waiting for earlier work, staging, and the copy itself."""

import numpy as np
from msgspec import Struct

from syncscope.graph import Graph
from syncscope.graph.arrays import NEVER, look_up, pick
from syncscope.trace import Ints, Mask


class CopyTimes(Struct, frozen=True):
    blocking: Mask
    host: Ints
    waiting: Ints
    staging: Ints  # With the call's own cost
    copying: Ints
    nbytes: Ints


def copy_times(graph: Graph, copies: Ints) -> CopyTimes:
    """`copies` are rows of the work."""
    trace, work, syncs = graph.trace, graph.work, graph.syncs
    sync, call = look_up(syncs.own_work, np.arange(len(syncs)), copies), work.call[copies]
    start = pick(trace.start, call, 0)
    end = np.where(sync >= 0, pick(syncs.end, sync), pick(trace.end, call, 0))
    earlier_end = pick(work.end, work.previous[copies], -NEVER)
    waiting = np.clip(earlier_end - start, 0, end - start) * (sync >= 0)
    during_copy = np.minimum(end, work.end[copies]) - np.maximum(start + waiting, work.start[copies])
    staging = end - start - waiting - np.maximum(during_copy, 0)
    nbytes = np.maximum(trace.nbytes[work.event[copies]], 0)
    return CopyTimes(sync >= 0, end - start, waiting, staging, work.end[copies] - work.start[copies], nbytes)
