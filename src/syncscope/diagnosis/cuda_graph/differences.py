"""Whether the steps launch the same kernels on the same shapes.

Most traces record no shapes. Then the evidence is the size of each upload, the kernels that the libraries choose, and
the time that those take.
"""

from collections import Counter
from collections.abc import Hashable, Sequence

import numpy as np
from msgspec import Struct

from syncscope.diagnosis.context import Context
from syncscope.diagnosis.cuda_graph.extent import Extent
from syncscope.diagnosis.shape_stalls import find_stalls
from syncscope.findings.cuda_graph import Obstacle, Scope
from syncscope.graph import Graph
from syncscope.graph.arrays import distinct, groups
from syncscope.graph.loop.phases import has_phases, launched_in
from syncscope.trace import Ints, Kind, Role

# An elementwise kernel has another name where its data is aligned differently, so a few may differ.
_OTHER_KERNELS = 0.03
_UNEVEN_TIME = 0.06
_STEPS_FOR_AN_EXCEPTION = 4  # From so many on, one may differ, as an epoch's last batch does.
_MOST_STEPS = 200


class Limit(Struct, frozen=True):
    """Why a graph can hold no more than `scope`."""

    scope: Scope
    obstacle: Obstacle
    evidence: str  # A sentence


def compared_steps(graph: Graph) -> range:
    return graph.steps.steady[:_MOST_STEPS]


def find_difference(context: Context, extent: Extent) -> Limit | None:
    graph, trace, work = context.graph, context.graph.trace, context.graph.work
    if context.once(find_stalls):
        return Limit("none", "varying-shapes", "The steps keep planning or compiling for new shapes.")
    uploads = launched_in(graph, graph.steady)
    uploads = uploads[trace.role[work.event[uploads]] == Role.TO_DEVICE]
    sizes = list(_by_step(graph, work.launched[uploads], trace.nbytes[work.event[uploads]]).values())
    if _vary(largest := [int(each.max()) for each in sizes]):
        evidence = f"The batch's size changes from step to step: from {min(largest):,} to {max(largest):,} bytes."
        return Limit("none", "varying-shapes", evidence)

    passes = graph.steps.count(context.phases.backward_passes.start)[compared_steps(graph)].tolist()
    [(usual, _)] = Counter(passes).most_common(1)
    alike = [step for step, count in zip(compared_steps(graph), passes, strict=True) if count == usual]
    if difference := _in_the_model(context, extent, alike, sees_sizes=len(sizes) > 1 or trace.has_shapes):
        return difference
    if len(set(passes)) > 1:
        evidence = f"The steps differ: they have from {min(passes)} to {max(passes)} backward passes."
        return Limit("model", "varying-kernels", evidence)
    if len({len(each) for each in sizes}) == 1 and _vary([int(each.sum()) for each in sizes]):
        return Limit("model", "varying-shapes", "The batch keeps its size, but other uploads change theirs.")
    return None


def _in_the_model(context: Context, extent: Extent, steps: list[int], sees_sizes: bool) -> Limit | None:
    graph, trace, work = context.graph, context.graph.trace, context.graph.work
    rows = launched_in(graph, extent.model)
    rows = rows[
        (trace.kind[work.event[rows]] == Kind.KERNEL)
        & np.isin(graph.steps.at(work.launched[rows]), steps, kind="table")
    ]
    by_step = list(_by_step(graph, work.launched[rows], rows).values())
    if len(by_step) < 2:
        return None
    if share := _share_that_differs([trace.name[work.event[each]] for each in by_step]):
        operators = [distinct(graph.nesting.outer_op[work.call[each]]) for each in by_step]
        if not has_phases(graph) or _share_that_differs([trace.name[each[each >= 0]] for each in operators]):
            return Limit("none", "varying-kernels", f"{share:.0%} of the model's kernels differ from step to step.")
        evidence = f"The shapes change from step to step: the same operators run {share:.0%} other kernels."
        return Limit("none", "varying-shapes", evidence)
    if trace.has_shapes and _vary([_shapes(graph, each) for each in by_step]):
        return Limit("none", "varying-shapes", "The shapes that were recorded change from step to step.")
    if not sees_sizes and (spread := _spread([work.end[each] - work.start[each] for each in by_step])) > _UNEVEN_TIME:
        evidence = f"The shapes seem to change: the time of the same kernels varies by {spread:.0%} between steps."
        return Limit("none", "varying-shapes", evidence)
    return None


def _spread(times: list[Ints]) -> float:
    """How much the typical kernel's time varies between steps.

    Another process on the GPU stretches some kernels a lot, and other shapes change most of the work a little.
    """
    usual = Counter(map(len, times)).most_common(1)[0][0]
    table = np.array([each for each in times if len(each) == usual])
    shortest = table.min(axis=0).clip(min=1)
    order = np.argsort(table / shortest, axis=1)
    middle = (2 * np.cumsum(shortest[order], axis=1) >= shortest.sum()).argmax(axis=1)
    steps = np.arange(len(table))
    typical = (table / shortest)[steps, order[steps, middle]]
    return float(typical.std() / max(typical.mean(), 1))


def _by_step(graph: Graph, times: Ints, values: Ints) -> dict[int, Ints]:
    compared = compared_steps(graph)
    return {step: values[members] for step, members in groups(graph.steps.at(times)) if step in compared}


def _shapes(graph: Graph, rows: Ints) -> Hashable:
    operators = distinct(graph.nesting.outer_op[graph.work.call[rows]]).tolist()
    return tuple(inputs.shapes for inputs in map(graph.trace.operator_inputs.get, operators) if inputs)


def _exceptions(steps: int) -> int:
    return int(steps >= _STEPS_FOR_AN_EXCEPTION)


def _vary(values: Sequence[Hashable]) -> bool:
    return len(values) - max(Counter(values).values(), default=0) > _exceptions(len(values))


def _share_that_differs(names: Sequence[Ints]) -> float:
    """Of a step's names, the share that the usual step lacks, or has in addition. 0 where the steps count as equal."""
    every = np.concatenate(names)
    known = distinct(every)
    codes = np.searchsorted(known, every)
    step = np.repeat(np.arange(len(names)), [len(each) for each in names])
    counts = np.bincount(step * len(known) + codes, minlength=len(names) * len(known)).reshape(len(names), len(known))
    usual = counts[np.abs(counts - np.sort(counts, axis=0)[len(names) // 2]).sum(axis=1).argmin()]
    larger = np.maximum(counts.sum(axis=1), usual.sum()).clip(min=1)
    shares = np.sort(1 - np.minimum(counts, usual).sum(axis=1) / larger)
    share = float(shares[-1 - _exceptions(len(names))]) if len(known) else 0
    return share if share > _OTHER_KERNELS else 0
