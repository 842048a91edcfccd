"""Whether a series of values stays as close to the original's as other runs of the original do."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Literal

import numpy as np

from syncscope.timing.agreement.record import Vector

Points = Mapping[float, Vector]  # By step. Several in one step are told apart by a fraction.

FACTOR = 4  # A few runs understate how far apart two can be.
FAR_OUTSIDE = 10  # One point decides alone if it is this many times outside, and otherwise
LASTING = 3  # this many in a row do, since training has spikes.
_RARITY = 400  # One value in so many may exceed what a few samples suggest.
_EXACT = 1e-12  # Sums in float64, in another order
_AHEAD = 8  # Steps, where one step gives too few samples


@dataclass(frozen=True)
class Drift:
    """How the runs of the envelope came to differ from the original."""

    start: int = 1  # The first step that was disturbed
    size: float = 0  # Of the disturbance
    is_reseeded: bool = False
    stretch: float = 1.5  # An edit may drift as far by some age as they do by this many times that age.


@dataclass(frozen=True)
class Result:
    """Distances are shares of the values' size."""

    status: Literal["identical", "inside", "outside", "no envelope"]
    last_step: int = 0
    step: float = 0  # The first point outside, or else the furthest
    distance: float = 0
    allowed: float = 0


def compare_points(
    original: Points,
    edited: Points,
    others: Sequence[Points],
    drift: Drift,
    floor: float = 0,
    slack: Mapping[float, float] | None = None,
) -> Result:
    """`floor` is a share of each value's size that is always allowed, and `slack` an amount for each step."""
    steps = sorted(original.keys() & edited.keys())
    distances = _distances(original, edited, steps)
    if not distances.any():
        return Result("identical", int(steps[-1]) if steps else 0)
    sizes = np.array([_size(original[step]) for step in steps])
    units = np.where(sizes > 0, sizes, 1)
    is_bounded = np.array([any(step in other for other in others) for step in steps])
    if not distances[is_bounded].any():
        index = int(np.flatnonzero(distances)[0])
        return Result("no envelope", int(steps[index]), steps[index], float(distances[index] / units[index]))

    steps = list(compress(steps, is_bounded))
    distances, sizes, units = distances[is_bounded], sizes[is_bounded], units[is_bounded]
    allowed = floor * sizes + [(slack or {}).get(step, 0) for step in steps]
    if (distances > allowed).any():
        allowed += _envelope(original, others, steps, drift)
    with np.errstate(divide="ignore", invalid="ignore"):
        excess = np.where((distances > 0) & np.isfinite(allowed), distances / allowed, 0)
    is_fresh = steps[np.flatnonzero(distances)[0]] <= drift.start and not drift.is_reseeded
    outside = first_outside(excess.tolist(), is_fresh)
    index = int(np.argmax(distances / units)) if outside is None else outside
    status: Literal["inside", "outside"] = "inside" if outside is None else "outside"
    shares = float(distances[index] / units[index]), float(allowed[index] / units[index])
    return Result(status, int(steps[-1]), steps[index], *shares)


def _envelope(original: Points, others: Sequence[Points], steps: list[float], drift: Drift) -> list[float]:
    known = sorted(original)
    dimensions = max(int(np.count_nonzero(original[steps[-1]])), 1)  # The sketch of one number is one number.
    spreads = np.array([_distances(original, other, known) for other in others])
    widest, counts = np.nan_to_num(spreads, posinf=np.inf).max(0), (~np.isnan(spreads)).sum(0)
    windows = (window_around(step, drift, dimensions) for step in steps)
    spans = (slice(bisect_left(known, low), bisect_right(known, high)) for low, high in windows)
    return [
        widest[span].max() * factor_for(counts[span].sum() * min(dimensions, 4), counts[span].max()) for span in spans
    ]


def window_around(step: float, drift: Drift, dimensions: int) -> tuple[float, float]:
    """The steps whose spread bounds this one. Drift sets in at random, so the others may show it later."""
    ahead = _AHEAD if dimensions == 1 or drift.is_reseeded else 0
    age = max(step - drift.start, 0)
    return step - age * 0.75 - ahead, step + age * (drift.stretch - 1) + ahead


def factor_for(samples: int, runs: int) -> float:
    """The largest of a few samples is small by chance more often than that of many. Those of one run share its luck."""
    return float(max(FACTOR * (2 if runs == 1 else 1), _RARITY ** (1 / samples)))


def first_outside(excess: Sequence[float], is_fresh: bool = False) -> int | None:
    """`excess` is each point's distance over what is allowed. In a fresh series, no drift precedes the first."""
    first = next((index for index, each in enumerate(excess) if each), None)
    if first is None:
        return None
    lasting = min(LASTING, len(excess) - first)
    for index in range(first, len(excess)):
        following = excess[index : index + lasting]
        is_lasting = len(following) == lasting and min(following) > 1
        if is_lasting or excess[index] > (1 if is_fresh and index == first else FAR_OUTSIDE):
            while index > first and excess[index - 1] > 1:
                index -= 1
            return index
    return None


def distance(one: Vector, other: Vector) -> float:
    """Infinite if they differ in shape, or in which values are finite."""
    if one.shape != other.shape:
        return np.inf
    with np.errstate(invalid="ignore", over="ignore"):
        gap = float(np.linalg.norm(one - other))
    if not np.isfinite(gap):
        is_finite = np.isfinite(one) & np.isfinite(other)
        if not np.array_equal(one[~is_finite], other[~is_finite], equal_nan=True):
            return np.inf
        gap = float(np.linalg.norm((one[is_finite] - other[is_finite]).clip(-1e150, 1e150)))
    return gap if gap and gap > _EXACT * _size(one) else 0.0


def furthest(original: Points, others: Sequence[Points]) -> dict[float, float]:
    """For each step, how far the furthest of the others is, as a share."""
    steps = [step for step in original if any(step in other for other in others)]
    widest = np.nanmax([_distances(original, other, steps) for other in others], 0) if steps else []
    return {step: float(gap and gap / (_size(original[step]) or 1)) for step, gap in zip(steps, widest, strict=True)}


def _distances(original: Points, other: Points, steps: Sequence[float]) -> Vector:
    """`distance` for each step, or NaN where `other` lacks it. A large model has thousands of series."""
    distances = np.full(len(steps), np.nan)
    places = [index for index, step in enumerate(steps) if step in other]
    old, new = ([each[steps[index]] for index in places] for each in (original, other))
    if len({len(each) for each in old + new}) == 1:
        with np.errstate(invalid="ignore", over="ignore"):
            gaps, sizes = (np.linalg.norm(each, axis=1) for each in (np.subtract(old, new), old))
        if np.isfinite(gaps + sizes).all():
            distances[places] = np.where(gaps > _EXACT * sizes, gaps, 0)
            return distances
    distances[places] = list(map(distance, old, new))
    return distances


def _size(value: Vector) -> float:
    size = math.hypot(*value.tolist())
    return size if math.isfinite(size) else math.hypot(*value[np.isfinite(value)].clip(-1e150, 1e150))
