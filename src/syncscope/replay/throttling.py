"""A GPU that loses its idle time draws more power, and may lower its clock.

The slope is the kernels' slowdown over the rise in the busy share. It depends on the card and on the values in the
tensors, which a trace does not show, and is steepest for tensor-core matrix products. docs/replay.md has the figures.
"""

import re
from dataclasses import dataclass

import numpy as np

from syncscope.graph.nesting import named
from syncscope.replay.engine import Floats
from syncscope.replay.script import Script
from syncscope.trace import Kind

_USUAL_SLOPE, _TENSOR_CORE_SLOPE = 0.03, 0.08
_TENSOR_CORE_PRODUCT = re.compile(r"nvjet|[hs]1688gemm|[hs]16816|gemm.*(tf32|b?f16|e4m3)|(tf32|b?f16).*gemm")
_TENSOR_CORE_SHARE = 0.7


@dataclass(frozen=True)
class Throttling:
    kernel_ns: float  # In a step
    slope: float

    def slowed(self, steps: Floats, now: float, strength: float = 1) -> Floats:
        kernels = np.minimum(min(self.kernel_ns, now), steps)
        rise = np.maximum(kernels / steps - min(self.kernel_ns / now, 1), 0)
        slower: Floats = steps + strength * self.slope * kernels * rise
        return slower


def estimate_throttling(script: Script) -> Throttling:
    trace, work = script.graph.trace, script.graph.work
    rows = script.device.work[trace.kind[work.event[script.device.work]] == Kind.KERNEL]
    is_product = named(trace, lambda name: "implicit" not in name and _TENSOR_CORE_PRODUCT.search(name[:200]))
    duration = work.end[rows] - work.start[rows]
    tensor_bound = duration[is_product[work.event[rows]]].sum() > _TENSOR_CORE_SHARE * duration.sum()
    busy = work.spans(rows).total / len(script.steps)
    return Throttling(busy, _TENSOR_CORE_SLOPE if tensor_bound else _USUAL_SLOPE)
