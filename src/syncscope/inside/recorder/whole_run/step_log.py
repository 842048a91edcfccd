"""The times of any number of steps, in bounded memory."""

import math
from collections import deque
from itertools import accumulate
from typing import Any

_MOST_STRETCHES = 512
_RECENT_STEPS = 512
_MOST_UNTIMED = 64
_BINS_PER_E = 200  # So the median is good to half a percent.


class StepLog:
    def __init__(self) -> None:
        self.recent: deque[tuple[int, int]] = deque(maxlen=_RECENT_STEPS)  # Number and time
        self.untimed: deque[range] = deque(maxlen=_MOST_UNTIMED)
        self.steps = 0
        self.total_ns = 0
        self._width = 1
        self._stretches: list[list[int]] = []  # First step, steps, total, on the host, longest
        self._bins: dict[int, list[int]] = {}  # Steps and total, by the logarithm of the time

    @property
    def mean_ns(self) -> float:
        return self.total_ns / max(self.steps, 1)

    def add(self, step: int, time_ns: int, host_ns: int) -> None:
        self.recent.append((step, time_ns))
        self.steps += 1
        self.total_ns += time_ns
        in_bin = self._bins.setdefault(int(math.log(time_ns) * _BINS_PER_E), [0, 0])
        in_bin[0] += 1
        in_bin[1] += time_ns
        self._extend(self._stretches, [step, 1, time_ns, host_ns, time_ns])
        if len(self._stretches) > _MOST_STRETCHES:
            self._width *= 2
            wider: list[list[int]] = []
            for stretch in self._stretches:
                self._extend(wider, stretch)
            self._stretches = wider

    def skip(self, step: int) -> None:
        first = self.untimed.pop().start if self.untimed and self.untimed[-1].stop == step else step
        self.untimed.append(range(first, step + 1))

    def stored(self) -> dict[str, Any]:
        return {
            "stretches": list(self._stretches),
            "median_ns": self._median_ns(),
            "untimed": [(each.start, each.stop) for each in self.untimed],
        }

    def _extend(self, stretches: list[list[int]], new: list[int]) -> None:
        if stretches and (last := stretches[-1])[0] // self._width == new[0] // self._width:
            stretches[-1] = [last[0], last[1] + new[1], last[2] + new[2], last[3] + new[3], max(last[4], new[4])]
        else:
            stretches.append(new)

    def _median_ns(self) -> int:
        bins = [self._bins[key] for key in sorted(self._bins)]
        reached = list(accumulate(steps for steps, _ in bins))
        middle = (
            next(total // steps for (steps, total), below in zip(bins, reached, strict=True) if below > rank)
            for rank in ((reached[-1] - 1) // 2, reached[-1] // 2)
        )
        return sum(middle) // 2
