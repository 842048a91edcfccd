"""The GPU's side of some steps, as rows: each piece of work, and how soon it can follow what it depends on."""

import numpy as np
from msgspec import Struct

from syncscope.graph import Graph
from syncscope.graph.arrays import NEVER, NONE, changes, look_up, median, pick, run_heads
from syncscope.graph.structure.host_rows import HostRows
from syncscope.trace import Ints, Mask

# Used only where the trace has no example of its own.
_LAUNCH_LATENCY_NS = 5_000
_KERNEL_GAP_NS = 1_000
# A longer delay has a cause that the trace does not show.
_EXPLAINED_NS = 200_000


class DeviceRows(Struct, frozen=True):
    """Sorted by stream and then by time.

    The dependency that came last keeps its recorded delay. Each other one gets the usual delay, which is what it
    would add if an edit made it the last.
    """

    work: Ints
    stream: Ints
    host_row: Ints
    duration: Ints
    after_launch: Ints
    after_previous: Ints
    wait_source: Ints  # A row of the graph's work, which may lie before these steps
    wait_target: Ints  # One of these rows
    after_wait: Ints
    wait_is_exact: Mask
    wait_wraps: Mask  # The source is in the lap before
    backlog: Ints  # The part of `after_launch` that went to work from before the recording
    usual_latency: int
    unexplained_ns: int

    def __len__(self) -> int:
        return len(self.work)

    def rows_of(self, work: Ints) -> Ints:
        """For rows of the graph's work; -1 for those outside these steps."""
        row = np.minimum(np.searchsorted(self.work, work), len(self) - 1)
        return np.where((pick(self.work, row) == work) & (work >= 0), row, -1)


def device_rows(graph: Graph, host: HostRows, steps: range) -> DeviceRows:
    work, waits = graph.work, graph.stream_waits
    # Work whose launch is missing goes with the launch before it.
    host_row = host.of_calls(work.call[run_heads((work.call >= 0) | changes(work.stream))])
    rows = np.flatnonzero(host_row >= 0)
    host_row, start = host_row[rows], work.start[rows]

    after_launch = start - host.finish[host_row]
    after_previous = start - pick(work.end, work.previous[rows], -NEVER)
    was_queued = start - after_previous > host.finish[host_row]
    usual_latency = median(after_launch[~was_queued], _LAUNCH_LATENCY_NS)
    if (~was_queued).sum() < 10:
        usual_latency = min(usual_latency, _LAUNCH_LATENCY_NS)
    usual_gap = min(median(after_previous[was_queued], _KERNEL_GAP_NS), 10 * _KERNEL_GAP_NS)

    target = look_up(rows, np.arange(len(rows)), waits.target)
    source, exact, target = waits.source[target >= 0], waits.exact[target >= 0], target[target >= 0]
    after_wait = start[target] - work.end[source]

    slack = np.minimum(after_launch - usual_latency, after_previous - usual_gap)
    np.minimum.at(slack, target, after_wait - usual_gap)
    slack = np.maximum(slack, 0)

    idle_slack = slack - work.busy.within(start - slack, start)
    opens_recording = (work.previous[rows] < 0) & (graph.steps.at(work.launched[rows]) == 0)
    backlog = np.where(opens_recording & (idle_slack > _EXPLAINED_NS), slack, 0)
    # What such work waited for is not in the trace, so a guess at it is wrong.
    seen = backlog[target] == 0
    source, target, exact, after_wait = source[seen], target[seen], exact[seen], after_wait[seen]
    joined_source, joined_target, joined_exact = _waits_across_the_join(graph, rows, steps)

    def kept(recorded: Ints, usual: int, slack: Ints) -> Ints:
        return np.where(recorded - usual <= slack, recorded, usual)

    return DeviceRows(
        work=rows,
        stream=work.stream[rows],
        host_row=host_row,
        duration=work.end[rows] - start,
        after_launch=kept(after_launch, usual_latency, slack),
        after_previous=kept(after_previous, usual_gap, slack),
        wait_source=np.append(source, joined_source),
        wait_target=np.append(target, joined_target),
        after_wait=np.append(kept(after_wait, usual_gap, slack[target]), np.full(len(joined_target), usual_gap)),
        wait_is_exact=np.append(exact, joined_exact),
        wait_wraps=np.arange(len(target) + len(joined_target)) >= len(target),
        backlog=backlog,
        usual_latency=usual_latency,
        unexplained_ns=int(idle_slack[(idle_slack > _EXPLAINED_NS) & (backlog == 0)].sum()),
    )


def _waits_across_the_join(graph: Graph, rows: Ints, steps: range) -> tuple[Ints, Ints, Mask]:
    """The first step of a trace shows no wait for the step before it. Those of the second step stand in."""
    work, waits = graph.work, graph.stream_waits
    if steps.start > 0 or len(graph.steps) < 2:
        return NONE, NONE, np.zeros(0, dtype=bool)
    step = graph.steps.at(work.launched)
    crosses = (step[waits.source] == 0) & (step[waits.target] == 1)
    source, target = waits.source[crosses], waits.target[crosses]
    lanes = len(graph.trace.lanes)
    in_first, in_all = (np.bincount(work.stream[each], minlength=lanes) for each in (step == 0, rows))
    twin = target - in_first[work.stream[target]]
    twin = look_up(rows, np.arange(len(rows)), np.where(pick(work.stream, twin) == work.stream[target], twin, -1))
    in_last_step = source + (in_all - in_first)[work.stream[source]]
    kept = (twin >= 0) & np.isin(in_last_step, rows)
    return in_last_step[kept], twin[kept], waits.exact[crosses][kept]
