from collections.abc import Iterator

import numpy as np

from syncscope.diagnosis.context import Context
from syncscope.diagnosis.rule import Advice, Diagnosis, TraceRule
from syncscope.findings.units import ms
from syncscope.fixes.manual import host, no_remedy
from syncscope.graph.arrays import median
from syncscope.replay.costs import Remedy
from syncscope.trace import NS_PER_MS, Ints


class LaunchQueueFull(TraceRule):
    """The host can run ahead of the GPU by about 1,024 launches. After that each launch blocks, even with no sync in
    the program. When the host then does other work, the GPU has only those launches to run.

    The GPU goes idle if the host's other work takes longer than the queued kernels. With long kernels, a full queue
    costs nothing. With many short kernels, as in DenseNet, the GPU runs out of work. Its `cat` and pooling operators
    look slow only because they are a large share of the launches.

    Split the host's work into pieces between the GPU's, or make fewer launches with CUDA graphs, or deepen the queue
    with `CUDA_SCALE_LAUNCH_QUEUES=4x`.
    """

    name = "launch-queue-full"
    title = "The launch queue is full"
    category = "launch-queue"
    recipes = (host.INTERLEAVE,)
    bound = "launch-queue"
    problem = "The launch queue fills up, and then runs empty while the host does other work"
    action = "interleave the host's work with the GPU's"

    def check(self, context: Context) -> Iterator[Diagnosis]:
        graph = context.graph
        trace, work, queue = graph.trace, graph.work, graph.queue
        stalled = np.flatnonzero(queue.stalled)
        steady = stalled[graph.steady.holds(work.launched[stalled])]
        if not len(steady):
            return
        launched = np.sort(work.launched[graph.steady.holds(work.launched)])
        launches = len(launched) / len(graph.steps.steady)

        # The host's longest absence, and what the GPU had left to do when it began.
        left_at = np.append(launched, graph.steady.end[-1])
        absence = np.diff(left_at) - graph.blocked.within(left_at[:-1], left_at[1:])
        leaves = left_at[absence.argmax()]
        away = int(absence.max()) / NS_PER_MS
        backlog = np.maximum.accumulate(work.end[np.argsort(work.launched, kind="stable")])
        queued_until = backlog[np.searchsorted(np.sort(work.launched), work.launched[steady], side="right") - 1]
        holds = median(queued_until - trace.end[work.call[steady]]) / NS_PER_MS
        if away > holds / 2:
            holds = int(work.end[work.launched <= leaves].max() - leaves) / NS_PER_MS

        syncs = graph.syncs.counted & graph.steady.holds(graph.syncs.start)
        cause = (
            f"{'No sync causes this wait' if syncs.any() else 'Nothing syncs'}: the host makes {launches:,.0f} "
            f"launches {context.each_step} and the queue takes about {queue.depth:,}, so launches have to wait. The "
            f"queue holds {ms(max(holds, 0))} of GPU work, and the host does other work for up to {ms(away)} with the "
            "profiler on"
        )
        if away > holds:
            cause += ", so the GPU runs out of work. The cause is the number of launches, not one operator."
            fix = host.INTERLEAVE()
        elif _starves_other_streams(context, stalled):
            cause += ". That stream always has work, but the waiting host cannot launch on the other streams."
            fix = host.INTERLEAVE(how="launch on the streams in turn, so that each has work queued")
        else:
            cause += ", so the GPU never runs out of work."
            fix = no_remedy.NOTHING(why=f", while the host's other work stays under {ms(holds)} at a time")
        evidence = {
            "launches_per_step": launches,
            "queue_depth": queue.depth,
            "queue_holds_ms": holds,
            "host_away_ms": away,
        }
        calls = np.sort(work.call[stalled])
        advice, lost_ns = Advice(cause, fix, evidence), graph.spans(calls).total
        yield Diagnosis(rule=self, advice=advice, events=calls, lost_ns=lost_ns, remedy=Remedy(deep_queue=True))


def _starves_other_streams(context: Context, stalled: Ints) -> bool:
    """Whether much of the work is on other streams, which wait for their launches and not for the full one."""
    graph, work = context.graph, context.graph.work
    others = np.flatnonzero(~np.isin(work.stream, work.stream[stalled]) & (work.call >= 0))
    prompt = others[work.start[others] - graph.trace.end[work.call[others]] < NS_PER_MS]
    return bool((work.end - work.start)[prompt].sum() > 0.05 * work.busy.total)
