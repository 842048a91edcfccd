"""Launches that another thread's pageable copy held up: the driver keeps a lock while it stages the copy.

loader  cudaMemcpyAsync ………………………………………│
main        cudaLaunchKernel ………………………………│ │
"""

import numpy as np
from msgspec import Struct

from syncscope.graph.arrays import NEVER, pick
from syncscope.graph.structure.work import LAUNCHING
from syncscope.graph.waiting.launch_queue import LaunchQueue
from syncscope.graph.waiting.syncs import SyncKind, Syncs
from syncscope.trace import Ints, Trace

_RELEASE_NS = 500_000


class HeldCalls(Struct, frozen=True):
    call: Ints
    sync: Ints  # The row of the copy that held it up


def find_held_calls(trace: Trace, syncs: Syncs, queue: LaunchQueue) -> HeldCalls:
    calls = trace.with_role(*LAUNCHING)
    calls = calls[trace.end[calls] - trace.start[calls] > 10 * queue.typical_launch_ns + 100_000]
    copies = np.flatnonzero((syncs.kind == SyncKind.COPY) | (syncs.kind == SyncKind.PAGEABLE))
    copies = copies[np.argsort(trace.end[syncs.call[copies]], kind="stable")]
    released = trace.end[syncs.call[copies]]
    position = np.searchsorted(released, trace.end[calls], side="right") - 1
    sync, released = pick(copies, position), pick(released, position, -NEVER)
    overlap = released - np.maximum(pick(syncs.start, sync, NEVER), trace.start[calls])
    held = (trace.end[calls] - released < _RELEASE_NS) & (2 * overlap > trace.end[calls] - trace.start[calls])
    held &= (pick(syncs.thread, sync) != trace.lane[calls]) & ~np.isin(calls, syncs.call, kind="table")
    return HeldCalls(calls[held], sync[held])
