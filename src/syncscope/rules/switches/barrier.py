import re
from collections.abc import Iterator

import numpy as np

from syncscope.diagnosis.context import Context
from syncscope.diagnosis.rule import Advice, Diagnosis, TraceRule
from syncscope.diagnosis.syncs.symptoms import cause_of, symptoms_among
from syncscope.findings.report import HOST_SYNC
from syncscope.findings.units import counted
from syncscope.fixes.switches import distributed_switches
from syncscope.graph import Graph
from syncscope.graph.arrays import NEVER, Timetable, pick
from syncscope.graph.attribution.code_locations import Place
from syncscope.graph.structure.nesting import named
from syncscope.replay.costs import Remedy
from syncscope.trace import Mask

_BARRIER = re.compile(r"c10d::(monitored_)?barrier_?$|[nr]ccl:(all_reduce_)?barrier$")
_PASSES_IT_ON = ("barrier", "monitored_barrier", "wait_for_everyone", "wrapper", "wrapped_fn", "wait")
_AT_ONCE_NS = 1_000_000


class Barrier(TraceRule):
    """With NCCL, `dist.barrier()` makes the host wait until the GPU has finished all its queued work, and then for the
    other ranks. So the host cannot run ahead of the GPU, even with one rank.

    Training needs no barrier: the gradients' all-reduce keeps the ranks together. One is needed only where ranks
    share something outside PyTorch, such as a file.
    """

    name = "barrier"
    title = "The loop calls dist.barrier()"
    category = HOST_SYNC
    recipes = (distributed_switches.DROP_BARRIER,)
    bound = "sync"
    problem = "dist.barrier() makes the host wait for the GPU"
    action = "take it out of the loop"
    names_cause = True

    def check(self, context: Context) -> Iterator[Diagnosis]:
        graph = context.graph
        for symptom in symptoms_among(context, _in_barrier(graph)):
            each_step = graph.steps.count(graph.syncs.start[symptom.syncs]).mean()
            if each_step and _is_users(symptom.place):
                cause = (
                    f"The loop has {counted(each_step, 'barrier')} {context.each_step}. The host waits there until all "
                    "queued GPU work is done, and for the other ranks."
                )
                yield cause_of(self, context, [symptom], Advice(cause, distributed_switches.DROP_BARRIER()), Remedy())


def _in_barrier(graph: Graph) -> Mask:
    """Before torch 2.6 the wait comes just after the operator, in the call that waits for its result."""
    trace, syncs = graph.trace, graph.syncs
    barriers = np.flatnonzero(named(trace, _BARRIER.match) & trace.on_host)
    last = Timetable(barriers, trace.lane[barriers], trace.start[barriers]).last_until(syncs.thread, syncs.start)
    ended = pick(trace.end, last, -NEVER)
    launched = pick(graph.work.launched, graph.work.by_thread.last_until(syncs.thread, syncs.start), -NEVER)
    follows = (syncs.start - ended < _AT_ONCE_NS) & (launched <= ended) & (syncs.own_work < 0)
    # Only the first wait after it is its own.
    found: Mask = follows & (np.append(-NEVER, syncs.start[:-1]) < pick(trace.start, last, NEVER))
    return found | (syncs.start < ended)


def _is_users(place: Place) -> bool:
    below = place.stack[place.stack.index(place.location) + 1 :] if place.location in place.stack else ()
    return all(frame.function in _PASSES_IT_ON or "syncscope/" in frame.file for frame in below)
