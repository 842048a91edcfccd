from collections.abc import Iterator

import numpy as np

from syncscope.diagnosis.context import Context
from syncscope.diagnosis.kernel_time import FP32_PRODUCTS, kernel_ms, kernel_share, kernels_named, on_kernels
from syncscope.diagnosis.rule import Advice, Diagnosis, Shown, TraceRule
from syncscope.findings.units import ms
from syncscope.fixes.kernels import fused_attention
from syncscope.graph.arrays import NONE, pick
from syncscope.graph.attribution.modules_and_functions import with_backward
from syncscope.graph.loop.phases import launched_in
from syncscope.graph.spans import Spans
from syncscope.graph.structure.nesting import named
from syncscope.replay.costs import Factors

_LEAST_SHARE = 0.15
_PRODUCTS = ("aten::matmul", "aten::bmm", "aten::baddbmm", "aten::einsum")
_REACH = 8  # Operators between a product and the softmax: scaling, a mask, casts, dropout and views
# In fp32 the products are most of the time, and they stay.
_OF_HALF, _OF_FP32, _OF_HOST = Factors(0.25, 0.6, 0.1), Factors(0.75, 1.05, 0.5), Factors(0.4, 0.8, 0.2)


class UnfusedAttention(TraceRule):
    """Attention written as a product, a softmax and another product stores every score, and reads it several times.
    The scores grow with the square of the length. A fused kernel never writes them out.
    """

    name = "unfused-attention"
    title = "Attention runs as separate kernels"
    category = "gpu-work"
    recipes = (fused_attention.FUSE_ATTENTION, fused_attention.FIT_FUSED_ATTENTION)
    shown = Shown.IF_IT_PAYS
    comes_last = True
    bound = "gpu"
    problem = "The GPU writes out every attention score"
    action = "use fused attention"

    def check(self, context: Context) -> Iterator[Diagnosis]:
        graph, trace = context.graph, context.graph.trace
        fallback = graph.spans(np.flatnonzero(named(trace, "aten::_scaled_dot_product_attention_math".__eq__)))
        by_hand = _written_by_hand(context)
        if not len(fallback) and not len(by_hand):
            return
        spans = with_backward(graph, fallback | by_hand) & graph.steady
        rows = launched_in(graph, spans)
        if (share := kernel_share(context, rows)) < _LEAST_SHARE:
            return
        time = kernel_ms(context, rows)
        cause = (
            f"Products with a softmax between them take {ms(time)} {context.each_step}, {share:.0%} of the GPU's work."
        )
        fix = (
            fused_attention.FUSE_ATTENTION()
            if by_hand.total > fallback.total
            else fused_attention.FIT_FUSED_ATTENTION()
        )
        advice = Advice(cause, fix, {"gpu_ms": time, "gpu_share": share})
        is_fp32 = np.isin(rows, kernels_named(context, FP32_PRODUCTS)).any()
        yield from on_kernels(self, context, advice, [(rows, _OF_FP32 if is_fp32 else _OF_HALF)], [(spans, _OF_HOST)])


def _written_by_hand(context: Context) -> Spans:
    """From the product before each softmax to the product after it."""
    trace, operators = context.graph.trace, context.graph.nesting.operators
    softmax = np.flatnonzero(named(trace, "aten::softmax".__eq__, operators))
    products = np.flatnonzero(named(trace, _PRODUCTS.__contains__, operators)) if len(softmax) else NONE
    position = np.searchsorted(products, softmax)
    before, after = pick(products, position - 1), pick(products, np.where(position < len(products), position, -1))
    near = (before >= 0) & (after >= 0) & (softmax - before <= _REACH) & (after - softmax <= _REACH)
    return Spans.union(trace.start[operators[before[near]]], trace.end[operators[after[near]]])
