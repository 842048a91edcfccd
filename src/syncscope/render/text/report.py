"""The terminal report: the verdict first, then what to fix, then the evidence."""

from collections.abc import Iterator, Sequence

from rich.console import RenderableType
from rich.padding import Padding
from rich.text import Text

from syncscope.findings.document import Report
from syncscope.findings.job import Job
from syncscope.findings.parallel import splits_in_words
from syncscope.findings.report import Notice, TraceReport, Verdict
from syncscope.findings.units import counted, ms
from syncscope.findings.whole_run import RunReport
from syncscope.render.labels import job_labels, latest_first, recording_labels
from syncscope.render.plain import date_text, sparkline
from syncscope.render.sections import breakdown_sections, evidence_sections, job_sections
from syncscope.render.sections.evidence import gpu_names, steps_text
from syncscope.render.sections.headline import Headline, job_headline, trace_headline
from syncscope.render.sections.idle import idle_causes
from syncscope.render.sections.ranks import lanes_in_text
from syncscope.render.sections.section import has_steps
from syncscope.render.terminal import DEFAULT_WIDTH, fields, heading, line, to_string
from syncscope.render.text.findings import FindingsText
from syncscope.render.text.sections import drawn, memory_curve

_CHART_WIDTH, _UNEVEN = 72, 1.5


def render_text(report: Report, width: int = DEFAULT_WIDTH, color: bool = False, everything: bool = False) -> str:
    parts: list[RenderableType] = []
    are_several = len(recording_labels(report)) > 1
    blocks: list[Iterator[RenderableType]] = []
    for job, label in zip(report.jobs, job_labels(report), strict=True):
        blocks.append(_job(report, job, label.dated * are_several, everything))
        blocks += (_trace(report.traces[rank.trace], False, everything) for rank in job.ranks if everything)
    blocks += (_trace(report.traces[index], are_several, everything) for index in latest_first(report))
    for block in blocks:
        parts += [*([Padding("", (1, 0, 0, 0))] if parts else []), *block]
    return to_string([*parts, *_notes(report.warnings)], width, color)


def _verdict(verdict: Verdict) -> RenderableType:
    style = "bold green" if verdict.is_good else "bold" if verdict.bound == "unknown" else "bold yellow"
    return Padding(line((verdict.summary, style)), (1, 0))


def _trace(trace: TraceReport, is_dated: bool, everything: bool) -> Iterator[RenderableType]:
    facts = filter(
        None,
        [
            steps_text(trace),
            *gpu_names(trace),
            splits_in_words(trace.parallelism),
            date_text(trace.recorded_at) * is_dated,
        ],
    )
    yield line((trace.path, "bold"), (f"  {', '.join(facts)}", "dim"))
    yield _verdict(trace.verdict)

    if rows := list(_figures(trace)):
        yield fields(rows, indent=0)
    yield from FindingsText(trace, everything).blocks()
    yield from drawn(breakdown_sections(trace), everything)
    if trace.memory:
        yield from memory_curve(trace.memory)
    yield from drawn([idle_causes(trace), *evidence_sections(trace)], everything)
    yield from _notes(trace.warnings)


def _step_rows(label: str, headline: Headline) -> Iterator[tuple[str, Text]]:
    if headline.step_ms is None:
        return
    fixed = [
        f"{'at best ' * outlook.speedup.is_ceiling}{ms(outlook.step_ms)} {outlook.when}"
        for outlook in headline.outlooks
    ]
    basis = headline.basis + (f"; {headline.confidence} confidence" if headline.confidence else "")
    if len(fixed) > 1:
        yield label, line((f"{ms(headline.step_ms)} now, {fixed[0]}", "bold"))
        yield "", line((fixed[1], "bold"), (f"  {basis}", "dim"))
    else:
        yield label, line((", ".join([f"{ms(headline.step_ms)} now", *fixed]), "bold"), (f"  {basis}", "dim"))


def _figures(trace: TraceReport) -> Iterator[tuple[str, Text]]:
    headline = trace_headline(trace)
    yield from _step_rows("Step" if has_steps(trace) else "Time", headline)
    if headline.busy and headline.busy_while_profiled:
        each = " a step" if has_steps(trace) else ""
        syncs = counted(headline.syncs, "sync") + each if headline.syncs else "no syncs"
        aside = f"  {headline.busy_while_profiled} with the profiler on" * (
            headline.busy != headline.busy_while_profiled
        )
        with_syncs = "" if headline.syncs is None else f", with {syncs}"
        yield "GPU", line(f"busy {headline.busy} of the time now{with_syncs}", (aside, "dim"))
    if trace.whole_run and trace.whole_run.series:
        yield from _whole_run(trace.whole_run)
    if headline.doubts:
        yield "Doubts", line((headline.doubts, "dim"))


def _whole_run(run: RunReport) -> Iterator[tuple[str, Text]]:
    figures = f"{counted(run.steps, 'step')} timed: {ms(run.mean_step_ms)} on average, {ms(run.median_step_ms)} median"
    yield "Run", line(figures, (f"  repeats every {run.period:,} steps" if run.period else "", "dim"))
    width = -(-len(run.series) // _CHART_WIDTH)
    longest = [
        max(point.longest_ms for point in run.series[at : at + width]) for at in range(0, len(run.series), width)
    ]
    if max(longest) > _UNEVEN * run.median_step_ms:
        yield "", line(sparkline(longest), (f"  up to {ms(max(longest))}", "dim"))


def _job(report: Report, job: Job, name: str, everything: bool) -> Iterator[RenderableType]:
    cycles = len({rank.cycle for rank in job.ranks})
    size = counted(ranks := len({rank.rank for rank in job.ranks}), "rank")
    facts = filter(None, [name, f"{cycles} profiling cycles" * (cycles > 1)])
    split = f": {splits_in_words(job.parallelism, ranks)}" * bool(job.parallelism)
    yield line((f"A job of {size}{split}", "bold"), (f"  {', '.join(facts)}", "dim"))
    yield _verdict(job.verdict)
    if rows := list(_step_rows("Step", job_headline(job))):
        yield fields(rows, indent=0)
    yield from FindingsText(job, everything).blocks()
    yield from drawn([lanes_in_text(job), *job_sections(report, job)], everything)
    yield from _notes(job.warnings)


def _notes(warnings: Sequence[Notice]) -> Iterator[RenderableType]:
    if warnings:
        yield heading("Notes")
        yield fields(("-", warning.message) for warning in warnings)
