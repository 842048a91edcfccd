from collections.abc import Iterator

from syncscope.diagnosis.context import Context
from syncscope.diagnosis.rule import Advice, Diagnosis, TraceRule
from syncscope.findings.units import counted, ms
from syncscope.fixes.manual import slow_launch
from syncscope.graph.arrays import median
from syncscope.replay.costs import Remedy
from syncscope.trace import NS_PER_MS


class SlowLaunch(TraceRule):
    """A launch takes some microseconds. This one takes milliseconds in every step, although the queue is not full.
    Fewer launches elsewhere, as with a CUDA graph, do not make it faster.

    The speedup assumes that this launch becomes as fast as the others, so it is an upper limit.
    """

    name = "slow-launch"
    title = "One launch is slow in each step"
    category = "host-work"
    recipes = (slow_launch.LOOK_INTO_LAUNCH,)
    bound = "host"
    action = "find out why"
    is_ceiling = True
    names_cause = True

    def check(self, context: Context) -> Iterator[Diagnosis]:
        graph, trace, work = context.graph, context.graph.trace, context.graph.work
        calls = graph.in_foreground(graph.slow_launches)
        if not len(context.steady(calls)):
            return
        times = trace.end[calls] - trace.start[calls]
        longest, each_ms = int(calls[times.argmax()]), median(times) / NS_PER_MS
        operator = int(graph.nesting.outer_op[longest])
        op = trace.name_of(operator) if operator >= 0 else None
        kernel = trace.name_of(work.event[work.call == longest][0])[:80]
        cause = (
            f"{trace.name_of(longest)} takes {ms(each_ms)} to launch {kernel}, {counted(len(calls), 'time')} in "
            f"{counted(len(graph.steps), 'step')}. Other launches take {ms(graph.queue.typical_launch_ns / NS_PER_MS)}"
            ", with the profiler on."
        )
        problem = f"One launch{f', in {op},' if op else ''} blocks the host for {ms(each_ms)}"
        yield Diagnosis(
            rule=self,
            advice=Advice(cause, slow_launch.LOOK_INTO_LAUNCH(), {"launch_ms": each_ms}, problem=problem),
            events=calls,
            place=context.places.at(longest),
            lost_ns=int(times.sum()),
            op=op,
            remedy=Remedy(calls=calls),
        )
