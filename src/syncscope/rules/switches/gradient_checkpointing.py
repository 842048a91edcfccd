import re
from collections.abc import Iterator

import numpy as np

from syncscope.diagnosis.context import Context
from syncscope.diagnosis.kernel_time import kernel_ms
from syncscope.diagnosis.nearby_operators import operator_beside
from syncscope.diagnosis.rule import Advice, Diagnosis, Shown, TraceRule
from syncscope.findings.units import ms, size
from syncscope.fixes.switches import checkpointing
from syncscope.graph import Graph
from syncscope.graph.arrays import groups, pick
from syncscope.graph.loop.phases import launched_in
from syncscope.graph.spans import Spans
from syncscope.graph.structure.nesting import named
from syncscope.read.pytorch.recorded import facts_in
from syncscope.replay.costs import Estimate, Factors, Remedy
from syncscope.trace import Ints

# A backward pass has products too, but never calls a layer as a module does.
_LAYER = re.compile(r"aten::(linear|conv\dd|(layer|batch|group|rms)_norm|scaled_dot_product_attention|lstm|gru)$")
# Of the GPU's memory: below the first the activations nearly always fit, and above the second seldom.
_ROOMY, _TIGHT = 0.25, 0.6
_GONE = Factors(0, 0.1, 0)
# Checkpointing runs a Python hook for each tensor that the forward pass saves, and for each that the backward reads.
_WITHOUT_HOOKS = Factors(0.85, 1, 0.65)


class GradientCheckpointing(TraceRule):
    """Gradient checkpointing drops the activations of the forward pass, and runs it again during the backward pass. It
    trades time for memory, so turn it off if the GPU has enough free memory.

    The rule reports nothing if the recording shows that memory is nearly full. A plain trace shows memory only with
    `profile_memory=True`.
    """

    name = "gradient-checkpointing"
    title = "Gradient checkpointing repeats the forward pass"
    category = "gpu-work"
    recipes = (checkpointing.CHECKPOINTING_OFF,)
    shown = Shown.IF_IT_PAYS
    bound = "gpu"
    problem = title

    def check(self, context: Context) -> Iterator[Diagnosis]:
        graph = context.graph
        layers, repeated = _repeated_forward(graph)
        rows = launched_in(graph, repeated & graph.steady)
        peak, total = _memory(context) if len(rows) else (None, None)
        used = peak / total if peak and total else None
        if not len(rows) or (used or 0) > _TIGHT:
            return
        evidence = {"host_ms": context.host_ms(repeated), "gpu_ms": kernel_ms(context, rows)}
        cause = (
            f"The backward pass runs the forward pass again, which takes the host {ms(evidence['host_ms'])} and the "
            f"GPU {ms(evidence['gpu_ms'])} {context.each_step}."
        )
        if peak and total:
            cause, check = f"{cause} The job needs {size(peak)} of the GPU's {size(total)}.", ""
        else:
            cause += " The trace does not show how much memory is free."
            card = f"the GPU's {size(total)}" if total else "the GPU's memory"
            check = f"First check that torch.cuda.max_memory_allocated() is well under {card}. "
        has_room = used is not None and used < _ROOMY
        action = "switch it off" if has_room else "switch it off if memory allows"
        hooked = (context.phases.spans["forward"] | context.phases.spans["backward"]) - repeated
        is_reentrant = "CheckpointFunctionBackward" in graph.trace.names
        host = [(repeated, _GONE)] + [(hooked, _WITHOUT_HOOKS)] * (not is_reentrant)
        yield Diagnosis(
            rule=self,
            advice=Advice(cause, checkpointing.CHECKPOINTING_OFF(check=check), evidence, action=action),
            events=layers,
            lost_ns=repeated.total,
            remedy=Remedy(estimate=Estimate.of(host, [(rows, _GONE)])),
            limits="host" if context.baseline and context.baseline.busy_share < 0.8 else None,
            names_cause=has_room,
        )


def _repeated_forward(graph: Graph) -> tuple[Ints, Spans]:
    """The layers that run inside autograd's nodes with gradients on, and the time that they and their like take."""
    trace, operators = graph.trace, graph.nesting.operators
    operators = operators[trace.sequence[operators] >= 0]
    nodes = graph.backward_node(operators)
    operators, nodes = operators[nodes >= 0], nodes[nodes >= 0]
    is_layer = named(trace, _LAYER.match, operators)
    blocks = [operators[rows] for _, rows in groups(nodes) if is_layer[rows].any()] if is_layer.any() else []
    # The Python that leads up to the first operator goes too.
    first, last = (np.array([block[at] for block in blocks], dtype=np.int64) for at in (0, -1))
    begun = np.maximum(trace.start[graph.backward_node(first)], pick(trace.end, operator_beside(graph, first, -1)))
    return operators[is_layer], Spans.union(begun, trace.end[last])


def _memory(context: Context) -> tuple[int | None, int | None]:
    trace = context.graph.trace
    facts = facts_in(trace.recording)
    peak, total = max(trace.peak_memory.values(), default=None), trace.device_bytes
    return (facts.environment.peak_gpu_bytes or peak, facts.environment.gpu_bytes or total) if facts else (peak, total)
