from collections.abc import Iterator

import numpy as np

from syncscope.diagnosis.context import Context
from syncscope.diagnosis.cuda_graph import plan_capture
from syncscope.diagnosis.host_time import split_host_time
from syncscope.diagnosis.rule import Advice, Diagnosis, Shown, TraceRule
from syncscope.findings.units import counted, ms
from syncscope.fixes.manual import graphs
from syncscope.graph.arrays import distinct
from syncscope.graph.loop.phases import has_phases, launched_in
from syncscope.replay.costs import Estimate, Factors, Remedy
from syncscope.trace import Role

_HOW = {
    "forward": "Move the loss, the sampling and other small operators into the captured function.",
    "backward": (
        "Capture the parts of the model that still run eagerly, and the loss, so that their backward pass is captured "
        "too."
    ),
    "optimizer": "Capture the clipping and the optimizer's step too, with capturable=True, or take larger steps.",
    "metrics": "Update the metrics less often, or inside the captured function.",
}
# How much of the rest can be captured, the trace does not show.
_LEFT = Factors(0.6, 0.95, 0.2)


class OutsideGraphs(TraceRule):
    """With the model in a CUDA graph, the rest of the step becomes the bottleneck: the loss, metrics, sampling,
    clipping, the optimizer, and the parts that `torch.compile` could not capture. Each is launched one kernel at a
    time, as before.
    """

    name = "outside-graphs"
    title = "Launches outside the CUDA graphs are the bottleneck"
    category = "launch-bound"
    recipes = (graphs.CAPTURE_THE_REST,)
    shown = Shown.IF_HOST_LIMITS
    bound = "host"
    action = "capture what is left outside the CUDA graphs"
    comes_last = True

    def check(self, context: Context) -> Iterator[Diagnosis]:
        graph, trace, work = context.graph, context.graph.trace, context.graph.work
        if not len(context.steady(trace.with_role(Role.GRAPH_LAUNCH))) or not has_phases(graph):
            return
        host, capture = context.once(split_host_time), context.once(plan_capture)
        if not host.launch_bound:
            return
        every = launched_in(graph, graph.steady)
        graphed = np.isin(work.call[every], capture.graph_launches)
        eager = host.issuing - graph.spans(capture.graph_launches)
        parts = {name: eager & context.phases.spans[name] for name in _HOW}
        times = {name: context.host_ms(spans) for name, spans in parts.items()}
        largest = sorted(
            (name for name in parts if times[name] > 0.1 * sum(times.values())), key=lambda name: -times[name]
        )
        if not largest:
            return
        steps, outside = len(graph.steps.steady), every[~graphed]
        listed = ", ".join(f"{name} {ms(times[name])}" for name in largest)
        breaks = f" torch.compile split the model into {capture.compiled_regions} parts." * (
            capture.compiled_regions > 1
        )
        cause = (
            f"Graphs already hold {graphed.sum() / steps:,.0f} kernels {context.each_step}, in "
            f"{counted(len(capture.graph_launches) / steps, 'launch', 'es')}. Another {len(outside) / steps:,.0f} "
            f"remain outside, and their launches take the host: {listed}.{breaks}"
        )
        evidence = {"kernels_in_graphs": graphed.sum() / steps, "launches_outside": len(outside) / steps}
        yield Diagnosis(
            rule=self,
            advice=Advice(cause, graphs.CAPTURE_THE_REST(how=_HOW[largest[0]]), evidence),
            events=distinct(work.call[outside]),
            lost_ns=host.idle_issuing.total,
            remedy=Remedy(estimate=Estimate.of([(parts[name], _LEFT) for name in largest])),
        )
