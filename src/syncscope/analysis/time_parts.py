"""Where the time goes: by phase, module, function and class of kernel."""

import numpy as np

from syncscope.analysis.memory import peak_in
from syncscope.analysis.prediction import to_ms
from syncscope.diagnosis.context import Context
from syncscope.findings.breakdown import KernelClass, Part
from syncscope.graph.arrays import changes, groups, pick
from syncscope.graph.attribution.kernel_classes import KERNEL_CLASSES
from syncscope.graph.attribution.modules_and_functions import (
    busiest_functions,
    module_calls,
    module_class,
    with_backward,
)
from syncscope.graph.loop.phases import has_phases, launched_in
from syncscope.graph.spans import Spans
from syncscope.trace import Ints, Role

_ROWS = 15


def phases(context: Context) -> list[Part]:
    if not has_phases(context.graph):
        return []
    parts = [_part(context, name, spans) for name, spans in context.phases.spans.items()]
    return [part for part in parts if part.host_ms or part.launches]


def modules(context: Context) -> list[Part]:
    """A class counts with the modules inside it, and with their backward passes."""
    graph = context.graph
    forward = {name: graph.spans(calls) & graph.steady for name, calls in module_calls(graph).items()}
    longest = sorted(forward, key=lambda name: (-forward[name].total, name))[: 2 * _ROWS]
    return _largest([_part(context, name, with_backward(graph, forward[name])) for name in longest])


def functions(context: Context) -> list[Part]:
    if not context.graph.trace.frames:
        return []
    return _largest([_part(context, *each) for each in busiest_functions(context.graph, 2 * _ROWS).items()])


def _largest(parts: list[Part]) -> list[Part]:
    return sorted(parts, key=lambda part: (-max(part.host_ms, part.gpu_ms), part.name))[:_ROWS]


def _part(context: Context, name: str, spans: Spans) -> Part:
    graph, spans = context.graph, spans & context.graph.steady
    launched, gpu_ns, launches = context.once(_launched_so_far)
    first, after = np.searchsorted(launched, spans.start), np.searchsorted(launched, spans.end)
    steps = len(graph.steps.steady)
    return Part(
        name=name,
        host_ms=round(context.host_ms(spans), 6),
        gpu_ms=to_ms((gpu_ns[after] - gpu_ns[first]).sum() / steps),
        launches=round(int((launches[after] - launches[first]).sum()) / steps, 2),
        peak_memory_bytes=peak_in(graph, spans),
    )


def _launched_so_far(context: Context) -> tuple[Ints, Ints, Ints]:
    """The times of the steps' launches, and the GPU time and the number of calls before each."""
    work, rows = context.graph.work, launched_in(context.graph, context.graph.steady)
    rows = rows[np.argsort(work.call[rows], kind="stable")]
    gpu_ns, calls = (
        np.append(0, np.cumsum(each)) for each in ((work.end - work.start)[rows], changes(work.call[rows]))
    )
    return work.launched[rows], gpu_ns, calls


def kernel_classes(context: Context) -> list[KernelClass]:
    graph, trace, work = context.graph, context.graph.trace, context.graph.work
    rows = np.flatnonzero(graph.steady.holds(work.launched))
    time, calls = (work.end - work.start)[rows], work.call[rows]
    operator = pick(trace.name, pick(graph.nesting.outer_op, calls))
    module = np.full(len(rows), -1)
    if len(trace.with_role(Role.MODULE)):
        origin = graph.forward_of(graph.backward_node(calls))
        module = pick(
            trace.name, graph.nesting.nearest_to(np.where(origin >= 0, origin, calls), trace.role == Role.MODULE)
        )

    def chief(names: Ints, members: Ints, of_modules: bool = False) -> str | None:
        totals: dict[str, int] = {}
        for name, own in groups(names[members]):
            if name >= 0:
                label = module_class(trace.names[name]) if of_modules else trace.names[name]
                totals[label] = totals.get(label, 0) + int(time[members[own]].sum())
        return max(sorted(totals), key=totals.__getitem__, default=None)

    found = [
        KernelClass(
            name=KERNEL_CLASSES[number],
            gpu_ms=to_ms(time[members].sum() / len(graph.steps.steady)),
            launches=round(len(members) / len(graph.steps.steady), 2),
            operator=chief(operator, members),
            module=chief(module, members, of_modules=True),
        )
        for number, members in groups(context.work_classes[rows])
    ]
    return sorted(found, key=lambda each: (-each.gpu_ms, each.name))
