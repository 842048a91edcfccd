import re
from collections.abc import Iterator

from syncscope.diagnosis.context import Context
from syncscope.diagnosis.kernel_time import FP32_PRODUCTS, kernel_ms, kernel_share, kernels_named, on_kernels
from syncscope.diagnosis.rule import Advice, Diagnosis, Shown, TraceRule
from syncscope.findings.units import ms
from syncscope.fixes.kernels import tf32
from syncscope.graph.attribution.kernel_classes import KERNEL_CLASSES
from syncscope.replay.costs import Factors

_LEAST_SHARE = 0.2
_NO_TF32 = re.compile(r"V100|\bT4\b|P100|P40|K80|GTX|TITAN|RTX 20|Quadro RTX")
# A short product is bound by memory or by its launch, and gains less or nothing.
_SHORT_NS, _LONG_NS = 20_000, 100_000
_OF_LONG, _OF_SHORT = Factors(0.15, 0.3, 0.1), Factors(0.6, 1.1, 0.3)


class Fp32Products(TraceRule):
    """By default PyTorch multiplies float32 matrices exactly, on the GPU's ordinary cores. The tensor cores of Ampere
    and later cards do it several times faster in TF32, which keeps float32's range and rounds the inputs.

    That rarely matters in training. It can matter in a solver, or for a distance between nearly equal vectors. Autocast
    to bfloat16 gains more, and changes more.
    """

    name = "fp32-products"
    title = "Matrix products run without tensor cores"
    category = "gpu-work"
    recipes = (tf32.ALLOW_TF32,)
    shown = Shown.IF_IT_PAYS
    comes_last = True
    bound = "gpu"
    problem = "The GPU multiplies in fp32, without its tensor cores"
    action = "allow TF32"

    def check(self, context: Context) -> Iterator[Diagnosis]:
        trace, work = context.graph.trace, context.graph.work
        if trace.framework != "torch" or _NO_TF32.search(" ".join(trace.device_names.values())):
            return
        rows = kernels_named(context, FP32_PRODUCTS)
        rows = rows[context.work_classes[rows] == KERNEL_CLASSES.index("products")]
        rows = rows[work.end[rows] - work.start[rows] > _SHORT_NS]
        if (share := kernel_share(context, rows)) < _LEAST_SHARE:
            return
        time = kernel_ms(context, rows)
        cause = (
            f"fp32 products with no tensor cores take {ms(time)} {context.each_step}, {share:.0%} of the GPU's work."
        )
        advice = Advice(cause, tf32.ALLOW_TF32(), {"gpu_ms": time, "gpu_share": share})
        is_long = work.end[rows] - work.start[rows] > _LONG_NS
        parts = [(rows[is_long], _OF_LONG), (rows[~is_long], _OF_SHORT)]
        yield from on_kernels(self, context, advice, [part for part in parts if len(part[0])])
