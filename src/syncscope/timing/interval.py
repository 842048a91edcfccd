"""The speedup and its 95% interval, from rounds of one process of each version.

The steps of one process share its luck, such as its memory layout and its cores. So a process counts as one sample.
The first few all take turns, and meet the same load. Later ones are paired by round, which cancels the machine's drift.
"""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

# Student's t for 98%, from one degree of freedom. Stopping once an interval looks narrow costs up to three points.
_STUDENT = (31.821, 6.965, 4.541, 3.747, 3.365, 3.143, 2.998, 2.896)
_TRIMMED, _TRIMMED_FROM = 5, 8  # One round in five is set aside at each end, once there are eight.
_LEAST_MARGIN = 0.01  # Two copies of a script can differ by nearly this much in every round.
FEWEST_ROUNDS, MOST_ROUNDS_AT_ONCE = 3, 4


class Estimate(NamedTuple):
    """On a logarithmic scale."""

    before: float
    after: float
    margin: float  # Infinite after one round
    rounds: int

    @property
    def centre(self) -> float:
        return self.before - self.after

    @property
    def speedup(self) -> float:
        return math.exp(self.centre)

    @property
    def range(self) -> tuple[float, float] | None:
        if math.isinf(self.margin):
            return None
        return math.exp(self.centre - self.margin), math.exp(self.centre + self.margin)

    def is_narrow(self, precision: float) -> bool:
        """A large gain need not be known to the last percent. Two rounds may agree by luck."""
        wanted = max(math.log1p(precision), 1.2 * _LEAST_MARGIN, min(abs(self.centre) / 4, 3 * precision))
        return self.rounds >= FEWEST_ROUNDS and self.margin <= wanted


def estimate(before: Sequence[float], after: Sequence[float]) -> Estimate:
    """Welch's interval at first. Later, Tukey and McLaughlin's, so that one disturbed process does not decide it."""
    logs = sorted(zip(map(math.log, before), map(math.log, after), strict=True), key=lambda pair: pair[0] - pair[1])
    rounds, cut = len(logs), len(logs) // _TRIMMED if len(logs) >= _TRIMMED_FROM else 0
    logs = logs[cut : rounds - cut]
    old, new = (statistics.fmean(side) for side in zip(*logs, strict=True))
    if rounds == 1:
        return Estimate(old, new, math.inf, 1)
    if rounds <= MOST_ROUNDS_AT_ONCE:
        variances = [statistics.variance(side) for side in zip(*logs, strict=True)]
        freedom = (rounds - 1) * (sum(variances) ** 2 / squares if (squares := sum(v**2 for v in variances)) else 2)
        margin = _student(max(round(freedom - 0.25), 1)) * math.sqrt(sum(variances) / rounds)
        return Estimate(old, new, math.hypot(margin, _LEAST_MARGIN), rounds)
    kept = [first - second for first, second in logs]
    winsorized = [kept[0]] * cut + kept + [kept[-1]] * cut
    error = math.sqrt(statistics.variance(winsorized) * (rounds - 1) / (len(kept) * (len(kept) - 1)))
    return Estimate(old, new, math.hypot(_student(len(kept) - 1) * error, _LEAST_MARGIN), rounds)


def _student(freedom: int) -> float:
    return _STUDENT[freedom - 1] if freedom <= len(_STUDENT) else 2.326 + 3.73 / freedom + 6.5 / freedom**2
