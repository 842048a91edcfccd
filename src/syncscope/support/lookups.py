"""Look-ups in columns of integers, where -1 means none."""

import numpy as np

from syncscope.trace import Ints


def pick(values: Ints, index: Ints, missing: int = -1) -> Ints:
    """`values[index]`, with `missing` where the index is -1."""
    if not len(values):
        return np.full(len(index), missing, dtype=np.int64)
    return np.where(index >= 0, values.take(index), np.int64(missing))


def look_up(keys: Ints, values: Ints, wanted: Ints) -> Ints:
    """The value of each wanted key, or -1. Of equal keys, the last counts."""
    if not len(wanted):
        return np.zeros(0, dtype=np.int64)
    order = np.argsort(keys, kind="stable")
    row = pick(order, np.searchsorted(keys[order], wanted, side="right") - 1)
    return pick(values, np.where((pick(keys, row, -2) == wanted) & (wanted >= 0), row, -1))
