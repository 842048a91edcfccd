"""When each collective had this rank's data, and when it was done."""

import numpy as np
from msgspec import Struct

from syncscope.graph import Graph
from syncscope.graph.arrays import NEVER, Timetable, pick
from syncscope.graph.spans import Spans
from syncscope.graph.structure.threads import Duty
from syncscope.graph.structure.work import LAUNCHING
from syncscope.trace import Ints, Kind, Role


class Collectives(Struct, frozen=True):
    """In the order of their issue: NCCL and RCCL kernels, and gloo's spans on its own threads."""

    event: Ints
    work: Ints  # The row of the kernel; -1 for gloo
    issued: Ints
    arrived: Ints
    done: Ints

    def __len__(self) -> int:
        return len(self.event)

    @property
    def running(self) -> Spans:
        return Spans.union(self.arrived, self.done)


def find_collectives(graph: Graph) -> Collectives:
    trace, work, syncs = graph.trace, graph.work, graph.syncs
    rows = np.flatnonzero(trace.role[work.event] == Role.COLLECTIVE)
    spans = trace.with_role(Role.COLLECTIVE)
    spans = spans[trace.kind[spans] <= Kind.OP]
    spans = spans[graph.threads.duty[trace.lane[spans]] == Duty.COLLECTIVE]

    # gloo first waits for the download of its input, and uploads the result at the end.
    lane, start, end = trace.lane[spans], trace.start[spans], trace.end[spans]
    download = Timetable(np.arange(len(syncs)), syncs.thread, syncs.end).last_until(lane, end)
    arrived = np.maximum(start, pick(syncs.end, download))
    calls = trace.with_role(*LAUNCHING)
    upload = Timetable(calls, trace.lane[calls], trace.start[calls]).first_from(lane, arrived)
    done = np.minimum(end, pick(trace.start, upload, NEVER))

    issued = np.concatenate([work.launched[rows], start])
    order = np.argsort(issued, kind="stable")
    return Collectives(
        event=np.concatenate([work.event[rows], spans])[order],
        work=np.concatenate([rows, np.full(len(spans), -1)])[order],
        issued=issued[order],
        arrived=np.concatenate([work.start[rows], arrived])[order],
        done=np.concatenate([work.end[rows], done])[order],
    )
