import re
from collections.abc import Iterator

import numpy as np

from syncscope.diagnosis.context import Context
from syncscope.diagnosis.kernel_time import FP32_PRODUCTS, kernel_ms, kernel_share, kernels_named, on_kernels
from syncscope.diagnosis.rule import Advice, Diagnosis, Shown, TraceRule
from syncscope.findings.units import ms
from syncscope.fixes.kernels import mixed_precision
from syncscope.fixes.manual import precision
from syncscope.graph.attribution.kernel_classes import KERNEL_CLASSES
from syncscope.graph.loop.phases import has_phases, launched_in
from syncscope.replay.costs import Factors

_LEAST_SHARE = 0.3
_SIXTEEN_BITS = r"(?i)bf16|bfloat|half|fp16|[^t]f16|h(884|1688|16816)|hgemm|nvjet_[th]|e4m3|int8|_i8"
_ON_TENSOR_CORES = r"tf32|tensorop_s\d|s1688|nvjet_s"
_ONLY_FP16 = re.compile(r"V100|\bT4\b|TITAN (V|RTX)|RTX 20|Quadro RTX")
# From peak rates. What memory bounds has half the bytes to move, less the casts that autocast adds.
_OF_PRODUCTS, _OF_ATTENTION, _OF_THE_REST = Factors(0.5, 0.75, 0.35), Factors(0.25, 0.6, 0.1), Factors(0.75, 1.05, 0.5)
_OF_HOST = Factors(1.25, 1.5, 1.1)


class FullPrecision(TraceRule):
    """Tensor cores work about twice as fast in 16 bits as in TF32, and the other kernels have half as many bytes to
    move. Autocast runs the products and convolutions in 16 bits, and keeps the weights and the sums in float32.

    It helps only if the GPU is the bottleneck, because the casts cost the host time. On a GPU with TF32,
    `fp32-products` comes first, because it changes the numbers less.
    """

    name = "full-precision"
    title = "The model runs in float32"
    category = "gpu-work"
    recipes = (mixed_precision.AUTOCAST_BF16, precision.AUTOCAST_FP16)
    shown = Shown.IF_IT_PAYS
    comes_last = True
    bound = "gpu"
    problem = "The GPU is the bottleneck, and the model runs in float32"
    action = "use mixed precision"

    def check(self, context: Context) -> Iterator[Diagnosis]:
        graph, trace = context.graph, context.graph.trace
        if trace.framework != "torch" or trace.vendor != "cuda":
            return
        only_fp16 = _ONLY_FP16.search(" ".join(trace.device_names.values()))
        heavy = kernels_named(context, f"{FP32_PRODUCTS}|scudnn" if only_fp16 else _ON_TENSOR_CORES)
        if (share := kernel_share(context, heavy)) < _LEAST_SHARE:
            return
        if kernel_share(context, np.setdiff1d(kernels_named(context, _SIXTEEN_BITS), heavy)) > 0.02:
            return
        time, fix = (
            kernel_ms(context, heavy),
            precision.AUTOCAST_FP16 if only_fp16 else mixed_precision.AUTOCAST_BF16,
        )
        cause = (
            f"No kernel works in 16 bits. Products and convolutions in {'float32' if only_fp16 else 'TF32'} take "
            f"{ms(time)} {context.each_step}, {share:.0%} of the GPU's work."
        )
        passes = (
            context.phases.spans["forward"] | context.phases.spans["backward"] if has_phases(graph) else graph.steady
        )
        rest = np.setdiff1d(launched_in(graph, passes), heavy)
        attention, others = (
            rest[np.isin(context.work_classes[rest], [KERNEL_CLASSES.index(name) for name in names])]
            for names in (["attention"], ["elementwise", "normalization", "layout"])
        )
        work = [(heavy, _OF_PRODUCTS), (attention, _OF_ATTENTION), (others, _OF_THE_REST)]
        advice = Advice(cause, fix(), {"gpu_ms": time, "gpu_share": share})
        yield from on_kernels(self, context, advice, work, [(passes, _OF_HOST)])
