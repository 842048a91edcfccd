"""Which changes to time next, and which to keep. A pure function of the trials so far.

Every trial is of a whole patch against the original, so each one that passes is a patch that can be handed over.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal

from syncscope.findings.fixes import Outcome
from syncscope.fixes.change import Change, Rung, Safety

Patch = tuple[Change, ...]
Purpose = Literal["plan", "split", "ladder", "tidy"]

_SAME_PACE = 1.04  # Two trials of one patch differ by this much.
# With such a gain from a graph of the whole step, the host is out of the way, and lower rungs are not worth a trial.
_ENOUGH = {Rung.MODEL_CALLS: 1.5, Rung.COMPILE: 2.0}
# But a step that is still long is mostly kernels, which compiling fuses. That takes a larger gain to rule out.
_LONG_STEP_MS, _ENOUGH_FOR_LONG_STEP = 10, 3.0
_SHORT_STEP_MS = 3  # A graph's step that is shorter than this is mostly the host's work around it.
_HARMED, _NO_GAIN, _UNKNOWN_GAIN = 0.9, 1.02, 1.1


@dataclass(frozen=True)
class Trial:
    outcome: Outcome  # "kept" if it is faster and agrees
    reason: str = ""
    speedup: float = 1.0
    step_ms: float = 1.0  # With the patch

    @property
    def is_sound(self) -> bool:
        return self.outcome in ("kept", "no-gain")


@dataclass(frozen=True)
class Dropped:
    outcome: Outcome
    reason: str
    patch: Patch | None = None  # The trial that showed it


@dataclass
class Decision:
    best: Patch = ()
    next: Patch | None = None  # None once there is nothing more to learn
    purpose: Purpose = "plan"
    dropped: dict[Change, Dropped] = field(default_factory=dict)


def decide(changes: Sequence[Change], trials: Mapping[Patch, Trial], fit: Callable[[Patch], Patch]) -> Decision:
    """`fit` leaves out each change that cannot be made together with those before it."""
    schedule = _Schedule(changes, trials, fit)
    with suppress(_UntriedError):
        schedule.run()
    decision = schedule.decision
    decision.dropped = {change: why for change, why in decision.dropped.items() if change not in decision.best}
    return decision


def whole_plan(changes: Sequence[Change], fit: Callable[[Patch], Patch]) -> Patch:
    """The first patch to try."""
    return decide(changes, {}, fit).next or ()


class _UntriedError(Exception):
    """The schedule has come to a trial that is yet to be made."""


class _Schedule:
    def __init__(self, changes: Sequence[Change], trials: Mapping[Patch, Trial], fit: Callable[[Patch], Patch]) -> None:
        self.decision = Decision()
        self._order = sorted(changes, key=lambda change: change.rung or math.inf)
        self._trials, self._fit = trials, fit

    def run(self) -> None:
        rungs = [change for change in self._order if change.rung]
        rest = [change for change in self._order if not change.rung]
        sound: list[Change] = []
        for rung in rungs:
            if rung.rung is Rung.COMPILED_STEP and not self.decision.best:
                self._drop([rung], "not-tried", "The graph of the whole step gained nothing without it.")
                continue
            if self._is_outdone(rung, sound):
                self._drop([rung], "not-tried", "The graph of the whole step leaves it little to gain.")
                continue
            purpose: Purpose = "plan" if rung is rungs[0] else "ladder"
            rest = self._without_suspects(rung, rest, purpose)
            trial = self._try([rung, *rest], purpose)
            if trial.is_sound and trial.speedup < _HARMED and not self.decision.best:
                rest = self._harmless_part(rung, rest)
            elif not trial.is_sound:
                # It has most to gain, and is the likeliest to fail.
                alone = self._try([rung], "split")
                if not alone.is_sound or alone.speedup < _HARMED:
                    self._blame([rung], self._patch([rung]))
                    continue
                rest = self._sound_part([rung], rest)
            sound.append(rung)
        if not self.decision.best:
            rest = self._sound_part([], rest, "ladder" if rungs else "plan")
        # What adds work of its own can hide the gain of all the rest.
        free = [change for change in rest if not change.may_cost]
        for patch in ([*sound[:1], *free], free):
            if not self.decision.best:
                self._try(patch, "split")
        for rung in sound:
            self._lost([rung], self._patch([rung, *rest]))
        self._lost(self._patch(rest), self._patch(rest))
        self._tidy()

    def _without_suspects(self, rung: Change, changes: list[Change], purpose: Purpose) -> list[Change]:
        """An error that points to an edit spares the search by halves."""
        trial = self._try([rung, *changes], purpose)
        others = [each for each in changes if not any(words in trial.reason for words in each.error_words)]
        if trial.outcome != "crashed" or others == changes or self._try([rung, *others], "split").outcome == "crashed":
            return changes
        self._blame([each for each in changes if each not in others], self._patch([rung, *changes]))
        return others

    def _is_outdone(self, rung: Change, sound: list[Change]) -> bool:
        best = self.decision.best
        if not (best and best[0].rung and best[0].rung.holds_the_step) or rung.rung is None:
            return False
        trial = self._trials[best]
        if rung.rung is Rung.COMPILED_STEP:
            return trial.step_ms < _SHORT_STEP_MS
        was_fused = any(each.rung is Rung.COMPILED_STEP for each in sound)
        may_fuse = rung.rung is Rung.COMPILE and trial.step_ms >= _LONG_STEP_MS and not was_fused
        return trial.speedup >= (_ENOUGH_FOR_LONG_STEP if may_fuse else _ENOUGH.get(rung.rung, math.inf))

    def _harmless_part(self, rung: Change, changes: list[Change]) -> list[Change]:
        """An edit that makes the plan slower would do so on each rung."""
        part = [change for change in changes if not change.may_cost]
        if self._try([rung, *part], "split").outcome != "kept":
            return changes
        for change in (each for each in changes if each.may_cost):
            self._try([rung, *part, change], "split")
            if change in self.decision.best:
                part.append(change)
            else:
                self._lost([change], self._patch([rung, *part, change]))
        return part

    def _sound_part(self, base: list[Change], group: list[Change], purpose: Purpose = "split") -> list[Change]:
        """All of `group` that neither fails nor differs on top of `base`. Only a group that does is split."""
        trial = self._try([*base, *group], purpose)
        if trial.is_sound or not group:
            return group
        # Where nothing could be compared, no smaller patch would do better.
        if len(group) == 1 or (trial.outcome == "unverified" and not base):
            self._blame(group, self._patch([*base, *group]))
            return []
        ranked = sorted(group, key=lambda change: (change.safety is not Safety.SAFE, change.redraws, change.may_cost))
        first = self._sound_part(base, ranked[: len(group) // 2])
        return first + self._sound_part(base + first, ranked[len(group) // 2 :])

    def _tidy(self) -> None:
        """Drops what adds nothing, beginning with the likeliest."""
        ranked = sorted(self.decision.best, key=_expected_gain)
        idle = [change for change in ranked if _expected_gain(change) < _NO_GAIN]
        groups = [idle, *([change] for change in ranked if change not in idle)]
        while groups:
            group, best = groups.pop(0), self.decision.best
            smaller = tuple(change for change in best if change not in group)
            if group and smaller:
                trial = self._result(smaller, "tidy")
                # Against the fastest of all, or many small losses would add up.
                if trial.outcome == "kept" and all(_lead(trial, each) * _SAME_PACE >= 1 for each in self._passed(best)):
                    self.decision.best = smaller
                    self._drop(group, "no-gain", "The patch is as fast without this.")
                    continue
            if len(group) > 1:
                groups[:0] = [group[: len(group) // 2], group[len(group) // 2 :]]

    def _passed(self, best: Patch) -> list[Trial]:
        return [each for patch, each in self._trials.items() if each.outcome == "kept" and {*patch} >= {*best}]

    def _try(self, changes: Iterable[Change], purpose: Purpose) -> Trial:
        if not (patch := self._patch(changes)):
            return Trial("no-gain")
        trial, best = self._result(patch, purpose), self.decision.best
        if trial.outcome == "kept":
            # More changes on top of the best stay until tidying shows that they add nothing.
            least = 1 / _SAME_PACE if {*patch} > {*best} else _SAME_PACE
            if not best or _lead(trial, self._trials[best], at_most={*patch} > {*best}) >= least:
                self._lost([change for change in best if change not in patch], best)
                self.decision.best = patch
        return trial

    def _result(self, patch: Patch, purpose: Purpose) -> Trial:
        if patch not in self._trials:
            self.decision.next, self.decision.purpose = patch, purpose
            raise _UntriedError
        return self._trials[patch]

    def _patch(self, changes: Iterable[Change]) -> Patch:
        chosen = set(changes)
        return self._fit(tuple(change for change in self._order if change in chosen))

    def _blame(self, changes: Iterable[Change], patch: Patch) -> None:
        self._drop(changes, self._trials[patch].outcome, self._trials[patch].reason, patch)

    def _lost(self, changes: Iterable[Change], patch: Patch) -> None:
        """For sound changes, which may yet be in the best patch."""
        trial = self._trials.get(patch)
        reason = trial.reason if trial and trial.outcome == "no-gain" else "The patch that is kept is faster."
        self._drop([each for each in changes if each not in self.decision.best or trial], "no-gain", reason, patch)

    def _drop(self, changes: Iterable[Change], outcome: Outcome, reason: str, patch: Patch | None = None) -> None:
        self.decision.dropped |= dict.fromkeys(changes, Dropped(outcome, reason, patch))


def _lead(trial: Trial, other: Trial, *, at_most: bool = False) -> float:
    """How much faster it is, at least. A speedup has the original's noise in it, and a step's time the machine's."""
    return (max if at_most else min)(trial.speedup / other.speedup, other.step_ms / trial.step_ms)


def _expected_gain(change: Change) -> float:
    if change.rung:
        return math.inf
    gains = [finding.predicted_speedup for finding in change.findings if finding.predicted_speedup]
    return math.prod(gains) if gains else _UNKNOWN_GAIN
