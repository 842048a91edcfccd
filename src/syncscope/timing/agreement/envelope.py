"""Whether a series of values stays as close to the original's as other runs of the original do."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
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
    steps = np.array(sorted(original.keys() & edited.keys()))
    distances = _distances(original, edited, steps)
    if not distances.any():
        return Result("identical", int(steps[-1]) if len(steps) else 0)

    known = np.array(sorted(original))
    spreads = np.array([_distances(original, other, known) for other in others]).reshape(len(others), len(known))
    is_bounded = np.isin(steps, known[~np.isnan(spreads).all(0)])
    if not distances[is_bounded].any():
        first = float(steps[distances > 0][0])
        return Result("no envelope", int(first), first, _share(distances[distances > 0][0], original[first]))

    steps, distances = steps[is_bounded], distances[is_bounded]
    first = float(steps[distances > 0][0])
    dimensions = len(original[first])
    allowed = np.zeros(len(steps))
    for index in np.flatnonzero(distances).tolist():
        step = steps[index]
        low, high = window_around(step, drift, dimensions)
        near = spreads[:, np.searchsorted(known, low) : np.searchsorted(known, high, "right")]
        near = near[~np.isnan(near)]
        envelope = near.max() * factor_for(len(near) * min(dimensions, 4))
        allowed[index] = envelope + floor * _size(original[step]) + (slack or {}).get(step, 0)

    with np.errstate(divide="ignore", invalid="ignore"):
        excess = np.where((distances > 0) & np.isfinite(allowed), distances / allowed, 0)
    outside = first_outside(excess.tolist(), is_fresh=first <= drift.start and not drift.is_reseeded)
    shares = [_share(distance, original[step]) for step, distance in zip(steps, distances, strict=True)]
    index = int(np.argmax(shares)) if outside is None else outside
    step = float(steps[index])
    status: Literal["inside", "outside"] = "inside" if outside is None else "outside"
    return Result(status, int(steps[-1]), step, shares[index], _share(allowed[index], original[step]))


def window_around(step: float, drift: Drift, dimensions: int) -> tuple[float, float]:
    """The steps whose spread bounds this one. Drift sets in at random, so the others may show it later."""
    ahead = _AHEAD if dimensions == 1 or drift.is_reseeded else 0
    age = max(step - drift.start, 0)
    return step - age * 0.75 - ahead, step + age * (drift.stretch - 1) + ahead


def factor_for(samples: int) -> float:
    """The largest of a few samples is small by chance more often than the largest of many."""
    return float(max(FACTOR, _RARITY ** (1 / samples)))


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
    return {
        step: max(shares)
        for step, value in original.items()
        if (shares := [_share(distance(value, other[step]), value) for other in others if step in other])
    }


def _distances(original: Points, other: Points, steps: Vector) -> Vector:
    return np.array([distance(original[step], other[step]) if step in other else np.nan for step in steps])


def _size(value: Vector) -> float:
    return float(np.linalg.norm(value[np.isfinite(value)].clip(-1e150, 1e150)))


def _share(amount: float, value: Vector) -> float:
    return float(amount / (_size(value) or 1)) if amount else 0.0
