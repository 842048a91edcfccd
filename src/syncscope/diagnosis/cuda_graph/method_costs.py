"""What each method of capture takes from the host and from the GPU. benchmarks/graphs/accuracy.py scores these."""

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from syncscope.diagnosis.context import Context
from syncscope.diagnosis.cuda_graph import Capture, syncs_of
from syncscope.diagnosis.host_time import split_host_time
from syncscope.findings.cuda_graph import Method
from syncscope.graph.arrays import NEVER, NONE, distinct
from syncscope.graph.attribution.kernel_classes import KERNEL_CLASSES
from syncscope.graph.loop.phases import has_phases, launched_in
from syncscope.graph.spans import Spans
from syncscope.graph.structure.nesting import named
from syncscope.replay.costs import Estimate, Factors
from syncscope.trace import Ints, Kind


class _Costs(Struct, frozen=True):
    share: Factors  # Of the captured host time, what is left. It stands for checks that grow with the model.
    call_ms: Factors  # For each replay: copying the inputs, and the launch
    backward_ms: Factors  # For each pass through autograd's engine
    fused: Factors | None = None  # What is left of the kernels that a compiler fuses


_COSTS: dict[Method, _Costs] = {
    "whole-step": _Costs(Factors(0.01, 0.04, 0), Factors(0.05, 0.15, 0.01), Factors(0, 0, 0)),
    "model-calls": _Costs(Factors(0.02, 0.08, 0), Factors(0.1, 0.25, 0.03), Factors(0.2, 0.5, 0.1)),
    "compile": _Costs(
        Factors(0.04, 0.12, 0.01), Factors(0.15, 0.3, 0.05), Factors(0.5, 1, 0.2), fused=Factors(0.4, 0.9, 0.25)
    ),
}
_FUSABLE = [KERNEL_CLASSES.index(name) for name in ("elementwise", "normalization", "layout")]
# A profiler adds to each kernel's time, and a GPU that no longer rests may lower its clock.
_KERNELS = Factors(1, 1.08, 0.88)
# Between two launches, a longer pause outside PyTorch holds work of the program's own, which a graph does not replace.
_OWN_WORK_NS = 1_000_000
_NOWHERE = Spans(NONE, NONE)


def estimate(context: Context, capture: Capture, method: Method) -> Estimate:
    """The host pays for a call before its first kernel is launched, and nothing for the others."""
    graph, costs = context.graph, _COSTS[method]
    held = _held(context, capture, method)
    captured = held - _not_launching(context, capture)
    rows = launched_in(graph, captured)
    rows = rows[graph.trace.kind[graph.work.event[rows]] != Kind.COPY]
    first = _first_launches(context, capture, method, rows)
    if not len(first):
        return Estimate.of()
    steps, heads = len(graph.steps.steady), graph.spans(first)
    passes = int(context.phases.backward_passes.holds(heads.start).sum())
    calls = len(first) * (max(capture.compiled_regions, 1) if method == "compile" else 1)
    time, now = context.host_ms(captured), max(context.host_ms(heads), 1e-6)
    paid = Factors(
        *(
            (share * time + (calls * call + passes * backward) / steps) / now
            for share, call, backward in zip(costs.share, costs.call_ms, costs.backward_ms, strict=True)
        )
    )
    fuses = np.isin(context.work_classes[rows], _FUSABLE) & bool(costs.fused and not capture.compiled_regions)
    work = [(rows[~fuses], _KERNELS), (rows[fuses], costs.fused or _KERNELS)]
    found = Estimate.of([(captured - heads, Factors(0, 0, 0)), (heads, paid)], work)
    return Estimate(*(replace(edit, graphed=[rows]) for edit in (found.likely, found.worst, found.best)))


def _held(context: Context, capture: Capture, method: Method) -> Spans:
    graph, extent = context.graph, capture.extent
    if not has_phases(graph):
        return extent.step
    if method == "whole-step":
        return (extent.step | context.phases.spans["optimizer"]) - _updates(context, capture)
    # Autograd still hands over each parameter's gradient by itself.
    handing_over = graph.spans(np.flatnonzero(named(graph.trace, lambda name: name.endswith("AccumulateGrad"))))
    return extent.model - handing_over - (extent.recurrent if method == "compile" else _NOWHERE)


def _updates(context: Context, capture: Capture) -> Spans:
    """The optimizer's step, a scaler's work, a sync, and all that follows those stay eager. Clipping is captured."""
    graph, trace, phases = context.graph, context.graph.trace, context.phases
    scaling = np.flatnonzero(named(trace, lambda name: name.startswith("aten::_amp_")))
    start = trace.start[np.concatenate([phases.optimizer_steps, scaling, phases.parameter_loops])]
    waits = graph.syncs.start[syncs_of(capture.blockers)]
    start = np.append(start, waits[~capture.extent.step.holds(waits)])
    passes = capture.extent.calls | phases.spans["forward"]
    resumes = np.append(np.sort(np.append(passes.start, phases.backward_passes.start)), NEVER)
    return Spans.union(start, resumes[np.searchsorted(resumes, start)])


def _not_launching(context: Context, capture: Capture) -> Spans:
    """Loading, the syncs with their operators, and the program's own work."""
    graph, trace, host = context.graph, context.graph.trace, context.once(split_host_time)
    operators = graph.nesting.outer_op[graph.syncs.call[syncs_of(capture.blockers)]]
    start, end = trace.end[host.launches[:-1]], trace.start[host.launches[1:]]
    is_long = end - start > _OWN_WORK_NS
    pauses = Spans.union(start[is_long], end[is_long]) - host.issuing - context.phases.spans["backward"]
    slow = host.launches[trace.end[host.launches] - trace.start[host.launches] > _OWN_WORK_NS]
    waiting = graph.spans(np.append(operators[operators >= 0], slow)) | host.stalling
    return graph.loading | context.phases.spans["data"] | waiting | pauses


def _first_launches(context: Context, capture: Capture, method: Method, rows: Ints) -> Ints:
    """The first launch of each graph."""
    graph, extent = context.graph, capture.extent
    calls = distinct(graph.work.call[rows])
    starts = [extent.step.start, graph.loading.end]
    if method != "whole-step":
        between_calls = syncs_of([each for each in capture.blockers if each.way.move == "stays"])
        starts = [extent.calls.start, context.phases.backward_passes.start, graph.syncs.end[between_calls]]
    if method == "compile":
        starts.append(extent.recurrent.end)
    following = np.searchsorted(graph.trace.start[calls], np.concatenate(starts))
    return calls[distinct(following[following < len(calls)])]
