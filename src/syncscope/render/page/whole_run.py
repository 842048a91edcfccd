"""The step times of the whole run, of which the trace shows a few."""

from collections.abc import Iterator

from syncscope.findings.units import counted, ms
from syncscope.findings.whole_run import RunReport
from syncscope.render.page.words import Json
from syncscope.render.plain import speedup_text
from syncscope.render.sections.items import pays

_NOTABLE_SHARE = 0.01


def run_chart(run: RunReport) -> Json:
    points: list[tuple[int, float]] = []
    for point in run.series:
        # Back to zero after each, so that steps which were not timed leave a gap.
        points += [(point.first_step, point.longest_ms), (point.first_step + point.steps, 0)]
    # A first step of many seconds would flatten all the others.
    warm = [point for point in run.series if point.first_step >= run.warm_up_steps] or run.series
    longest = max(point.longest_ms for point in warm)
    joined = " Where steps share a bar, it is the longest one's." if any(each.steps > 1 for each in run.series) else ""
    return {
        "title": "The whole run",
        "hint": f"Each step's time. Those that ran under the profiler leave a gap.{joined}",
        "facts": list(_facts(run)),
        "points": points,
        "top": longest,
        "top_label": f"Up to {ms(longest)}" + (" after warm-up" if len(warm) < len(run.series) else ""),
        "ends": [f"Step {points[0][0]:,}", f"Step {points[-1][0] - 1:,}"],
    }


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
