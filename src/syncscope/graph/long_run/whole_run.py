"""Facts about all the steps of a run, from the recorder's watch over it."""

from collections import Counter
from itertools import accumulate
from statistics import median

from msgspec import Struct

from syncscope.graph.long_run.stall_kinds import user_frame
from syncscope.graph.long_run.stalls import Stall, find_stalls, slow_in_window
from syncscope.read.pytorch.recorded import MarkedRecording
from syncscope.recorded.run_log import CountedSync, Stack, WatchedRun
from syncscope.support.recurrence import find_beat, slow_beats
from syncscope.trace import Recording, SourceFrame

_LEAST_SHARE = 0.01
_WARM_UP_FACTOR = 1.25
_LEAST_STRETCHES = 9  # To tell warm-up from the rest


class Point(Struct, frozen=True):
    """One step of the chart, or several in a row. Steps that ran under a profiler have none."""

    first_step: int
    steps: int
    mean_ns: float
    host_mean_ns: float
    longest_ns: int


class RunSync(Struct, frozen=True):
    stack: Stack
    location: SourceFrame | None  # The innermost frame in the user's code
    count_per_step: float
    share_of_steps: float  # That have it
    period: int | None  # Where it comes every so many steps, and not in each
    recurs: bool  # False for one that came in a single step, or only at the start
    blocked_ns_per_step: float | None  # From samples; None inside backward, where they cannot tell
    blocked_samples: int  # The estimate is good to about one part in the square root of this
    window_sites: tuple[int, ...]  # The same site in the trace, as indices into `recording.sites`
    window_count_per_step: float

    @property
    def in_window(self) -> bool:
        return bool(self.window_sites)


class WholeRun(Struct, frozen=True):
    steps: int  # Those that were timed
    mean_step_ns: float
    median_step_ns: float
    on_gpu: bool  # Whether the times follow the GPU too, or only the host
    series: tuple[Point, ...]
    warm_up_steps: int  # The number of the first step at the steady pace, or 0
    warm_up_share: float  # Of the timed steps' time, beyond that pace and apart from stalls
    period: int | None  # The longest at which slow steps or syncs come back
    slow_share: float  # What all slow steps lost, with a known cause or none
    stalls: tuple[Stall, ...]  # Largest first
    counts_syncs: bool  # If False, an empty `syncs` proves nothing
    syncs: tuple[RunSync, ...]  # Most frequent first
    window: range  # The numbers of the trace's steps
    slow_in_window: tuple[int, ...]  # Those of a slow kind that comes back


def whole_run(recording: Recording | None) -> WholeRun | None:
    """None unless the recorder watched the run."""
    if not isinstance(recording, MarkedRecording) or (run := recording.run) is None:
        return None
    steps, total_ns = sum(each.steps for each in run.stretches), sum(each.total_ns for each in run.stretches)
    warm_up_steps, warm_up_ns = _warm_up(run)
    beats = {
        beat: excess
        for beat, excess in slow_beats(run.slow.latest, run.end_step, run.untimed).items()
        if excess / beat.period >= _LEAST_SHARE * total_ns / steps
    }
    stalls = find_stalls(run)
    timed_slow = [step for beat, excess in beats.items() for step in slow_in_window(run, beat, excess)]
    marks = Counter(mark.site for thread in recording.threads for mark in thread.marks)
    syncs = [_sync(each, run, steps, recording, marks) for each in run.syncs if each.count and run.counted_steps]
    periods = [*(beat.period for beat in beats), *(each.period for each in stalls), *(each.period for each in syncs)]
    return WholeRun(
        steps=steps,
        mean_step_ns=total_ns / steps,
        median_step_ns=run.median_ns,
        on_gpu=run.on_gpu,
        series=tuple(
            Point(each.first_step, each.steps, each.total_ns / each.steps, each.host_ns / each.steps, each.longest_ns)
            for each in run.stretches
        ),
        warm_up_steps=warm_up_steps,
        warm_up_share=warm_up_ns / total_ns,
        period=max(filter(None, periods), default=None),
        slow_share=run.slow.excess_ns / total_ns,
        stalls=tuple(stalls),
        counts_syncs=run.counted_steps > 0,
        syncs=tuple(sorted(syncs, key=lambda each: -each.count_per_step)),
        window=run.window,
        slow_in_window=tuple(sorted({*timed_slow, *(step for each in stalls for step in each.window_steps)})),
    )


def _warm_up(run: WatchedRun) -> tuple[int, float]:
    """The opening stretches that are slower than the last third, taken together."""
    stretches = run.stretches
    if len(stretches) < _LEAST_STRETCHES:
        return 0, 0
    means = [each.total_ns / each.steps for each in stretches]
    last_third = len(means) * 2 // 3
    pace = median(means[last_third:])
    # Votes, so that one checkpoint cannot draw the warm-up out to itself.
    votes = [0, *accumulate(1 if mean > _WARM_UP_FACTOR * pace else -1 for mean in means[:last_third])]
    count = votes.index(max(votes))
    excess = sum(each.total_ns - each.steps * pace for each in stretches[:count])
    excess -= sum(stalled for step, stalled in run.slow.latest if step < stretches[count].first_step)
    matters = excess >= _LEAST_SHARE * sum(each.total_ns for each in stretches)
    return (stretches[count].first_step, excess) if matters else (0, 0)


def _sync(sync: CountedSync, run: WatchedRun, timed: int, recording: Recording, marks: Counter[int]) -> RunSync:
    def lines(stack: Stack) -> list[tuple[str, int]]:
        return [(frame.file, frame.line) for frame in stack[-sync.depth :]]

    own = lines(sync.stack)
    sites = tuple(index for index in marks if lines(recording.sites[index].stack) == own)
    first = run.stretches[0].first_step
    counted_share = min(run.counted_steps / (run.end_step - first), 1)
    beat = find_beat(sync.latest, run.end_step, seen_share=counted_share)
    # A sync of a warm-up, such as an autotuner's, comes in the opening steps and never again.
    only_opens = bool(sync.latest) and sync.latest[-1] - first < min(2 * sync.steps, (run.end_step - first) / 4)
    in_backward = bool(sync.stack) and "torch/autograd/" in sync.stack[-1].file
    return RunSync(
        stack=sync.stack,
        location=user_frame(sync.stack),
        count_per_step=sync.count / run.counted_steps,
        share_of_steps=sync.steps / run.counted_steps,
        period=beat.period if beat and 2 * sync.steps <= run.counted_steps + 1 else None,
        recurs=sync.steps > 1 and not only_opens,
        blocked_ns_per_step=None if in_backward else sync.blocked_ns / timed,
        blocked_samples=sync.blocked_samples,
        window_sites=sites,
        window_count_per_step=sum(marks[index] for index in sites) / max(len(run.window), 1),
    )
