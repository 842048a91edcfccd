"""The chart of a run's step times, with each step's number, time and cause."""

from collections.abc import Iterator
from math import ceil, floor, log10
from statistics import median

from msgspec import Struct

from syncscope.findings.report import TraceReport
from syncscope.findings.units import counted, ms
from syncscope.findings.whole_run import RunReport
from syncscope.render.page.words import Json
from syncscope.render.plain import speedup_text
from syncscope.render.sections.items import pays

_NOTABLE_SHARE = 0.01
_SLOW = 1.25  # Times the median
_TALLEST = 4  # Times the longest step after warm-up. A first step of many seconds would flatten all the others.
_TIME_TICKS, _STEP_TICKS = 4, 6
_UNKNOWN, _USUAL = "It is slower than usual, and the cause is unknown.", "Its time is typical."


class _Bar(Struct, kw_only=True):
    first: int
    steps: int
    ms: float
    name: str
    time: str
    cause: str
    finding: str | None
    is_slow: bool
    window: dict[str, float] | None = None  # Where the timeline has it, in nanoseconds


def step_chart(trace: TraceReport) -> Json | None:
    if not (run := trace.whole_run) or not run.series:
        return None
    timed = list(_timed(run))
    taken = {bar.first for bar in timed}
    bars = sorted([*timed, *(bar for bar in _traced(trace) if bar.first not in taken)], key=lambda bar: bar.first)
    warm = max((bar.ms for bar in bars if bar.first >= run.warm_up_steps), default=max(bar.ms for bar in bars))
    tallest = max(bar.ms for bar in bars if bar.ms <= _TALLEST * warm) or 1
    tick = _round_step(tallest / _TIME_TICKS)
    times = [tick * number for number in range(ceil(tallest / tick) + 1)]
    first, end = bars[0].first, max(bar.first + bar.steps for bar in bars)
    every = max(int(_round_step((end - first) / _STEP_TICKS)), 1)
    shared = " Where steps share a bar, it shows the longest." * any(bar.steps > 1 for bar in bars)
    return {
        "title": "The whole run",
        "hint": f"Each step's time. Steps in a gap were not timed.{shared}",
        "facts": list(_facts(run)),
        "bars": bars,
        "span": [first, end],
        "time_ticks": [(time, f"{round(time, 6):,g} ms") for time in times],
        "step_ticks": [(step, f"{step:,}") for step in range(ceil(first / every) * every, end, every)],
    }


def _round_step(least: float) -> float:
    decade = 10.0 ** floor(log10(least))
    return decade * next(factor for factor in (1, 2, 5, 10) if decade * factor >= least)


def _timed(run: RunReport) -> Iterator[_Bar]:
    for point in run.series:
        is_slow, is_one = point.longest_ms > _SLOW * run.median_step_ms, point.steps == 1
        yield _Bar(
            first=point.first_step,
            steps=point.steps,
            ms=point.longest_ms,
            name=f"Step {point.first_step:,}"
            if is_one
            else f"Steps {point.first_step:,} to {point.first_step + point.steps - 1:,}",
            time=ms(point.longest_ms) + f" at most, {ms(point.mean_ms)} on average" * (not is_one),
            cause=_cause(point.cause, is_slow),
            finding=point.finding,
            is_slow=is_slow or point.cause is not None,
        )


def _traced(trace: TraceReport) -> Iterator[_Bar]:
    """The profiler slows these steps, so they are judged among themselves."""
    steps = trace.step_details if trace.step_source != "none" else []
    times = [step.period_ms or step.duration_ms for step in steps]
    for number, (step, time) in enumerate(zip(steps, times, strict=True), start=trace.first_step):
        is_slow = time > _SLOW * median(times)
        yield _Bar(
            first=number,
            steps=1,
            ms=time,
            name=f"Step {number:,}",
            time=f"{ms(time)} with the profiler on",
            cause=_cause(step.cause, is_slow),
            finding=step.finding,
            is_slow=is_slow,
            window={"start": step.start_ms * 1e6, "end": (step.start_ms + max(time, step.duration_ms)) * 1e6},
        )


def _cause(known: str | None, is_slow: bool) -> str:
    return f"{known.rstrip(',.')}." if known else _UNKNOWN if is_slow else _USUAL


def _facts(run: RunReport) -> Iterator[tuple[str, str]]:
    yield "Steps timed", f"{run.steps:,}"
    yield "Mean", ms(run.mean_step_ms)
    yield "Median", ms(run.median_step_ms)
    if run.period:
        yield "Repeats every", counted(run.period, "step")
    if run.slow_share and run.slow_share >= _NOTABLE_SHARE:
        yield "Lost in slow steps", f"{run.slow_share:.0%}"
    if run.warm_up_share >= _NOTABLE_SHARE:
        yield f"Lost in warm-up, to step {run.warm_up_steps:,}", f"{run.warm_up_share:.0%}"
    if pays(run.reachable_speedup):
        yield "With your syncs fixed", speedup_text(run.reachable_speedup)
