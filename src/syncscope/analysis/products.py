"""What the main matrix products achieve, where the profiler recorded their shapes."""

import math
import re
from collections import defaultdict

import numpy as np

from syncscope.analysis.prediction import to_ms
from syncscope.findings.breakdown import Product
from syncscope.graph import Graph
from syncscope.graph.arrays import groups
from syncscope.graph.structure.nesting import named
from syncscope.trace import OperatorInputs

_ROWS = 8
# Where each operator has its two matrices.
_FACTORS = {"aten::mm": 0, "aten::bmm": 0, "aten::addmm": 1, "aten::baddbmm": 1}
_PRECISIONS = {"float": "fp32", "half": "fp16", "bfloat16": "bf16", "double": "fp64"}
_TF32_KERNEL = re.compile(r"tf32|tensorop_s\d|s1688gemm|nvjet")
# Dense TFLOP/s from the makers' data sheets, for fp32, TF32 and 16 bits.
_PEAKS = (
    (r"H100 PCIe", (51, 378, 756)),
    (r"H[12]00 NVL", (60, 417, 835)),
    (r"H100|H200|H800", (67, 495, 989)),
    (r"A100|A800", (19.5, 156, 312)),
    (r"L40S", (91.6, 183, 362)),
    (r"\bL4\b", (30.3, 60, 121)),
    (r"\bA10\b", (31.2, 62.5, 125)),
    (r"V100-SXM", (15.7, None, 125)),
    (r"\bT4\b", (8.1, None, 65)),
    (r"RTX 4090$", (82.6, 82.6, 165)),
    (r"MI300X", (163, 654, 1307)),
)


def main_products(graph: Graph) -> list[Product]:
    trace, work = graph.trace, graph.work
    if not trace.has_shapes:
        return []
    events = np.flatnonzero(named(trace, _FACTORS.__contains__))
    recorded = (
        (event, trace.operator_inputs.get(event)) for event in events[graph.steady.holds(trace.start[events])].tolist()
    )
    shapes = {event: shape for event, inputs in recorded if inputs and (shape := _shape(trace.name_of(event), inputs))}
    if not shapes:
        return []
    is_product = np.zeros(len(trace), dtype=bool)
    is_product[list(shapes)] = True
    rows = work.linked[graph.steady.holds(work.launched[work.linked])]
    totals: dict[tuple[tuple[int, ...], str], list[int]] = defaultdict(list)
    for event, members in groups(graph.nesting.nearest_to(work.call[rows], is_product)):
        if event >= 0:
            (sizes, precision), own = shapes[event], rows[members]
            uses_tf32 = precision == "fp32" and any(
                _TF32_KERNEL.search(trace.name_of(each)) for each in work.event[own]
            )
            totals[sizes, "tf32" if uses_tf32 else precision].append(int((work.end - work.start)[own].sum()))
    steps = len(graph.steps.steady)
    found = [
        Product(
            shape=" x ".join(map(str, shape)),
            precision=precision,
            calls=round(len(times) / steps, 2),
            gpu_ms=to_ms(sum(times) / steps),
            tflops=round(2 * math.prod(shape) * len(times) / max(sum(times), 1) / 1000, 2),
            peak_tflops=_peak(" ".join(trace.device_names.values()), precision),
        )
        for (shape, precision), times in totals.items()
    ]
    return sorted(found, key=lambda each: (-each.gpu_ms, each.shape))[:_ROWS]


def _shape(name: str, inputs: OperatorInputs) -> tuple[tuple[int, ...], str] | None:
    at = _FACTORS.get(name)
    if at is None or len(inputs.shapes) < at + 2:
        return None
    left, right = inputs.shapes[at : at + 2]
    if len(left) not in (2, 3) or len(right) != len(left) or not all(0 < each < 1 << 40 for each in (*left, *right)):
        return None
    return (*left, right[-1]), _PRECISIONS.get(inputs.dtypes[at], inputs.dtypes[at])


def _peak(card: str, precision: str) -> float | None:
    column = {"fp32": 0, "tf32": 1, "fp16": 2, "bf16": 2}.get(precision)
    return next((peaks[column] for pattern, peaks in _PEAKS if column is not None and re.search(pattern, card)), None)
