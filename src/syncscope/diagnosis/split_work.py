"""How a rank's GPU work changes when the job is split in another way."""

import numpy as np

from syncscope.diagnosis.context import Context
from syncscope.graph.attribution.kernel_classes import KERNEL_CLASSES
from syncscope.graph.spans import Spans
from syncscope.replay.costs import Factors
from syncscope.trace import Ints

_SPLIT_CLASSES = [KERNEL_CLASSES.index(name) for name in ("products", "attention", "convolution")]
# A kernel's time follows its size to this power at the least, since smaller ones use the GPU less well.
_LEAST_POWER = 0.7


def in_proportion(growth: float) -> Factors:
    """For kernels whose size changes by this factor."""
    ends = growth, growth**_LEAST_POWER
    return Factors(growth, max(ends), min(ends))


def computing(context: Context) -> Ints:
    """The steady steps' rows of the work, but for the collectives."""
    is_steady = context.graph.steady.holds(context.graph.work.launched)
    return np.flatnonzero(is_steady & (context.work_classes != KERNEL_CLASSES.index("communication")))


def in_passes(context: Context) -> Spans:
    """The host's time that goes with the model's layers."""
    spans = context.phases.spans
    return spans["forward"] | spans["backward"] | spans["optimizer"]


def with_larger_shards(context: Context, growth: float) -> list[tuple[Ints, Factors]]:
    """Tensor parallelism splits the products. Some other kernels work on shards, and some on whole activations."""
    rows = computing(context)
    is_split = np.isin(context.work_classes[rows], _SPLIT_CLASSES, kind="table")
    partly = Factors((1 + growth) / 2, max(growth, 1), min(growth, 1))
    return [(rows[is_split], in_proportion(growth)), (rows[~is_split], partly)]
