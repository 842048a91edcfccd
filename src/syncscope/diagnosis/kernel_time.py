"""What the rules on the GPU's own time share."""

import re
from collections.abc import Sequence

import numpy as np

from syncscope.diagnosis.context import Context
from syncscope.diagnosis.rule import Advice, Diagnosis, Rule
from syncscope.diagnosis.shape_stalls import find_stalls
from syncscope.graph.arrays import NONE
from syncscope.graph.spans import Spans
from syncscope.graph.structure.nesting import named
from syncscope.replay.costs import Estimate, Factors, Remedy
from syncscope.trace import NS_PER_MS, Ints

FP32_PRODUCTS = r"sgemm|gemm_f32f32_f32f32_f32.*ffma"  # Without tensor cores
# The factors were timed on these cards. On others, a finding has no gain.
_CHECKED_CARDS = re.compile(r"\bG?H[128]00\b")
_MOSTLY_BUSY = 0.7


def kernels_named(context: Context, pattern: str) -> Ints:
    """Rows of the work, in the steady steps."""
    graph, fits = context.graph, re.compile(pattern)
    rows = graph.work.linked[
        named(graph.trace, lambda name: fits.search(name[:200]), graph.work.event[graph.work.linked])
    ]
    return rows[context.once(_usual_time).holds(graph.work.launched[rows])]


def _usual_time(context: Context) -> Spans:
    """The kernels that an autotuner tries are not the model's."""
    stalls = np.concatenate([NONE, *(each.events for each in context.once(find_stalls))])
    return context.graph.steady - context.graph.spans(stalls)


def kernel_ms(context: Context, rows: Ints) -> float:
    """In a step."""
    work = context.graph.work
    return int((work.end[rows] - work.start[rows]).sum()) / len(context.graph.steps.steady) / NS_PER_MS


def kernel_share(context: Context, rows: Ints) -> float:
    graph = context.graph
    return kernel_ms(context, rows) / max(
        kernel_ms(context, np.flatnonzero(context.once(_usual_time).holds(graph.work.launched))), 1e-9
    )


def on_kernels(
    rule: Rule,
    context: Context,
    advice: Advice,
    work: Sequence[tuple[Ints, Factors]],
    host: Sequence[tuple[Spans, Factors]] = (),
) -> list[Diagnosis]:
    """The finding is about the first kernels of `work`. With no gain to go by, the GPU must be the limit."""
    graph, rows = context.graph, work[0][0]
    is_checked = _CHECKED_CARDS.search(" ".join(graph.trace.device_names.values()))
    if not is_checked and not (context.baseline and context.baseline.busy_share > _MOSTLY_BUSY):
        return []
    calls = np.sort(graph.work.call[rows])
    diagnosis = Diagnosis(
        rule=rule,
        advice=advice,
        events=calls,
        place=context.places.at(int(calls[0])),
        lost_ns=int((graph.work.end[rows] - graph.work.start[rows]).sum()),
        remedy=Remedy(estimate=Estimate.of(host, work)) if is_checked else None,
    )
    return [diagnosis]
