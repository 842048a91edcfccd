"""The step as it is now, with the profiler's time taken out. It knows nothing of findings, so rules may read it."""

from functools import cached_property

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from syncscope.graph import Graph
from syncscope.graph.arrays import median
from syncscope.graph.parallel.collectives import Collectives
from syncscope.graph.spans import Spans
from syncscope.graph.structure.host_rows import Row
from syncscope.replay.costs import Edit, current_costs
from syncscope.replay.engine import CycleError, Floats
from syncscope.replay.script import Script, write_script
from syncscope.replay.window import replayed_steps
from syncscope.replay.wiring import checked_wiring
from syncscope.trace import Ints

# The profiler's cost is known to about this factor, unless the trace has timings from before it attached.
_OVERHEAD_DOUBT = 1.4
_NOTABLE_OVERHEAD = 0.1
_TIMING_NOISE = 0.03
_LOADER_DOUBT = 0.15
# Below 0, the host was slower while it was timed than under the profiler.
_SCALES = (-0.5, 0.0, 0.5, 1.0, 1.5, 2.5)
_NO_FIXES = np.zeros((1, 0), dtype=bool)


class Baseline(Struct, frozen=True, dict=True):
    script: Script
    timings: Ints  # Steps that the recorder timed with no profiler attached
    overhead_scale: float
    replayed_ns: float

    @property
    def graph(self) -> Graph:
        return self.script.graph

    @property
    def step_ns(self) -> float:
        """A timing beats any estimate."""
        return self.timed_ns or self.replayed_ns

    @property
    def timed_ns(self) -> float:
        """0 with no timings. Their median leaves out the steps that wait for a burst of batches."""
        return max(median(self.timings), self.loader_ns) if len(self.timings) else 0

    @property
    def loader_ns(self) -> float:
        """The shortest step that the loader's workers can feed; 0 if that is not known."""
        return self.script.loader_ns / len(self.script.steps)

    @cached_property
    def fed_ns(self) -> float:
        """The step if no batch were late."""
        return _step_ns(replace(self.script, loader_ns=0), self.overhead_scale) if self.loader_ns else self.replayed_ns

    @property
    def gpu_step_ns(self) -> float:
        """The time in which some GPU works on a step, which no change on the host can beat."""
        return self.graph.work.spans(self.script.device.work).total / len(self.script.steps)

    @property
    def busy_share(self) -> float:
        return min(self.gpu_step_ns / self.step_ns, 1)

    @property
    def overhead_share(self) -> float:
        if loader := self.graph.loader:
            waiting = (loader.waits & self.graph.steps.span(self.script.steps)).total / len(self.script.steps)
            return max(1 - self.step_ns / max(self.recorded_step_ns - waiting, 1), 0)
        return max(1 - self.step_ns / max(self.recorded_step_ns, 1), 0)

    @property
    def host_is_estimated(self) -> bool:
        """The profiler slowed the host notably, and no timing says how fast it is without."""
        return not len(self.timings) and self.overhead_share > _NOTABLE_OVERHEAD

    @cached_property
    def _own_time(self) -> tuple[Floats, Floats]:
        """Recorded times, and how much the host has worked by each with no profiler."""
        host, costs = self.script.host, current_costs(self.script, self.overhead_scale, Edit())
        counts = self.script.does_the_step
        start, end = np.append(host.free_since, host.begin), np.append(host.begin, host.finish)
        cost = np.append(costs.gap * counts, costs.call * counts * (host.kind != Row.RETURN))
        rate = cost * (end > start) / np.maximum(end - start, 1)
        times = np.append(start, end)
        order = np.argsort(times, kind="stable")
        rates = np.cumsum(np.append(rate, -rate)[order])
        return times[order].astype(float), np.append(0, np.cumsum(rates[:-1] * np.diff(times[order])))

    def host_ns(self, spans: Spans) -> float:
        """The host's own time in these spans, for a step with no profiler. Waiting for the GPU is not in it."""
        worked = np.interp(spans.end, *self._own_time) - np.interp(spans.start, *self._own_time)
        return max(float(worked.sum()), 0) / len(self.script.steps)

    @cached_property
    def _unedited(self) -> tuple[float, float]:
        """The recorded step and its replay, both with the profiler's time in."""
        steps, finished = self.script.steps, self.graph.finished
        looped = _step_ns(self.script, None)
        if steps.start > 0:
            return int(finished[steps.stop] - finished[steps.start]) / len(steps), looped
        # The first step has no earlier one to measure from, so its one pass is checked instead.
        one_pass = checked_wiring(self.script, [], None, Edit(), loops=False).program.periods(_NO_FIXES)[0]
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


def find_baseline(graph: Graph, collectives: Collectives, like: Baseline | None = None) -> Baseline | None:
    """None where the steps cannot be replayed. `like` is that of the trace's usual steps, which the timings are of."""
    script = write_script(graph, collectives, replayed_steps(graph))
    recording = graph.trace.recording
    timings = np.array(recording.unprofiled_step_ns if recording and not like else (), dtype=np.int64)
    try:
        scale = like.overhead_scale if like else _calibrated_scale(script, median(timings))
        replayed = _step_ns(script, scale)
    except CycleError:
        return None
    return Baseline(script, timings, scale, replayed) if len(script.device) and replayed > 1 else None


def own_periods(graph: Graph) -> Ints:
    """Without the waits for a loader's workers, which come in bursts."""
    if graph.loader is None:
        return graph.periods
    waits = graph.loader.waits.within(graph.finished[:-1], graph.finished[1:])
    own: Ints = np.maximum(graph.periods - waits, 0)
    return own


def _step_ns(script: Script, scale: float | None) -> float:
    program = checked_wiring(script, [], scale, Edit(), loops=script.loops).program
    return max(float(program.periods(_NO_FIXES)[0]) / len(script.steps), 1)


def _calibrated_scale(script: Script, timed_ns: int) -> float:
    """Moves the scale towards that at which the replay matches the steps timed before the profiler attached.

    It goes only part of the way where the overhead moves the step little, beside the noise of those timings and of
    the recorded steps.
    """
    # A step that keeps the loader's pace tells nothing of the host's.
    if not timed_ns or abs(script.loader_ns / len(script.steps) / timed_ns - 1) < _LOADER_DOUBT:
        return 1.0
    script = replace(script, loader_ns=0)
    steps = {scale: _step_ns(script, scale) for scale in reversed(_SCALES)}
    matching = float(np.interp(timed_ns, list(steps.values()), list(steps)))
    estimate_doubt = (steps[0.5] - steps[1.5]) * (_OVERHEAD_DOUBT - 1)
    periods = own_periods(script.graph)[script.steps.start : script.steps.stop]
    noise = np.hypot(_TIMING_NOISE, periods.std() / max(periods.mean(), 1) / np.sqrt(len(periods)))
    trust = estimate_doubt**2 / (estimate_doubt**2 + (noise * timed_ns) ** 2)
    return float(1 + trust * (matching - 1))
