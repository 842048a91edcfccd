"""Chooses the steps to time, from a first run of each version.

Every process then times the same steps. With the same seeds they hold the same batches, so a step whose cost depends
on its data, or grows as a cache does, favours neither version.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from syncscope.timing.trial import Trial

FEWEST_STEPS = 3
_WARM_UP_STEPS = 5  # Lazy initialization, the allocator's growth, and the sampling of results
_AFTER_COMPILING = 4  # CUDA graphs are warmed up, recorded and checked in the steps that follow.
_BLOCKS = 12
_SETTLED = 1.15  # Of the late steps' time
_STALL_FACTOR, _STALL_SHARE = 3, 0.03  # Of the median step, and of all the steps
_LEAST_CORRELATION = 0.4
_PATIENCE = 4  # A first run takes up to this many times as long, to settle or to see a stall come back.

_Times = NDArray[np.float64]


@dataclass(frozen=True)
class Window:
    """Indexes of `Trial.step_ms`."""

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
    mean_ms: float
    stalls: list[int]  # Long steps after the warm-up that keep to no period


def has_shown_its_rhythm(trial: Trial, seconds: float) -> bool:
    """Whether a first run may stop. It should see `seconds` of steady steps."""
    warm = trial.step_ms[_least_skip(trial) :]
    if len(warm) < FEWEST_STEPS or sum(warm) < seconds * 1000:
        return False
    if sum(warm) > _PATIENCE * seconds * 1000:
        return True
    rhythm = rhythm_of(trial)
    steady = trial.step_ms[rhythm.skip :]
    return sum(steady) >= seconds * 1000 and len(steady) >= max(rhythm.skip, 2 * rhythm.period) and not rhythm.stalls


def rhythm_of(trial: Trial) -> Rhythm:
    times = np.array(trial.step_ms)
    skip = min(_least_skip(trial), len(times) - 1)
    if not trial.was_stopped and not trial.compiled:  # A short script has no more steps to give.
        skip = min(skip, len(times) // 2)
    skip += _settling(times[skip:], period_of(times[skip:]))
    steady = times[skip:]
    period = period_of(steady)
    excess = steady - np.median(steady)
    stalls = np.flatnonzero((steady > _STALL_FACTOR * np.median(steady)) & (excess > _STALL_SHARE * steady.sum()))
    if period > 1:
        usual = np.array([np.median(steady[index % period :: period]) for index in stalls])
        stalls = stalls[steady[stalls] > 2 * usual]
    whole = steady[: len(steady) // period * period]
    return Rhythm(skip, period, float(whole.mean()), (stalls + skip).tolist())


def choose_window(trials: Sequence[Trial], seconds: float, least: int | None) -> Window:
    """About `seconds` of steps in a process, and at least `least` steps, if the scripts have as many."""
    rhythms = [rhythm_of(trial) for trial in trials]
    skip = max(rhythm.skip for rhythm in rhythms)
    mean_ms = sum(rhythm.mean_ms for rhythm in rhythms) / len(rhythms)
    count = max(math.ceil(seconds * 1000 / mean_ms), least or FEWEST_STEPS)
    available = min((len(trial.step_ms) for trial in trials if not trial.was_stopped), default=math.inf)

    periods = [rhythm.period for rhythm in rhythms]
    period = math.lcm(*periods)
    if period > max(count, _PATIENCE * max(periods)):
        period, count = max(periods), max(count, _PATIENCE * min(periods))
    for trial, rhythm in zip(trials, rhythms, strict=True):
        if len(rhythm.stalls) > 1:  # They come at no fixed step, so only a long stretch has their true share.
            count = max(count, min(len(each.step_ms) for each in trials) - skip)
        elif rhythm.stalls and skip <= rhythm.stalls[0] < min(skip + count, len(trial.step_ms) // 2):
            skip = rhythm.stalls[0] + 1  # It never came back.

    count = math.ceil(count / period) * period
    # If the first runs hold most of these steps, a little less lets them count as a round.
    seen = (min(len(trial.step_ms) for trial in trials) - skip) // period * period
    if max(count / 2, least or FEWEST_STEPS) <= seen < count:
        count = seen
    if skip + count > available:
        skip = min(skip, int(available) - 1)
        count = int(available) - skip
        period = period if period <= count else 1
        count -= count % period
    return Window(skip, count, period)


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


def _least_skip(trial: Trial) -> int:
    return max(_WARM_UP_STEPS, trial.compiled[-1] + 1 + _AFTER_COMPILING if trial.compiled else 0)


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
