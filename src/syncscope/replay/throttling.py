"""A GPU that does nothing but tensor-core matrix products can reach its power limit once it has no idle time left.

benchmarks/sustained_load.py measures the slope: the kernels' slowdown over the rise in the busy share. It is nil for
other workloads. For these it depends on the card and on the values in the matrices, which a trace does not show.
"""

import re

import numpy as np

from syncscope.graph.nesting import named
from syncscope.replay.engine import Floats
from syncscope.replay.script import Script

USUAL_SLOPE, STEEPEST_SLOPE = 0.1, 0.2
_TENSOR_CORE_PRODUCT = re.compile(r"nvjet|[hs]1688(16)?gemm|s16816|gemm.*(tf32|b?f16|e4m3)|(tf32|b?f16).*gemm")
_LEAST_SHARE = 0.7


def tensor_core_bound_ns(script: Script) -> float:
    """The GPU time of a step if nearly all of it is such products, and otherwise 0."""
    graph, device = script.graph, script.device
    products = named(graph.trace, lambda name: "implicit" not in name and _TENSOR_CORE_PRODUCT.search(name[:200]))
    total = int(device.duration.sum())
    in_products = int(device.duration[products[graph.work.event[device.work]]].sum())
    return total / len(script.steps) if in_products > _LEAST_SHARE * total else 0


def throttled(steps: Floats, now: float, gpu_ns: float, slope: float) -> Floats:
    busy = min(gpu_ns, now)
    slower: Floats = steps + slope * np.minimum(busy, steps) * np.maximum(np.minimum(busy / steps, 1) - busy / now, 0)
    return slower
