"""Array idioms that the graph and the replay share. Throughout, an index of -1 means none.

Columns are mostly in time order already, which only a stable sort gains from. For indexes, `np.isin(kind="table")`
neither sorts nor imports numpy.ma. Where it counts, `take` and `compress` stand for brackets, which are two to eight
times slower with 32-bit indexes, with a mask that changes often, and along a second axis.
"""

from collections.abc import Iterator

import numpy as np

from syncscope.support.lookups import look_up as look_up
from syncscope.support.lookups import pick as pick
from syncscope.trace import Ints, Mask

NONE: Ints = np.zeros(0, dtype=np.int64)
NEVER = np.iinfo(np.int64).max // 4


def changes(*columns: Ints) -> Mask:
    """True at the first row, and wherever a column differs from the row before."""
    changed = np.zeros(len(columns[0]), dtype=bool)
    changed[:1] = True
    for column in columns:
        changed[1:] |= column[1:] != column[:-1]
    return changed


def run_heads(starts_run: Mask) -> Ints:
    """For each row, the first row of its run."""
    return np.maximum.accumulate(np.arange(len(starts_run)) * starts_run)


def run_numbers(starts_run: Mask) -> Ints:
    """For each row, its run, counted from 1."""
    return np.cumsum(starts_run.astype(np.int64))


def run_ends(starts_run: Mask) -> Mask:
    """True at the last row of each run."""
    return np.concatenate([starts_run[1:], starts_run[:1]])


def runs(starts_run: Mask) -> tuple[Ints, Ints]:
    """The first and the last row of each run."""
    return np.flatnonzero(starts_run), np.flatnonzero(run_ends(starts_run))


def groups(keys: Ints) -> Iterator[tuple[int, Ints]]:
    """Each distinct key with its rows, in order."""
    order = np.argsort(keys, kind="stable")
    ordered = keys.take(order)
    firsts, lasts = runs(changes(ordered))
    for key, first, last in zip(ordered[firsts].tolist(), firsts.tolist(), lasts.tolist(), strict=True):
        yield int(key), order[first : last + 1]


def median(values: Ints, default: int = 0) -> int:
    # np.median imports numpy.ma, which costs more than a small trace's whole analysis.
    return int(np.partition(values, len(values) // 2)[len(values) // 2]) if len(values) else default


def distinct(values: Ints) -> Ints:
    ordered = np.sort(values, kind="stable")
    return ordered.compress(changes(ordered))


class Timetable:
    """Finds the item of a group, such as a lane, that is nearest to a time."""

    def __init__(self, items: Ints, group: Ints, time: Ints) -> None:
        by_time = np.argsort(time, kind="stable")
        self._times = time[by_time]
        keys = group.astype(np.int64) * (len(time) + 1)
        keys[by_time] += run_heads(changes(self._times))
        order = np.argsort(keys, kind="stable")
        self.items, self._group, self._sorted = items[order], group[order], keys[order]

    def _keys(self, group: Ints, time: Ints, side: str) -> Ints:
        # Ranks in place of times, so that the combined key cannot overflow.
        rank = np.searchsorted(self._times, time, side="left" if side == "left" else "right")
        return group.astype(np.int64) * (len(self._times) + 1) + rank

    def _item(self, position: Ints, group: Ints) -> Ints:
        position = np.where(position < len(self.items), position, -1)
        return pick(self.items, np.where(pick(self._group, position, -2) == group, position, -1))

    def count_until(self, group: Ints, time: Ints) -> Ints:
        """Items at or before the time, counted on from all earlier groups."""
        return np.searchsorted(self._sorted, self._keys(group, time, "right"))

    def last_until(self, group: Ints, time: Ints) -> Ints:
        return self._item(self.count_until(group, time) - 1, group)

    def first_from(self, group: Ints, time: Ints) -> Ints:
        return self._item(np.searchsorted(self._sorted, self._keys(group, time, "left")), group)
