from collections.abc import Iterator

import numpy as np

from syncscope.diagnosis.context import Context
from syncscope.diagnosis.optimizer import GPU_OF_LOOP
from syncscope.diagnosis.rule import Advice, Diagnosis, Shown, TraceRule
from syncscope.findings.units import ms
from syncscope.fixes.launches import foreach_average
from syncscope.graph.loop.phases import launched_in
from syncscope.graph.spans import Spans
from syncscope.replay.costs import Estimate, Factors, Remedy

_BETWEEN_TURNS_NS = 400_000
_HOST_LEFT = Factors(0.05, 0.25, 0)


class LoopedAverage(TraceRule):
    """A weight average, a target network's update or a custom weight decay often loops over the parameters in Python.
    Each iteration launches a kernel or two, which take far less time than their launches.

    PyTorch has a `_foreach_` version of each such operator, which takes lists.
    """

    name = "looped-average"
    title = "A loop updates one parameter at a time"
    category = "launch-bound"
    recipes = (foreach_average.FOREACH_AVERAGE,)
    shown = Shown.IF_IT_PAYS
    bound = "host"
    action = "update all parameters in one call"

    def check(self, context: Context) -> Iterator[Diagnosis]:
        graph, trace, operators = context.graph, context.graph.trace, context.phases.parameter_loops
        start, end = trace.start[operators], trace.end[operators]
        close = start[1:] - end[:-1] < _BETWEEN_TURNS_NS
        spans = Spans.union(start[:-1][close], end[1:][close])
        rows = launched_in(graph, spans)
        if not len(rows):
            return
        launches, time = context.launches(rows), context.host_ms(spans)
        op = trace.names[int(np.bincount(trace.name[operators]).argmax())]
        cause = (
            f"Outside the optimizer, {op} and similar operators make {launches:,.0f} launches {context.each_step}, "
            f"which take the host {ms(time)}. This is typical of a weight average."
        )
        yield Diagnosis(
            rule=self,
            advice=Advice(cause, foreach_average.FOREACH_AVERAGE(), {"launches_per_step": launches, "host_ms": time}),
            events=operators,
            place=context.places.at(int(operators[0])),
            lost_ns=spans.total,
            op=op,
            remedy=Remedy(estimate=Estimate.of([(spans, _HOST_LEFT)], [(rows, GPU_OF_LOOP)])),
        )
