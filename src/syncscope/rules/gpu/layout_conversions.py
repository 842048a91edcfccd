from collections.abc import Iterator

import numpy as np

from syncscope.diagnosis.context import Context
from syncscope.diagnosis.kernel_time import kernel_ms, kernel_share, kernels_named, on_kernels
from syncscope.diagnosis.rule import Advice, Diagnosis, Shown, TraceRule
from syncscope.findings.units import ms
from syncscope.fixes.kernels import channels_last
from syncscope.graph.arrays import distinct, pick
from syncscope.graph.attribution.kernel_classes import KERNEL_CLASSES
from syncscope.replay.costs import Factors
from syncscope.trace import Ints

_LEAST_SHARE = 0.05
# In training, batch normalization and pooling have far faster kernels for channels last.
_PLANAR_NORM = (
    r"batch_norm_(backward|collect_statistics|transform_input)_kernel<|bn_(fw_tr|bw)_1C11|max_pool_backward_nchw"
)
_OF_CONVERSIONS, _OF_NORMS, _OF_CONVOLUTIONS = Factors(0.05, 0.3, 0), Factors(0.35, 0.7, 0.2), Factors(1, 1.2, 0.6)


class LayoutConversions(TraceRule):
    """Tensor cores convolve images whose channels are last in memory. With PyTorch's default layout, cuDNN converts
    each input before a convolution, and each result back after it.

    Keep the model and its inputs in `channels_last`. Shapes and indexing stay as they are.
    """

    name = "layout-conversions"
    title = "Each convolution converts its layout"
    category = "gpu-work"
    recipes = (channels_last.CHANNELS_LAST,)
    shown = Shown.IF_IT_PAYS
    comes_last = True
    bound = "gpu"
    problem = "The GPU converts the layout around each convolution"
    action = "use channels_last"

    def check(self, context: Context) -> Iterator[Diagnosis]:
        if context.graph.trace.framework != "torch":
            return
        rows = kernels_named(context, "nchwToNhwc|nhwcToNchw")
        if (share := kernel_share(context, rows)) < _LEAST_SHARE or not _is_2d(context, rows):
            return
        norms, time = kernels_named(context, _PLANAR_NORM), kernel_ms(context, rows)
        cause = (
            f"Converting to and from the layout of the tensor cores takes {ms(time)} {context.each_step}, {share:.0%} "
            "of the GPU's work."
        )
        if len(norms):
            cause += (
                f" Normalization and pooling, which are slower in this layout, take {ms(kernel_ms(context, norms))}."
            )
        convolutions = np.flatnonzero(context.work_classes == KERNEL_CLASSES.index("convolution"))
        work = [(rows, _OF_CONVERSIONS), (norms, _OF_NORMS), (convolutions, _OF_CONVOLUTIONS)]
        yield from on_kernels(
            self, context, Advice(cause, channels_last.CHANNELS_LAST(), {"gpu_ms": time, "gpu_share": share}), work
        )


def _is_2d(context: Context, rows: Ints) -> bool:
    """Sequences have no such layout, and volumes have another."""
    graph = context.graph
    operators = distinct(pick(graph.trace.name, graph.nesting.outer_op[graph.work.call[rows]]))
    return not any(graph.trace.names[name].endswith(("1d", "3d")) for name in operators[operators >= 0])
