"""Step times under any set of fixes, with the profiler's time taken out."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from syncscope.graph import Graph
from syncscope.graph.arrays import median
from syncscope.graph.collectives import Collectives
from syncscope.replay.costs import Edit, Remedy
from syncscope.replay.engine import CycleError, Floats, Program
from syncscope.replay.script import Script, write_script
from syncscope.replay.throttling import estimate_throttling
from syncscope.replay.wiring import Wiring, wire
from syncscope.trace import Mask

# Replaying more than this adds time and no accuracy. One step is always replayed whole.
_MOST_LAUNCHES = 12_000
_MOST_SYNCS = 600
_MOST_RANGES = 24
# The profiler's cost is known to about this factor, unless the trace has timings from before it attached.
_OVERHEAD_DOUBT = 1.4
_CALIBRATED_DOUBT = 1.15
_MODEL_DOUBT = 0.05
_HOST_DOUBT = 1.12  # A shared host's speed drifts by this much between runs
_TIMING_NOISE = 0.03


@dataclass(frozen=True)
class Gain:
    step_ns: float
    speedup: float
    low: float
    high: float


def replayed_steps(graph: Graph) -> range:
    """As many of the steady steps as are worth replaying."""
    steady, syncs = graph.steps.steady, graph.syncs
    launches = np.cumsum(graph.steps.count(graph.work.launched)[steady.start : steady.stop])
    waits = np.cumsum(graph.steps.count(syncs.start)[steady.start : steady.stop])
    fitting = int(((launches <= _MOST_LAUNCHES) & (waits <= _MOST_SYNCS)).sum())
    return steady[: max(fitting, 1)]


class Replay:
    """A scenario is the set of remedies that it applies, by their positions."""

    def __init__(self, script: Script, remedies: Sequence[Remedy], overhead_scale: float | None = None) -> None:
        self.script, self.remedies = script, remedies
        self._loops = script.graph.steps.source != "none"
        self._throttling = estimate_throttling(script)
        recording = script.graph.trace.recording
        self._timed_ns = median(np.array(recording.unprofiled_step_ns)) if recording else 0
        self.overhead_scale = self._calibrate() if overhead_scale is None else overhead_scale

    @classmethod
    def of(cls, graph: Graph, collectives: Collectives, remedies: Sequence[Remedy]) -> "Replay":
        return cls(write_script(graph, collectives, replayed_steps(graph)), remedies)

    def scenarios(self, sets: Sequence[Iterable[int]]) -> Mask:
        applied = np.zeros((len(sets), len(self.remedies)), dtype=bool)
        for row, numbers in zip(applied, sets, strict=True):
            row[list(numbers)] = True
        return applied

    def wiring(self, scale: float | None, edit: Edit | None = None, loops: bool | None = None) -> Wiring:
        loops = self._loops if loops is None else loops
        wiring = wire(self.script, self.remedies, scale, edit or Edit(), loops=loops, folds=True)
        try:
            wiring.program.check_order()
        except CycleError:
            # Folding merges times that threads which interleave tightly can tell apart.
            wiring = wire(self.script, self.remedies, scale, edit or Edit(), loops=loops, folds=False)
            wiring.program.check_order()
        return wiring

    @cached_property
    def unprofiled(self) -> Wiring:
        return self.wiring(self.overhead_scale)

    def _step(self, program: Program, sets: Sequence[Iterable[int]]) -> Floats:
        return np.maximum(program.periods(self.scenarios(sets)) / len(self.script.steps), 1)

    def _step_now(self, scale: float | None, edit: Edit | None = None) -> float:
        return float(self._step(self.wiring(scale, edit).program, [()])[0])

    @cached_property
    def step_ns(self) -> float:
        return float(self._step(self.unprofiled.program, [()])[0])

    def steps_ns(self, sets: Sequence[Iterable[int]], edit: Edit | None = None) -> Floats:
        wiring = self.unprofiled if edit is None else self.wiring(self.overhead_scale, edit)
        return self._throttled(self._step(wiring.program, sets), self.step_ns, edit)

    def _throttled(self, steps: Floats, now: float, edit: Edit | None, strength: float = 1) -> Floats:
        return steps if edit and edit.work else self._throttling.slowed(steps, now, strength)

    def gains(self, sets: Sequence[Sequence[int]], edit: Edit | None = None) -> list[Gain]:
        """Each range spans a slower and a faster host, with no throttling and with twice the usual.

        Only the first sets are replayed that way. The rest should be those that gain least, and get the margin alone.
        """
        steps = self.steps_ns(sets, edit)
        speedups = np.tile(self.step_ns / steps, (5, 1))
        tried = sets[:_MOST_RANGES]
        doubt = _CALIBRATED_DOUBT if self._timed_ns else _OVERHEAD_DOUBT
        for row, scale, pace in ((1, 1 / doubt, _HOST_DOUBT), (3, doubt, 1 / _HOST_DOUBT)):
            scale, paced = scale * self.overhead_scale, (self.script.graph.steady, pace)
            if edit is None:
                times = self._step(self.wiring(scale, Edit(host=[paced])).program, [(), *tried])
                now, edited = float(times[0]), times[1:]
            else:
                now = self._step_now(scale, Edit(host=[paced]))
                edited = self._step(self.wiring(scale, replace(edit, host=[*edit.host, paced])).program, tried)
            speedups[row : row + 2, : len(tried)] = [now / self._throttled(edited, now, edit, each) for each in (0, 2)]
        margin = np.array([model_margin(each, self.error) for each in speedups[0]])
        low, high = np.min(speedups, axis=0) * (1 - margin), np.max(speedups, axis=0) * (1 + margin)
        if edit is None:
            low = np.maximum(low, 1)
        return [Gain(*map(float, row)) for row in zip(steps, speedups[0], low, high, strict=True)]

    @cached_property
    def _unedited(self) -> tuple[float, float]:
        """The recorded step and its replay, both with the profiler's time in."""
        steps, finished = self.script.steps, self.script.graph.finished
        looped = self._step_now(None)
        if steps.start > 0:
            return int(finished[steps.stop] - finished[steps.start]) / len(steps), looped
        # The first step has no earlier one to measure from, so its one pass is checked instead.
        one_pass = self.wiring(None, loops=False).program.periods(self.scenarios([()]))[0]
        return float(looped * (finished[steps.stop] - self.script.origin_ns) / max(one_pass, 1)), looped

    @property
    def recorded_step_ns(self) -> float:
        return self._unedited[0]

    @property
    def error(self) -> float:
        recorded, replayed = self._unedited
        return abs(replayed / max(recorded, 1) - 1)

    @property
    def unexplained_share(self) -> float:
        """Waiting whose cause the trace does not show, such as another process on the GPU."""
        script = self.script
        waiting = script.device.unexplained_ns + int(script.unexplained_ns.sum())
        return waiting / max(self.recorded_step_ns * len(script.steps), 1)

    def _calibrate(self) -> float:
        """Moves the scale towards that at which the replay matches the steps timed before the profiler attached.

        It goes only part of the way where the overhead moves the step little, beside the noise of those timings.
        """
        if not self._timed_ns:
            return 1.0
        scales = [0.0, 0.5, 1.0, 1.5, 2.5]
        steps = [self._step_now(scale) for scale in scales]
        matching = float(np.interp(self._timed_ns, steps[::-1], scales[::-1]))
        estimate_doubt = (steps[1] - steps[3]) * (_OVERHEAD_DOUBT - 1)
        trust = estimate_doubt**2 / (estimate_doubt**2 + (_TIMING_NOISE * self._timed_ns) ** 2)
        return 1 + trust * (matching - 1)


def model_margin(speedup: float, replay_error: float) -> float:
    """A small gain is known more exactly than a large one."""
    return (_MODEL_DOUBT + replay_error) * min(max(2 * abs(speedup - 1), 0.3), 1)
