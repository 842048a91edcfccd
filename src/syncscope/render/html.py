"""The report as one HTML file that needs nothing else."""

from pathlib import PurePath

from syncscope.analysis import Analysis
from syncscope.render.assets import packed, self_contained
from syncscope.render.labels import traces_by_interest
from syncscope.render.page.findings import Gains
from syncscope.render.page.patches import patches_of
from syncscope.render.page.report import overview_of
from syncscope.render.page.words import Json
from syncscope.view.entries import entries_of, small_sets
from syncscope.view.trace_view import FULL_BUDGET, TraceView, prediction

_MOST_TIMELINES = 8  # They share one budget, so that a job's file is no larger than a single trace's.


def view_of(analysis: Analysis, index: int, budget: int = FULL_BUDGET) -> Json:
    view = TraceView(analysis.study(index), budget).recorded()
    return view | {"predictions": list(map(Gains(analysis.report.traces[index]).worded, view["predictions"]))}


def render_html(analysis: Analysis) -> str:
    report = analysis.report
    first = PurePath(report.traces[0].path)
    name = first.name if len(report.traces) == 1 else f"{first.parent.name or first.name}: {len(report.traces)} traces"
    drawn = traces_by_interest(report)[:_MOST_TIMELINES]
    overview: Json = overview_of(report, name) | {"patches": patches_of(analysis)}
    for number, shown in enumerate(overview["jobs"]):
        shown["gains"] += _job_gains(analysis.of_job(number))
    data = {"overview": packed(overview)}
    for index in drawn:
        data[f"view-{index}"] = packed(view_of(analysis, index, FULL_BUDGET // len(drawn)))
    return self_contained("file.js", data)


def _job_gains(analysis: Analysis) -> list[Json]:
    job = analysis.report.job
    if not (job and analysis.joint and (sets := small_sets(entries_of(job)))):
        return []
    gains, worded = analysis.joint.gains([list(each) for each in sets]), Gains(job).worded
    return [worded(prediction(findings, gain)) for findings, gain in zip(sets, gains, strict=True)]
