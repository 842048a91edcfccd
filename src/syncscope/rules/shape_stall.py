from collections.abc import Iterator

from syncscope.diagnosis.context import Context
from syncscope.diagnosis.rule import Advice, Diagnosis, TraceRule
from syncscope.diagnosis.stalls import explains_slow_steps, find_stalls
from syncscope.findings.units import counted, ms
from syncscope.fixes import autotuning, cudnn_attention
from syncscope.fixes.manual import graphs
from syncscope.graph.arrays import distinct
from syncscope.replay.costs import Estimate, Factors, Remedy
from syncscope.trace import NS_PER_MS

_KINDS = {
    "attention": (
        "cuDNN makes a plan for each new shape of attention",
        cudnn_attention.CUDNN_ATTENTION_OFF,
        "switch cuDNN attention off",
    ),
    "convolution": (
        "cuDNN picks an algorithm for each new size of input",
        autotuning.AUTOTUNING_OFF,
        "keep to a few input sizes",
    ),
    "compilation": ("The program is compiled again and again", graphs.COMPILE_ONCE, "stop the recompiles"),
}
# Shapes that came before cost nothing, so a long run has fewer stalls than its first steps.
_LEFT = Factors(0.01, 0.3, 0)


class ShapeStall(TraceRule):
    """Some operators prepare for each shape that they meet: cuDNN builds a plan for attention, its autotuner tries
    every convolution algorithm, and `torch.compile` compiles. With fixed shapes that is warm-up. With batches padded to
    their longest row, or images of many sizes, it comes back in most steps, and can take longer than all the rest.

    The stalls thin out once every shape has been seen, which may take thousands of steps. It takes two recorded steps
    with a stall, or one if `syncscope run` saw more slow calls of the model in the rest of the run.
    """

    name = "shape-stall"
    title = "An operator stalls on each new shape"
    category = "host-work"
    recipes = tuple(recipe for _, recipe, _ in _KINDS.values())
    bound = "host"

    def check(self, context: Context) -> Iterator[Diagnosis]:
        graph, trace = context.graph, context.graph.trace
        for stalls in context.once(find_stalls):
            reason, recipe, action = _KINDS[stalls.kind]
            events, spans = stalls.events, graph.spans(stalls.events)
            steps, each_ms = len(distinct(graph.steps.at(trace.start[events]))), spans.total / len(events) / NS_PER_MS
            op = trace.name_of(events[0])
            cause = (
                f"{reason}. In {steps} of {len(graph.steps.warm)} steps, {op} or its like holds the host for "
                f"{ms(each_ms)} a call, {counted(len(events), 'time')} in all."
            )
            evidence = {"stall_ms": each_ms, "steps_with_stall": steps}
            caveat = f"{reason}, which stalls some steps: {action}." if explains_slow_steps(context, stalls) else ""
            yield Diagnosis(
                rule=self,
                advice=Advice(cause, recipe(), evidence, action=action, caveat=caveat),
                events=events,
                place=context.places.at(int(events[0])),
                lost_ns=spans.total,
                op=op if op.startswith("aten::") else None,
                remedy=Remedy(estimate=Estimate.of([(spans, _LEFT)])),
            )
