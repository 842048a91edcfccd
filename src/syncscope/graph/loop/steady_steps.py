"""Which steps show the steady state, and which are of another kind."""

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from syncscope.graph.arrays import median, runs
from syncscope.graph.loop.steps import StepKind, Steps
from syncscope.graph.spans import Spans
from syncscope.graph.structure.work import Work
from syncscope.graph.waiting.syncs import Syncs
from syncscope.trace import NS_PER_MS, Ints, Mask, Role, Trace

SLOW = "slow"
# Real hosts were seen to make a step 1.4 times as long as its neighbours, for no reason in the program.
_SLOW_RATIO, _LEAST_STALL_NS = 1.6, 2 * NS_PER_MS
_PREFILL_RATIO = 2
_MODEL_OF_TEXT = ("embedding", "attention", "attn")


class _Figures(Struct, frozen=True):
    """One value for each step."""

    period: Ints
    working: Ints  # The host's time, waiting for the GPU aside
    gpu_time: Ints
    setting_up: Ints
    launches: Ints
    trains: Mask


def with_steady_state(steps: Steps, trace: Trace, work: Work, syncs: Syncs, one_off: Spans, unwanted: Spans) -> Steps:
    figures, whole = _measure(steps, trace, work, syncs, one_off, unwanted), _whole_steps(steps, trace, work)
    heavy = _heavy_passes(figures, whole)
    warm_up = whole[: _warm_up_steps(figures, whole, heavy)]
    warm = whole[len(warm_up) :]
    kinds = _kinds(figures, warm, heavy, any(word in name for name in trace.names for word in _MODEL_OF_TEXT))
    steady = kinds[0].run
    # The first step inherits a queue that the trace does not show. Keep it only for a sync that the others lack.
    sync_counts = steps.count(syncs.start[syncs.counted])
    if steady.start == 0 and len(steady) > 2 and sync_counts[0] <= sync_counts[1 : steady.stop].max():
        steady = steady[1:]
    kinds[0] = replace(kinds[0], run=steady)
    return replace(steps, steady=steady, warm_up=warm_up, kinds=tuple(kinds) if len(kinds) > 1 else ())


def _measure(steps: Steps, trace: Trace, work: Work, syncs: Syncs, one_off: Spans, unwanted: Spans) -> _Figures:
    begin, end, finished = steps.bounds[:-1], steps.bounds[1:], work.finished_by(steps.bounds)
    waiting = (Spans.union(syncs.start[syncs.counted], syncs.end[syncs.counted]) - one_off) | unwanted
    return _Figures(
        period=np.diff(finished) - unwanted.within(finished[:-1], finished[1:]),
        working=end - begin - waiting.within(begin, end),
        gpu_time=np.bincount(steps.at(work.launched) + 1, work.end - work.start, len(steps) + 1)[1:].astype(np.int64),
        setting_up=one_off.within(begin, end),
        launches=steps.count(work.launched),
        trains=steps.count(trace.start[trace.with_role(Role.BACKWARD)]) > 0,
    )


def _whole_steps(steps: Steps, trace: Trace, work: Work) -> range:
    """From the first to the last step whose GPU work is in the trace."""
    launches = trace.with_role(Role.LAUNCH, Role.GRAPH_LAUNCH)
    launched = steps.count(trace.start[launches])
    covered = steps.count(trace.start[launches[np.isin(launches, work.call)]]) / np.maximum(launched, 1)
    is_whole = (covered >= 0.9 * covered.max()) & (launched > 0)
    if not is_whole.any():
        return range(len(steps))
    found = np.flatnonzero(is_whole)
    whole = range(found[0], found[-1] + 1)
    # A file that was cut off loses the launches too, from the middle of a step on.
    cut_off = any(anomaly.code == "truncated" for anomaly in trace.anomalies)
    return whole[:-1] if cut_off and len(whole) > 1 and launched[whole[-1]] < launched[whole[-2]] else whole


def _heavy_passes(figures: _Figures, whole: range) -> Mask:
    """The launches of the other steps with far more for the GPU to do, as in a prefill. No start-up looks like that."""
    usual = slice(whole.start, whole.stop)
    heavy: Mask = figures.gpu_time > _PREFILL_RATIO * _lower_median(figures.gpu_time[usual]) + _LEAST_STALL_NS
    heavy &= (figures.launches <= 2 * median(figures.launches[usual])) & (2 * figures.setting_up < figures.period)
    return heavy & (len(whole) > 2) & ~figures.trains.any()


def _warm_up_steps(figures: _Figures, whole: range, heavy: Mask) -> int:
    """How many of the first half are clearly slower than the second half, waiting for the GPU aside."""
    middle = whole[len(whole) // 2]
    early, late = slice(whole.start, middle), slice(middle, whole.stop)
    usual_step = median(np.maximum(figures.period, figures.gpu_time)[late])
    slow = figures.working[early] - median(figures.working[late]) >= 0.5 * usual_step
    slow |= figures.setting_up[early] - median(figures.setting_up[late]) >= 0.05 * usual_step
    return int(np.append(slow & ~heavy[early], False).argmin())


def _kinds(figures: _Figures, warm: range, heavy: Mask, is_text_model: bool) -> list[StepKind]:
    """The kind with the most steps comes first."""
    left = np.zeros(len(heavy), dtype=bool)
    left[warm.start : warm.stop] = True
    found = {"usual": left}
    evaluates = left & ~figures.trains & (10 * figures.launches > figures.launches.max())
    if (left & figures.trains).any() and evaluates[: warm.stop - 1].any():
        found = {"training": left & figures.trains, "evaluation": evaluates}
    elif (left & heavy).any() and (left & ~heavy).any():
        found = dict(zip(("decode", "prefill") if is_text_model else ("usual", "heavy"), (~heavy, heavy), strict=True))
    names = sorted(found, key=lambda name: -int((found[name] & left).sum()))
    found[SLOW] = _outliers(figures, found[names[0]] & left)
    found[names[0]] = found[names[0]] & ~found[SLOW]
    kinds = [(name, found[name] & left) for name in (*names, SLOW)]
    return [StepKind(name, np.flatnonzero(members), _longest_run(members)) for name, members in kinds if members.any()]


def _outliers(figures: _Figures, alike: Mask) -> Mask:
    """Rare steps that take far longer, because the host or the GPU had more to do.

    What comes back every few steps is part of the loop, and so is a step that only lost its lead to a sync.
    """
    usual = _lower_median(figures.period[alike])
    extra = figures.period - usual
    busier = np.maximum(*(each - _lower_median(each[alike]) for each in (figures.working, figures.gpu_time)))
    slow: Mask = alike & (extra > max((_SLOW_RATIO - 1) * usual, _LEAST_STALL_NS)) & (2 * busier > extra)
    spacing = np.diff(np.flatnonzero(slow))
    recurs = len(spacing) > 0 and 1 < spacing.min() == spacing.max() <= 8
    return slow if 3 * slow.sum() <= alike.sum() and not recurs else np.zeros_like(slow)


def _lower_median(values: Ints) -> int:
    return -median(-values)


def _longest_run(chosen: Mask) -> range:
    """Of equals the last, which is furthest from warm-up."""
    first, last = runs(np.append(True, chosen[1:] != chosen[:-1]))
    first, last = first[chosen[first]][::-1], last[chosen[first]][::-1]
    longest = int((last - first).argmax())
    return range(int(first[longest]), int(last[longest]) + 1)
