"""The order in which to fix things, with the groups that pay only together."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from syncscope.replay.engine import Floats

StepTimes = Callable[[Sequence[Iterable[int]]], Floats]

WORTHWHILE = 1.03
_MOST_STAGES = 6
_SHORTLIST = 24
_PAIR_SHORTLIST = 10
# A stage must bring this share of what is left to gain, or else a larger group is tried.
_FAIR_SHARE = 0.12


@dataclass(frozen=True)
class Stage:
    fixes: tuple[int, ...]
    step_ns: float
    best_alone: float  # The speedup of its best member, on top of the earlier stages


def make_plan(step_times: StepTimes, candidates: Sequence[int]) -> list[Stage]:
    """`candidates` come most promising first. Each stage takes at most four batches of replays."""
    now, best = step_times([(), candidates])
    done: list[int] = []
    left = list(candidates)
    plan: list[Stage] = []
    while left and now / best >= WORTHWHILE:
        enough = now - max(_FAIR_SHARE * (now - best), now * (1 - 1 / WORTHWHILE) / 2)
        shortlist = left[:_SHORTLIST]
        alone = dict(zip(shortlist, step_times([[*done, fix] for fix in shortlist]), strict=True))
        group: tuple[int, ...] = (min(alone, key=alone.__getitem__),)
        step = alone[group[0]]
        last_stage = len(plan) == _MOST_STAGES - 1
        if step > enough and len(left) > 1 and not last_stage:
            pairs = list(combinations(left[:_PAIR_SHORTLIST], 2))
            times = step_times([[*done, *pair] for pair in pairs])
            group, step = pairs[int(times.argmin())], times.min()
        if step > enough or last_stage:
            group, step = _all_that_matter(step_times, done, left, best)
        fastest_member = min((alone[fix] for fix in group if fix in alone), default=now)
        plan.append(Stage(group, float(step), float(now / fastest_member)))
        done, left, now = [*done, *group], [fix for fix in left if fix not in group], step
    return plan


def _all_that_matter(
    step_times: StepTimes, done: list[int], left: list[int], best: float
) -> tuple[tuple[int, ...], float]:
    without_each = step_times([[*done, *left[:at], *left[at + 1 :]] for at in range(len(left))])
    needed = [fix for fix, step in zip(left, without_each, strict=True) if step > best * 1.002]
    # Where either of two fixes would do, or each brings very little, none looks needed: add until it is enough.
    others = [fix for fix, step in zip(left, without_each, strict=True) if step <= best * 1.002]
    sizes = sorted({0, len(others), *np.geomspace(1, len(others) + 1, 16).astype(int).clip(max=len(others)).tolist()})
    times = step_times([[*done, *needed, *others[:size]] for size in sizes])
    first = int((times <= best * 1.01).argmax())
    return (*needed, *others[: sizes[first]]), float(times[first])
