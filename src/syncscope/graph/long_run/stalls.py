"""What makes some steps of a whole run slow.

The clocks give the time that slow steps lost. Samples share it out: a place gets its part of the slow steps, less
its part of as many usual steps.
"""

from statistics import fmean, median

from msgspec import Struct, field

from syncscope.graph.long_run.stall_kinds import StallKind, kind_of
from syncscope.recorded.run_log import SampledPlace, Stack, WatchedRun
from syncscope.support.recurrence import Beat, find_beat, slow_beats
from syncscope.trace import SourceFrame

_LEAST_SHARE, _LARGE_SHARE = 0.01, 0.5
_VAGUE = ("other", "inference", "data-loading")
_LEAST_SAMPLES = 3
_MOST_CAUSES = 64
_LEAST_OWN_EXCESS = 0.6  # A line that is only somewhat slower in slow steps is the machine's noise.
_LEAST_TOGETHER = 0.8
_USUAL_FUNCTION_SHARE = 0.25
_PLACES_TRIED = 3
_MOST_SAMPLING_ERROR = 2.5


class Stall(Struct, frozen=True):
    kind: StallKind
    stack: Stack  # The one that most samples found
    location: SourceFrame | None  # The user's line; None for an automatic garbage collection
    count: int  # Steps that had it
    period: int | None  # In steps, where it keeps one
    lost_ns: float  # Over the timed steps
    usual_ns: float  # Of one such step
    share: float  # Of their time
    window_steps: tuple[int, ...]  # The trace's steps that have it
    beat: Beat | None = None
    sampled_steps: tuple[int, ...] = ()  # The latest of those in which samples found it

    def falls_in(self, steps: range) -> bool:
        return self.beat.count_in(steps) > 0 if self.beat else any(step in steps for step in self.sampled_steps)

    @property
    def in_window(self) -> bool:
        return bool(self.window_steps)

    @property
    def is_slow_call(self) -> bool:
        """Extra calls of a model keep a period. Without one, the usual call was slow."""
        return self.kind == "inference" and not self.period


class _Cause(Struct):
    kind: StallKind
    line: SourceFrame | None
    places: list[tuple[float, float, SampledPlace]] = field(default_factory=list)  # Excess, time in slow steps

    @property
    def lost_ns(self) -> float:
        return sum(excess for excess, _, _ in self.places)

    @property
    def heaviest(self) -> list[SampledPlace]:
        return [place for _, _, place in sorted(self.places, key=lambda each: -each[0])[:_PLACES_TRIED]]

    @property
    def steps(self) -> list[int]:
        return sorted({step for _, _, place in self.places for step in place.latest})

    @property
    def stands_out(self) -> bool:
        return self.lost_ns >= _LEAST_OWN_EXCESS * sum(slow for _, slow, _ in self.places)


def find_stalls(run: WatchedRun) -> list[Stall]:
    """Largest first. One that came only once is kept if its kind is known, or it took much of the run."""
    beats = list(slow_beats(run.slow.latest, run.end_step, run.untimed))
    causes = [(each, _beat(run, each, beats)) for each in _joined(run, _causes(run), beats) if _is_well_sampled(each)]
    stalls = [
        _stall(run, cause, beat, [theirs for other, theirs in causes if theirs and other is not cause])
        for cause, beat in causes
    ]
    kept = [each for each in stalls if each.count > 1 or each.kind not in _VAGUE or each.share > _LARGE_SHARE]
    return sorted((each for each in kept if each.share >= _LEAST_SHARE), key=lambda each: -each.share)


def slow_in_window(run: WatchedRun, beat: Beat, excess_ns: float) -> list[int]:
    """The trace's steps that were due to be slow, and were."""
    usual = sorted(run.window_host_ns)[(len(run.window) - 1) // 2] if run.window else 0
    timed = zip(run.window, run.window_host_ns, strict=True)
    return [step for step, host_ns in timed if beat.falls_on(step) and host_ns - usual >= excess_ns / 3]


def _is_well_sampled(cause: _Cause) -> bool:
    return sum(place.slow_samples for _, _, place in cause.places) >= _LEAST_SAMPLES


def _causes(run: WatchedRun) -> list[_Cause]:
    """One for each kind at each of the user's lines."""
    in_slow, in_usual = sum(each.slow_ns for each in run.places), sum(each.usual_ns for each in run.places)
    usual_functions = _usual_functions(run, in_usual)
    causes: dict[tuple[StallKind, SourceFrame | None], _Cause] = {}
    for place in run.places:
        slow = run.slow.total_ns * place.slow_ns / max(in_slow, 1)
        expected = (run.slow.total_ns - run.slow.excess_ns) * place.usual_ns / max(in_usual, 1)
        kind, line = kind_of(place, usual_functions)
        causes.setdefault((kind, line), _Cause(kind, line)).places.append((slow - expected, slow, place))
    for (kind, line), restart in list(causes.items()):
        # The wait for an epoch's first batch is part of the restart.
        if kind == "loader-restart" and restart.lost_ns > 0 and (wait := causes.pop(("data-loading", line), None)):
            restart.places += wait.places
    found = (each for each in causes.values() if each.lost_ns > 0 and each.stands_out)
    return sorted(found, key=lambda each: -each.lost_ns)[:_MOST_CAUSES]


def _usual_functions(run: WatchedRun, in_usual: int) -> set[tuple[str, str]]:
    times: dict[tuple[str, str], int] = {}
    for place in run.places:
        for function in {(frame.file, frame.function) for frame in place.stack}:
            times[function] = times.get(function, 0) + place.usual_ns
    return {function for function, time in times.items() if time >= _USUAL_FUNCTION_SHARE * in_usual}


def _joined(run: WatchedRun, causes: list[_Cause], beats: list[Beat]) -> list[_Cause]:
    """An evaluation or a rollout runs many lines, which are one stall if they come in the same steps."""
    order = {"evaluation": 0, "inference": 1, "other": 2}
    leads: list[tuple[_Cause, set[int], Beat | None]] = []
    for cause in sorted((each for each in causes if each.kind in order), key=lambda each: order[each.kind]):
        steps, beat = cause.steps, _beat(run, cause, beats)
        for lead, lead_steps, lead_beat in leads:
            together = sum(lead_beat.falls_on(step) if lead_beat else step in lead_steps for step in steps)
            if lead.kind != "other" and together >= _LEAST_TOGETHER * len(steps) and beat in (None, lead_beat):
                lead.places += cause.places
                break
        else:
            leads.append((cause, set(steps), beat))
    return [*(lead for lead, _, _ in leads), *(each for each in causes if each.kind not in order)]


def _beat(run: WatchedRun, cause: _Cause, beats: list[Beat]) -> Beat | None:
    """Samples miss a short stall in some of its steps, but the clocks, which gave `beats`, do not.

    They also find a line that every step runs in unrelated slow steps, so single places are tried as well.
    """
    for steps in (cause.steps, *(place.latest for place in cause.heaviest)):
        fitting = [each for each in beats if sum(map(each.falls_on, steps)) >= max(_LEAST_TOGETHER * len(steps), 2)]
        found = filter(None, (*fitting, find_beat(steps, run.end_step, run.untimed)))
        if beat := max(found, key=lambda each: each.period, default=None):
            return beat
    return None


def _stall(run: WatchedRun, cause: _Cause, beat: Beat | None, other_beats: list[Beat]) -> Stall:
    lost_ns, usual_ns = cause.lost_ns, None
    count = max(len(cause.steps), *(place.slow_steps for _, _, place in cause.places), 1)
    if beat:
        due = beat.count_in(range(run.stretches[0].first_step, run.end_step))
        count = max(min(due - sum(map(beat.count_in, run.untimed)), run.slow.count), 1)
        # Where it has its steps to itself, their clocks are more exact than a few samples.
        own = [
            ns for step, ns in run.slow.latest if beat.falls_on(step) and not any(b.falls_on(step) for b in other_beats)
        ]
        if len(own) > 1 and 1 / _MOST_SAMPLING_ERROR < count * fmean(own) / lost_ns < _MOST_SAMPLING_ERROR:
            lost_ns, usual_ns = count * fmean(own), median(own)
    automatic = cause.kind == "garbage-collection" and cause.line is None
    lost_ns = min(lost_ns, run.slow.excess_ns)
    return Stall(
        kind=cause.kind,
        stack=() if automatic else cause.heaviest[0].stack,
        location=cause.line,
        count=count,
        period=beat.period if beat else None,
        lost_ns=lost_ns,
        usual_ns=usual_ns or lost_ns / count,
        share=lost_ns / sum(each.total_ns for each in run.stretches),
        window_steps=tuple(slow_in_window(run, beat, lost_ns / count)) if beat else (),
        beat=beat,
        sampled_steps=tuple(cause.steps),
    )
