"""The order in which to fix things, with the groups that pay only together."""

from collections.abc import Callable, Sequence
from itertools import combinations

import numpy as np
from msgspec import Struct

from syncscope.findings.report import WORTHWHILE
from syncscope.replay.engine import Floats

StepTimes = Callable[[Sequence[Sequence[str]]], Floats]

_MOST_STAGES = 6
_SHORTLIST = 24
_PAIR_SHORTLIST = 8
_MOST_LEFT_OUT = 64
# A stage must bring this share of what is left to gain, or else a larger group is tried.
_FAIR_SHARE = 0.12


class Stage(Struct, frozen=True):
    fixes: tuple[str, ...]
    step_ns: float
    best_alone: float  # The speedup of its best member, on top of the earlier stages


def make_plan(step_times: StepTimes, candidates: Sequence[str], last_resorts: Sequence[str] = ()) -> list[Stage]:
    """`candidates` come most promising first. `last_resorts` are considered only once those have no more to give."""
    plan: list[Stage] = []
    done: list[str] = []
    for offered in (candidates, [*last_resorts, *candidates])[: 1 + bool(last_resorts)]:
        left = [fix for fix in offered if fix not in done]
        now, best = step_times([done, [*done, *left]])
        while left and now / best >= WORTHWHILE:
            plan.append(_next_stage(step_times, done, left, now, best, must_finish=len(plan) >= _MOST_STAGES - 1))
            group, now = plan[-1].fixes, plan[-1].step_ns
            done, left = [*done, *group], [fix for fix in left if fix not in group]
    return plan


def _next_stage(
    step_times: StepTimes, done: list[str], left: list[str], now: float, best: float, must_finish: bool
) -> Stage:
    groups = [*((fix,) for fix in left[:_SHORTLIST]), *combinations(left[:_PAIR_SHORTLIST], 2)]
    saved = dict(zip(groups, now - step_times([[*done, *group] for group in groups]), strict=True))
    # A pair is worth naming only where it saves clearly more than its two members do apart.
    telling = [each for each in groups if len(each) == 1 or saved[each] > 1.5 * (saved[each[:1]] + saved[each[1:]])]
    group = max(telling, key=lambda each: saved[each] / len(each))
    step = now - saved[group]
    if must_finish or saved[group] < max(_FAIR_SHARE * (now - best), 0.01 * now):
        group, step = _all_that_matter(step_times, done, left, best)
    return Stage(group, float(step), float(now / (now - max(saved.get((fix,), 0) for fix in group))))


def _all_that_matter(
    step_times: StepTimes, done: list[str], left: list[str], best: float
) -> tuple[tuple[str, ...], float]:
    tried = left[:_MOST_LEFT_OUT]
    without_each = step_times([[*done, *left[:at], *left[at + 1 :]] for at in range(len(tried))])
    needed = [fix for fix, step in zip(tried, without_each, strict=True) if step > best * 1.002]
    # Where either of two fixes would do, or each brings very little, none looks needed: add until it is enough.
    others = [fix for fix in left if fix not in needed]
    sizes = sorted({0, len(others), *np.geomspace(1, len(others) + 1, 16).astype(int).clip(max=len(others)).tolist()})
    times = step_times([[*done, *needed, *others[:size]] for size in sizes])
    first = int((times <= best * 1.01).argmax())
    return (*needed, *others[: sizes[first]]), float(times[first])
