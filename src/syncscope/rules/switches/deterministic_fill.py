from collections.abc import Iterator

import numpy as np

from syncscope.diagnosis.context import Context
from syncscope.diagnosis.kernel_time import kernel_ms
from syncscope.diagnosis.nearby_operators import is_named
from syncscope.diagnosis.rule import Advice, Diagnosis, Shown, TraceRule
from syncscope.findings.units import counted, ms
from syncscope.fixes.switches import needless_work
from syncscope.graph.loop.phases import launched_in
from syncscope.graph.structure.nesting import named
from syncscope.replay.costs import Remedy


class DeterministicFill(TraceRule):
    """`torch.use_deterministic_algorithms(True)` also fills every new tensor with NaN, in case something reads it
    before it is written. That is one more kernel for most operators. Lightning's `deterministic=True` sets it too.

    The filling can be switched off alone, and the results stay the same from run to run.
    """

    name = "deterministic-fill"
    title = "Deterministic mode fills every new tensor"
    category = "launch-bound"
    recipes = (needless_work.STOP_FILLING,)
    shown = Shown.IF_IT_PAYS
    bound = "host"
    problem = title
    action = "switch the filling off"
    names_cause = True

    def check(self, context: Context) -> Iterator[Diagnosis]:
        graph, trace = context.graph, context.graph.trace
        fills = np.flatnonzero(named(trace, "aten::fill_".__eq__))
        fills = fills[
            is_named(
                graph,
                graph.nesting.parent[fills],
                "aten::empty",
                "aten::empty_strided",
                "aten::empty_like",
                "aten::resize_",
            )
        ]
        spans = graph.spans(fills)
        if not len(rows := launched_in(graph, spans & graph.steady)):
            return
        launches, time = context.launches(rows), context.host_ms(spans)
        cause = (
            f"Filling new tensors takes {counted(launches, 'launch', 'es')} {context.each_step}: {ms(time)} of the "
            f"host's time, and {ms(kernel_ms(context, rows))} of the GPU's."
        )
        advice = Advice(cause, needless_work.STOP_FILLING(), {"launches_per_step": launches, "host_ms": time})
        yield Diagnosis(rule=self, advice=advice, events=fills, lost_ns=spans.total, remedy=Remedy(skipped=spans))
