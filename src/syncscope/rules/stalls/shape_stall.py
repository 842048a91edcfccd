from collections.abc import Iterator

from syncscope.diagnosis.context import Context
from syncscope.diagnosis.rule import Advice, Diagnosis, SlowedSteps, TraceRule
from syncscope.diagnosis.shape_stalls import explains_slow_steps, find_stalls
from syncscope.diagnosis.syncs.symptoms import symptoms_among, syncs_of
from syncscope.findings.units import counted, ms
from syncscope.fixes.manual import graphs
from syncscope.fixes.switches import autotuning, cudnn_attention
from syncscope.graph.arrays import NONE, distinct
from syncscope.graph.loop.phases import launched_in
from syncscope.graph.waiting.syncs import SyncKind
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
_OF_TRIALS = Factors(0.1, 0.4, 0.03)  # Of the kernels that the autotuner tries, the chosen ones stay.


class ShapeStall(TraceRule):
    """Some operators prepare for each shape that they meet: cuDNN builds a plan for attention, its autotuner tries
    every convolution algorithm, and `torch.compile` compiles. With fixed shapes that is warm-up. With batches padded to
    their longest row, or images of many sizes, it comes back in most steps, and can take longer than all the rest.

    The stalls end when every shape has been seen, which may take thousands of steps. The rule needs two recorded steps
    with a stall. One is enough if `syncscope run` saw more slow calls of the model in the rest of the run.
    """

    name = "shape-stall"
    title = "An operator stalls on each new shape"
    category = "host-work"
    recipes = tuple(recipe for _, recipe, _ in _KINDS.values())
    bound = "host"
    names_cause = True

    def check(self, context: Context) -> Iterator[Diagnosis]:
        graph, trace = context.graph, context.graph.trace
        for stalls in context.once(find_stalls):
            reason, recipe, action = _KINDS[stalls.kind]
            events, spans, every = stalls.events, graph.spans(stalls.events), graph.spans(stalls.with_warm_up)
            symptoms, fix, tried = symptoms_among(context, every.holds(graph.syncs.start)), recipe(), NONE
            # Only the autotuner waits for its kernels, to time them.
            if stalls.kind == "convolution" and spans.holds(graph.syncs.start[graph.syncs.kind < SyncKind.COPY]).any():
                reason, action = "cudnn.benchmark searches again for each new size of input", "switch it off"
                fix, tried = recipe(lead="Set"), launched_in(graph, spans)
            steps, each_ms = distinct(graph.steps.at(trace.start[events])), spans.total / len(events) / NS_PER_MS
            op = trace.name_of(events[0])
            cause = (
                f"{reason}. In {len(steps)} of {len(graph.steps.warm)} steps, {op} or a similar operator blocks the "
                f"host for {ms(each_ms)} a call, {counted(len(events), 'time')} in all, with the profiler on."
            )
            evidence = {"stall_ms": each_ms, "steps_with_stall": len(steps)}
            caveat = f"{reason}, which stalls some steps: {action}." if explains_slow_steps(context, stalls) else ""
            in_run = tuple(each for each in context.whole_run.stalls if each.is_slow_call) if context.whole_run else ()
            syncs = syncs_of(symptoms)
            yield Diagnosis(
                rule=self,
                advice=Advice(cause, fix, evidence, problem=reason, action=action, caveat=caveat),
                events=events,
                place=context.places.at(int(events[0])),
                lost_ns=spans.total,
                op=op if op.startswith("aten::") else None,
                remedy=Remedy(syncs=syncs, estimate=Estimate.of([(spans, _LEFT)], [(tried, _OF_TRIALS)])),
                syncs=syncs,
                slows=SlowedSteps(reason, steps, in_run),
            )
