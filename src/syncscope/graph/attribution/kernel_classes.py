"""Sorts GPU work by what it computes. A kernel's name says most; its operator says the rest."""

import re

import numpy as np

from syncscope.graph import Graph
from syncscope.graph.arrays import distinct, pick
from syncscope.trace import Ints, Kind, Role

KERNEL_CLASSES = (
    *("products", "attention", "convolution", "normalization", "elementwise", "layout"),
    *("communication", "copies", "other"),
)
ALIASES = {"gemm": "products", "matmul": "products", "conv": "convolution", "norm": "normalization"}

# The first that fits wins: a convolution is an implicit gemm, and attention has products inside.
_BY_KERNEL = {
    "layout": r"nchwtonhwc|nhwctonchw|nhwcaddpadding|tensortransform|converttensor|transpose|catarray",
    "attention": r"flash|fmha|sdpa|attention|attn",
    "convolution": r"conv(?!ert)|fprop|dgrad|wgrad|implicit_gemm|winograd|igemm",
    "products": r"gemm|gemv|nvjet|^cijk_|splitkreduce|matmul|triton_tem_|dot_kernel|wvsplitk",
    "normalization": r"norm(?!al)|\bbn_|::bn_|softmax|gammabeta|rowwisemoments",
    "elementwise": r"elementwise|triton_(poi|per|red)_|multi_tensor_apply|reduce_kernel|dropout|fusion|act_and_mul",
}
_BY_OPERATOR = {
    "attention": r"attention",
    "convolution": r"conv",
    "products": r"::(linear|matmul|b?mm|add(b?mm|mv)|baddbmm|einsum|_scaled_mm|_grouped_mm)$",
    "normalization": r"_norm|softmax",
    "layout": r"::(contiguous|reshape|flatten|cat|stack)$",
}


def classify_work(graph: Graph) -> Ints:
    """For each row of the work, an index into KERNEL_CLASSES."""
    trace, work = graph.trace, graph.work
    by_kernel = _matches(graph, trace.name[work.event], _BY_KERNEL)
    by_operator = _matches(graph, pick(trace.name, pick(graph.nesting.outer_op, work.call)), _BY_OPERATOR)
    found = np.where(by_kernel >= 0, by_kernel, by_operator)
    # A convolution may run as a plain product, and a reshape as an elementwise copy.
    for kernel, operator in (("products", "convolution"), ("products", "attention"), ("elementwise", "layout")):
        found[(by_kernel == KERNEL_CLASSES.index(kernel)) & (by_operator == KERNEL_CLASSES.index(operator))] = (
            KERNEL_CLASSES.index(operator)
        )
    found[found < 0] = KERNEL_CLASSES.index("other")
    found[trace.kind[work.event] != Kind.KERNEL] = KERNEL_CLASSES.index("copies")
    found[trace.role[work.event] == Role.COLLECTIVE] = KERNEL_CLASSES.index("communication")
    return found


def _matches(graph: Graph, names: Ints, patterns: dict[str, str]) -> Ints:
    classes = np.full(len(graph.trace.names) + 1, -1)
    compiled = [(KERNEL_CLASSES.index(name), re.compile(pattern)) for name, pattern in patterns.items()]
    for name in distinct(names[names >= 0]).tolist():
        text = graph.trace.names[name][:160].lower()
        # A fused kernel is named after all the operators near it.
        text = text.partition("_fused")[0] + "_" if text.startswith("triton_") else text
        classes[name] = next((number for number, pattern in compiled if pattern.search(text)), -1)
    return classes[names]
