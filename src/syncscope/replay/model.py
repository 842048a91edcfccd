"""Step times under any set of fixes, each with its range and its doubts."""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import Literal, get_args

import numpy as np
from msgspec import Struct

from syncscope.findings.report import Confidence, Doubts
from syncscope.graph.arrays import distinct, pick
from syncscope.graph.structure.edge_kinds import Link
from syncscope.replay.baseline import Baseline
from syncscope.replay.costs import Edit, Remedy
from syncscope.replay.doubts import step_spread, weigh
from syncscope.replay.engine import Floats, Program
from syncscope.replay.wiring import Wiring, checked_wiring, wire
from syncscope.trace import Mask

Scenario = Collection[str]  # The keys of the remedies that it applies
_Outcome = Literal["likely", "worst", "best"]

_MOST_RANGES = 24
_OVERHEAD_DOUBT, _CALIBRATED_DOUBT = 1.15, 1.1  # On the profiler's share, without and with timings
_MODEL_DOUBT = 0.05
_HOST_DOUBT, _MOST_HOST_DOUBT = 1.12, 1.3  # A shared host's speed drifts by the first between runs
_NEW_OVERLAP = 0.02


class Gain(Struct, frozen=True):
    step_ns: float
    speedup: float
    low: float
    high: float
    confidence: Confidence | None = None
    doubts: Doubts | None = None


class _Host(Struct, frozen=True):
    """A host that the program may run on, beside the one that was recorded."""

    overhead: float = 1
    pace: float = 1


class Replay:
    def __init__(self, baseline: Baseline, remedies: Mapping[str, Remedy]) -> None:
        self.baseline, self.script, self.remedies = baseline, baseline.script, remedies
        self._column = {key: column for column, key in enumerate(remedies)}
        self._estimates = {key: remedy.estimate for key, remedy in remedies.items() if remedy.estimate}
        self._programs: dict[tuple[tuple[str, ...], _Outcome, _Host], Program] = {}

    def scenarios(self, sets: Sequence[Scenario]) -> Mask:
        applied = np.zeros((len(sets), len(self.remedies)), dtype=bool)
        for row, keys in zip(applied, sets, strict=True):
            row[[self._column[key] for key in keys]] = True
        return applied

    @cached_property
    def unprofiled(self) -> Wiring:
        """The program that switches every remedy but the estimates."""
        return self._wiring(_Host(), Edit())

    def edited(self, edit: Edit) -> Program:
        return self._wiring(_Host(), edit).program

    def outcomes(self, key: str) -> list[Program]:
        """With one estimate applied: its likely, worst and best."""
        return [self._program((key,), outcome, _Host(), None) for outcome in get_args(_Outcome)]

    def one_pass(self, keys: Scenario) -> Wiring:
        """With a node for each event."""
        edit = self._edit(self._estimated(keys), "likely")
        scale, loader = self.baseline.overhead_scale, self.script.graph.loader
        if loader and any(self.remedies[key].loader_ns is not None for key in keys):
            edit += Edit(host=[(loader.waits, 0)])
        return wire(self.script, list(self.remedies.values()), scale, edit, loops=False, folds=False)

    def _estimated(self, keys: Scenario) -> tuple[str, ...]:
        return tuple(key for key in self._estimates if key in keys)

    def _edit(self, estimated: tuple[str, ...], outcome: _Outcome) -> Edit:
        edits: list[Edit] = [getattr(self._estimates[key], outcome) for key in estimated]
        return sum(edits, Edit())

    def _wiring(self, host: _Host, edit: Edit) -> Wiring:
        paced = Edit(host=[(self.script.graph.steady, host.pace)] if host.pace != 1 else [])
        scale = self.baseline.overhead_scale * host.overhead
        return checked_wiring(self.script, list(self.remedies.values()), scale, edit + paced, loops=self.script.loops)

    def _program(self, estimated: tuple[str, ...], outcome: _Outcome, host: _Host, edit: Edit | None) -> Program:
        if edit is not None:
            return self._wiring(host, self._edit(estimated, outcome) + edit).program
        if not estimated and host == _Host():
            return self.unprofiled.program
        key = estimated, outcome if estimated else "likely", host
        if key not in self._programs:
            self._programs[key] = self._wiring(host, self._edit(estimated, outcome)).program
        return self._programs[key]

    def _replayed(self, sets: Sequence[Scenario], edit: Edit | None, host: _Host, outcome: _Outcome) -> Floats:
        batches: dict[tuple[str, ...], list[int]] = {}
        for at, keys in enumerate(sets):
            batches.setdefault(self._estimated(keys), []).append(at)
        steps = np.zeros(len(sets))
        for estimated, members in batches.items():
            program = self._program(estimated, outcome, host, edit)
            steps[members] = program.periods(self.scenarios([sets[at] for at in members]))
        return np.maximum(steps / len(self.script.steps), 1)

    def _speedups(
        self, sets: Sequence[Scenario], edit: Edit | None, host: _Host, outcome: _Outcome = "likely"
    ) -> Floats:
        now = self.baseline.replayed_ns if host == _Host() else self._replayed([()], None, host, "likely")[0]
        speedups: Floats = now / self._replayed(sets, edit, host, outcome)
        return speedups

    def steps_ns(self, sets: Sequence[Scenario], edit: Edit | None = None) -> Floats:
        return self.baseline.step_ns / self._speedups(sets, edit, _Host())

    def gains(self, sets: Sequence[Scenario], edit: Edit | None = None) -> list[Gain]:
        """Each range spans a slower and a faster host, and the worst and best of its estimates.

        Only the first sets are replayed on other hosts. The rest should be those that gain least.
        """
        speedups = self._speedups(sets, edit, _Host())
        ends = np.tile(speedups, (2, 1))
        tried = [at for at, keys in enumerate(sets) if at < _MOST_RANGES and (keys or edit)]
        estimated = [at for at, keys in enumerate(sets) if self._estimated(keys)]
        if tried:
            ends[:, tried] = [self._speedups([sets[at] for at in tried], edit, host) for host in self._other_hosts]
        # A gain peaks where the host and the GPU are even. Unless the host's speed is known, the peak is no promise.
        mean = np.exp(np.log([speedups, speedups, *ends]).mean(axis=0))
        central = np.minimum(speedups, mean) if self.baseline.host_is_estimated else speedups
        below, above = np.log(speedups / ends.min(axis=0)).clip(min=0), np.log(ends.max(axis=0) / speedups).clip(min=0)
        if estimated:
            # Independent doubts seldom go wrong together, so they add as squares.
            worst, best = (
                np.log(self._speedups([sets[at] for at in estimated], edit, _Host(), outcome) / speedups[estimated])
                for outcome in ("worst", "best")
            )
            below[estimated], above[estimated] = np.hypot(below[estimated], worst), np.hypot(above[estimated], best)
        figures = np.column_stack([central, speedups / np.exp(below), speedups * np.exp(above)]).tolist()
        return [self._gain(keys, edit, figures[at], traced=at < _MOST_RANGES) for at, keys in enumerate(sets)]

    @cached_property
    def _other_hosts(self) -> tuple[_Host, _Host]:
        overhead = _CALIBRATED_DOUBT if len(self.baseline.timings) else _OVERHEAD_DOUBT
        pace = min(max(_HOST_DOUBT, 1 + step_spread(self.baseline)), _MOST_HOST_DOUBT)
        return _Host(1 / overhead, pace), _Host(overhead, 1 / pace)

    def _gain(self, keys: Scenario, edit: Edit | None, figures: list[float], traced: bool) -> Gain:
        baseline, (speedup, low, high) = self.baseline, figures
        is_estimate = bool(self._estimated(keys))
        # An estimate's own range holds the model's doubt.
        margin = 0 if is_estimate and high > 1.2 * low else model_margin(speedup, baseline.error)
        margin += abs(baseline.replayed_ns / baseline.step_ns - 1) * min(abs(speedup - 1), 1)
        low, high = low / (1 + margin), high * (1 + margin)
        # A guess can miss a wait, and streams that never overlapped in the recording may then still take turns.
        if_in_turns = baseline.replayed_ns / max(baseline.gpu_step_ns, 1)
        shortens_work = is_estimate or (edit and edit.work)
        new_overlap = self._guesses and not shortens_work and speedup > if_in_turns * (1 + _NEW_OVERLAP)
        low = min(low, if_in_turns) if new_overlap else low
        if (loader := self.script.graph.loader) and loader.is_guess:
            low = min(low, speedup * baseline.fed_ns / baseline.replayed_ns)  # If its one wait never comes back
        low = low if edit else max(low, 1)
        guessed = self._guessed_on_path(keys) if self._guesses and traced else 0
        doubts, confidence = weigh(baseline, low, high, guessed, new_overlap=bool(new_overlap), is_estimate=is_estimate)
        return Gain(baseline.step_ns / speedup, speedup, low, high, confidence, doubts)

    @cached_property
    def _guesses(self) -> bool:
        """With one stream there is nothing to guess."""
        script, syncs = self.script, self.script.graph.syncs
        stated = pick(syncs.exact.astype(np.int64), script.host.sync[script.awaited >= 0])
        return len(distinct(script.device.stream)) > 1 and not (script.device.wait_is_exact.all() and stated.all())

    def _guessed_on_path(self, keys: Scenario) -> int:
        program = self.unprofiled.program
        return int((program.link[program.binding_edges(self.scenarios([keys])[0])] == Link.STREAM_WAIT).sum())


def model_margin(speedup: float, replay_error: float) -> float:
    """A small gain is known more exactly than a large one."""
    return (_MODEL_DOUBT + replay_error) * min(max(2 * abs(speedup - 1), 0.3), 1)
