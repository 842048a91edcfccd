"""Chooses which of the steps that were timed count: those after the warm-up, in whole periods.

Every process times the same steps. With the same seeds they hold the same batches, so a step whose cost depends on its
data, or grows as a cache does, favours neither version.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

FEWEST_STEPS = 3
AFTER_COMPILING = 4  # CUDA graphs are warmed up, recorded and checked in the steps that follow.
_BLOCKS = 12
_SETTLED = 1.15  # Of the late steps' time
_STALL_FACTOR, _STALL_SHARE = 3, 0.03  # Of the median step, and of all the steps
_LEAST_CORRELATION = 0.4
_PATIENCE = 4  # Timing takes up to this many times as long, to settle or to see a stall come back.

_Times = NDArray[np.float64]


@dataclass(frozen=True)
class Window:
    """Indexes of the timed steps."""

    skip: int
    count: int
    period: int

    @property
    def end(self) -> int:
        return self.skip + self.count


@dataclass(frozen=True)
class Rhythm:
    skip: int
    period: int
    stalls: list[int]  # Long steps after the warm-up that keep to no period


def has_shown_its_rhythm(step_ms: Sequence[float], unsteady: int, seconds: float) -> bool:
    """Whether it has `seconds` of steady steps. The first `unsteady` are known not to be."""
    warm = step_ms[unsteady:]
    if len(warm) < FEWEST_STEPS or sum(warm) < seconds * 1000:
        return False
    if sum(warm) > _PATIENCE * seconds * 1000:
        return True
    rhythm = rhythm_of(step_ms, unsteady)
    steady = step_ms[rhythm.skip :]
    return sum(steady) >= seconds * 1000 and len(steady) >= max(rhythm.skip, 2 * rhythm.period) and not rhythm.stalls


def rhythm_of(step_ms: Sequence[float], unsteady: int) -> Rhythm:
    times = np.array(step_ms)
    skip = min(unsteady, max(len(times) - FEWEST_STEPS, 0))
    skip += _settling(times[skip:], period_of(times[skip:]))
    steady = times[skip:]
    period = period_of(steady)
    excess = steady - np.median(steady)
    stalls = np.flatnonzero((steady > _STALL_FACTOR * np.median(steady)) & (excess > _STALL_SHARE * steady.sum()))
    if period > 1:
        usual = np.array([np.median(steady[index % period :: period]) for index in stalls])
        stalls = stalls[steady[stalls] > 2 * usual]
    return Rhythm(skip, period, (stalls + skip).tolist())


def choose_window(versions: Sequence[Sequence[float]], unsteady: int, least: int | None = None) -> Window:
    """`versions` has the step times of each. The window has at least `least` steps, if they have as many."""
    end = min(map(len, versions))
    rhythms = [rhythm_of(times[:end], unsteady) for times in versions]
    skip = max(rhythm.skip for rhythm in rhythms)
    # Stalls that come back count. One that never did has no known share, and the longer stretch beside it is taken.
    if all(len(rhythm.stalls) < 2 for rhythm in rhythms):
        for stall in sorted(stall for rhythm in rhythms for stall in rhythm.stalls if skip <= stall < end):
            stretch = (stall + 1, end) if stall - skip < end - stall else (skip, min(stall, end))
            if stretch[1] - stretch[0] >= (least or FEWEST_STEPS):
                skip, end = stretch
    periods = [rhythm.period for rhythm in rhythms]
    period = next(each for each in (math.lcm(*periods), max(periods), 1) if each <= end - skip)
    return Window(skip, (end - skip) // period * period, period)


def period_of(times: _Times) -> int:
    """The number of steps after which the times repeat, or 1."""
    if len(times) < 8:
        return 1
    # Differences have no drift in them, which would correlate at every distance. One huge step must not drown the rest.
    changes = np.diff(np.minimum(times, np.partition(times, -2)[-2]))
    spectrum = np.fft.rfft(changes - changes.mean(), 2 * len(changes))
    correlation = np.fft.irfft(np.abs(spectrum) ** 2)[: len(changes) // 2 + 1]
    if correlation[0] <= 1e-12 * float(times @ times):
        return 1
    correlation = correlation[2:] / correlation[0]
    # By chance alone, a few steps correlate well.
    if correlation.max() < max(_LEAST_CORRELATION, min(3.5 / math.sqrt(len(changes)), 0.7)):
        return 1
    return int(correlation.argmax()) + 2


def _settling(times: _Times, period: int) -> int:
    """How many steps at the start are slower than the late ones."""
    size = math.ceil(max(len(times) // _BLOCKS, 2) / period) * period
    if len(times) < 3 * size:
        return 0
    blocks = np.median(times[: len(times) // size * size].reshape(-1, size), axis=1)
    late = blocks[-max(len(blocks) // 3, 1) :]
    settled = int(np.argmax(blocks <= _SETTLED * np.median(late)))
    # The first settled block may still begin with slow steps.
    slow = times[settled * size :][: size // 2 + 1] > 2 * np.median(late)
    return settled * size + (size // 2 if settled else int(np.argmin(slow)) if period == 1 else 0)
