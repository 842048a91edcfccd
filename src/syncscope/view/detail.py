"""Level of detail: a timeline of any length within a budget of slices."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from syncscope.graph.arrays import runs
from syncscope.graph.spans import Spans
from syncscope.trace import Ints, Mask

_FINEST_GRAIN_NS = 2_000


@dataclass(frozen=True)
class Slices:
    """Intervals of one colour on one line, sorted by start. `style` names the colour."""

    style: str
    start: Ints
    end: Ints
    name: Ints
    finding: str | None = None

    def __len__(self) -> int:
        return len(self.start)


@dataclass(frozen=True)
class Blocks:
    """Slices after joining. A block has the name of its first slice, and `busy` is the time that they really cover."""

    start: Ints
    end: Ints
    name: Ints
    count: Ints
    busy: Ints


def choose_grain(layers: Sequence[Slices], budget: int, sharp: Spans) -> int:
    """The finest grain at which the layers fit the budget; 0 if they fit as they are."""
    if sum(map(len, layers)) <= budget:
        return 0
    longest = max(int(slices.end.max() - slices.start[0]) for slices in layers)
    grain = _FINEST_GRAIN_NS
    while grain < longest and sum(int(_opens_block(slices, grain, sharp).sum()) for slices in layers) > budget:
        grain *= 2
    return grain


def join(slices: Slices, grain: int, sharp: Spans) -> Blocks:
    first, last = runs(_opens_block(slices, grain, sharp))
    start, end = slices.start[first], np.maximum.reduceat(slices.end, first)
    busy = np.add.reduceat(slices.end - slices.start, first)
    return Blocks(start, end, slices.name[first], last - first + 1, np.minimum(busy, end - start))


def _opens_block(slices: Slices, grain: int, sharp: Spans) -> Mask:
    """Short slices that start in one cell of the grain join, so that no block hides a gap longer than that."""
    alone = (slices.end - slices.start >= grain) | sharp.holds(slices.start)
    cell = slices.start // max(grain, 1)
    opens = np.ones(len(slices), dtype=bool)
    opens[1:] = alone[1:] | alone[:-1] | (cell[1:] != cell[:-1])
    return opens
