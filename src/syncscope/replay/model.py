"""Step times under any set of fixes, with the profiler's time taken out."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from syncscope.graph import Graph
from syncscope.graph.arrays import median
from syncscope.graph.collectives import Collectives
from syncscope.replay.costs import Edit, Remedy
from syncscope.replay.engine import CycleError, Floats, Program
from syncscope.replay.script import Script, write_script
from syncscope.replay.throttling import STEEPEST_SLOPE, USUAL_SLOPE, tensor_core_bound_ns, throttled
from syncscope.replay.wiring import Wiring, wire
from syncscope.trace import Mask

# Replaying more than this adds time and no accuracy. One step is always replayed whole.
_MOST_LAUNCHES = 12_000
_MOST_SYNCS = 600
# The profiler's cost is known to about this factor, unless the trace has timings from before it attached.
_OVERHEAD_DOUBT = 1.4
_CALIBRATED_DOUBT = 1.15
_MODEL_DOUBT = 0.05
_LARGEST_OVERHEAD_SCALE = 3.0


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
    def _program(self) -> Program:
        return self.wiring(self.overhead_scale).program

    def _step(self, program: Program, sets: Sequence[Iterable[int]]) -> Floats:
        return np.maximum(program.periods(self.scenarios(sets)) / len(self.script.steps), 1)

    def steps_ns(self, sets: Sequence[Iterable[int]], edit: Edit | None = None) -> Floats:
        program = self._program if edit is None else self.wiring(self.overhead_scale, edit).program
        return self._throttled(self._step(program, sets), self.step_ns, USUAL_SLOPE, edit)

    @cached_property
    def step_ns(self) -> float:
        return float(self._step(self._program, [()])[0])

    @cached_property
    def _tensor_core_ns(self) -> float:
        return tensor_core_bound_ns(self.script)

    def _throttled(self, steps: Floats, now: float, slope: float, edit: Edit | None) -> Floats:
        return steps if edit and edit.work else throttled(steps, now, self._tensor_core_ns, slope)

    def gains(self, sets: Sequence[Sequence[int]], edit: Edit | None = None) -> list[Gain]:
        """Each range spans less and more profiler overhead and throttling, widened by the replay's own error."""
        steps = self.steps_ns(sets, edit)
        speedups = [self.step_ns / steps]
        doubt = _CALIBRATED_DOUBT if self._timed_ns else _OVERHEAD_DOUBT
        for scale in (self.overhead_scale / doubt, self.overhead_scale * doubt):
            program = self.wiring(scale).program
            now = float(self._step(program, [()])[0])
            edited = self._step(program if edit is None else self.wiring(scale, edit).program, sets)
            speedups += [now / self._throttled(edited, now, slope, edit) for slope in (0, STEEPEST_SLOPE)]
        margin = (_MODEL_DOUBT + self.error) * np.clip(2 * np.abs(speedups[0] - 1), 0.3, 1)
        low, high = np.min(speedups, axis=0) * (1 - margin), np.max(speedups, axis=0) * (1 + margin)
        if edit is None:
            low = np.maximum(low, 1)
        return [Gain(*map(float, row)) for row in zip(steps, speedups[0], low, high, strict=True)]

    @cached_property
    def _unedited(self) -> tuple[float, float]:
        """The recorded step and its replay, both with the profiler's time in."""
        graph, steps = self.script.graph, self.script.steps
        bounds = graph.steps.bounds[[steps.start, steps.stop]].tolist()
        began, ended = (max(bound, graph.work.end[graph.work.launched < bound].max(initial=0)) for bound in bounds)
        looped = float(self._step(self.wiring(None).program, [()])[0])
        if steps.start > 0:
            return int(ended - began) / len(steps), looped
        # The first step has no earlier one to measure from, so its one pass is checked instead.
        one_pass = self.wiring(None, loops=False).program.periods(self.scenarios([()]))[0]
        return float(looped * (ended - bounds[0]) / max(one_pass, 1)), looped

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
        """The scale at which the replay takes as long as the steps that were timed before the profiler attached."""
        if not self._timed_ns:
            return 1.0

        def step_at(scale: float) -> float:
            return float(self._step(self.wiring(scale).program, [()])[0])

        low, high = 0.0, _LARGEST_OVERHEAD_SCALE
        longest, shortest = step_at(low), step_at(high)
        # Where the overhead barely moves the step, the timings' noise would set the scale.
        if longest - shortest < 0.05 * longest or abs(step_at(1) / self._timed_ns - 1) < 0.01:
            return 1.0
        target = np.clip(self._timed_ns, 1.01 * shortest, longest)
        for _ in range(7):
            middle = (low + high) / 2
            low, high = (middle, high) if step_at(middle) > target else (low, middle)
        return (low + high) / 2
