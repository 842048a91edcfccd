"""Finds events that a file holds more than once, as after a merge of a trace with itself."""

import numpy as np
from numpy.typing import NDArray

from syncscope.read.decoding.table import Table
from syncscope.trace import Ints, Kind, Mask

_IDENTITY = ("label", "duration", "correlation", "sequence", "serial", "start")


def repeated_rows(table: Table, kind: NDArray[np.uint8], is_usable: Mask) -> Ints:
    """The rows that equal an earlier one."""
    rows = _sharing_a_start_and_label(table)
    rows = rows[is_usable[rows]]
    columns = [getattr(table, name)[rows] for name in _IDENTITY]
    order = np.lexsort(columns)
    is_repeat = np.logical_and.reduce([column[order][1:] == column[order][:-1] for column in columns])
    repeats: Ints = rows[order][1:][is_repeat]
    # At a microsecond's resolution, a wrapper can equal what it wraps, and two short calls each other.
    has_identity = (table.correlation[repeats] >= 0) | (table.serial[repeats] > 0) | (kind[repeats] == Kind.ANNOTATION)
    is_proven = (has_identity & (table.duration[repeats] > 0)).any() or len(repeats) >= max(10, 0.4 * len(table))
    return repeats if is_proven else repeats[:0]


def _sharing_a_start_and_label(table: Table) -> Ints:
    """Few rows do, and one plain sort finds them."""
    key = table.start * 1021 + table.label
    ordered = np.sort(key, kind="stable")  # Files are mostly in order, which only this sort gains from.
    shared = ordered[1:][ordered[1:] == ordered[:-1]]
    if not len(shared):
        return np.zeros(0, np.intp)
    return np.flatnonzero(shared[np.searchsorted(shared, key).clip(max=len(shared) - 1)] == key)
