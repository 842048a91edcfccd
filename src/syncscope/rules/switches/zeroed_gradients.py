from collections.abc import Iterator

import numpy as np

from syncscope.diagnosis.context import Context
from syncscope.diagnosis.nearby_operators import is_named
from syncscope.diagnosis.rule import Advice, Diagnosis, Shown, TraceRule
from syncscope.findings.units import counted, ms
from syncscope.fixes.switches import needless_work
from syncscope.graph.arrays import distinct
from syncscope.graph.loop.phases import launched_in
from syncscope.graph.structure.nesting import named
from syncscope.replay.costs import Remedy
from syncscope.trace import Role


class ZeroedGradients(TraceRule):
    """`zero_grad(set_to_none=False)` writes zeros into every gradient, and the backward pass then adds to each. If the
    gradients are set to None, it only stores the new ones. That saves two kernels for each parameter.
    """

    name = "zeroed-gradients"
    title = "The gradients are filled with zeros"
    category = "launch-bound"
    recipes = (needless_work.GRADIENTS_TO_NONE,)
    shown = Shown.IF_IT_PAYS
    bound = "host"
    action = "set the gradients to None"

    def check(self, context: Context) -> Iterator[Diagnosis]:
        graph, trace, operators = context.graph, context.graph.trace, context.graph.nesting.operators
        labels = context.steady(
            np.flatnonzero(named(trace, lambda name: name.startswith("Optimizer.zero_grad")) & trace.on_host)
        )
        zeroing = operators[graph.spans(labels).holds(trace.start[operators])]
        # A captured graph needs its gradients to stay where they are.
        if not len(launched_in(graph, graph.spans(zeroing))) or len(trace.with_role(Role.GRAPH_LAUNCH)):
            return
        adding = context.steady(operators[named(trace, "aten::add_".__eq__, operators)])
        adding = adding[is_named(graph, graph.nesting.parent[adding], "torch::autograd::AccumulateGrad")]
        # Where gradients accumulate, only the first pass after each zeroing stops adding.
        passes = context.phases.backward_passes.start
        first = distinct(np.searchsorted(passes, trace.end[labels]) % max(len(passes), 1))
        adding = adding[np.isin(np.searchsorted(passes, trace.start[adding], side="right") - 1, first)]
        spans = graph.spans(np.append(zeroing, adding))
        launches, time = context.launches(launched_in(graph, spans)), context.host_ms(spans)
        cause = (
            f"Zeroing the gradients and adding to them takes {counted(launches, 'launch', 'es')} {context.each_step}, "
            f"and {ms(time)} of the host's time."
        )
        yield Diagnosis(
            rule=self,
            advice=Advice(cause, needless_work.GRADIENTS_TO_NONE(), {"launches_per_step": launches, "host_ms": time}),
            events=labels,
            place=context.places.at(int(labels[0])),
            lost_ns=spans.total,
            remedy=Remedy(skipped=spans),
        )
