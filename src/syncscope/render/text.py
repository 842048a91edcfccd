"""The terminal report: the verdict first, then what to fix, then the evidence."""

from collections.abc import Iterator, Sequence

from rich.console import RenderableType
from rich.padding import Padding
from rich.text import Text

from syncscope.findings.document import Report
from syncscope.findings.job import Job
from syncscope.findings.report import Notice, TraceReport, Verdict
from syncscope.findings.units import counted, ms
from syncscope.findings.whole_run import RunReport
from syncscope.render.plain import sparkline
from syncscope.render.terminal import DEFAULT_WIDTH, fields, heading, line, to_string
from syncscope.render.text_findings import FindingsText
from syncscope.render.text_tables import evidence_tables, rank_table

_CHART_WIDTH, _UNEVEN = 72, 1.5
_VERDICT_STYLES = {"gpu": "bold green", "unknown": "bold"}


def render_text(report: Report, width: int = DEFAULT_WIDTH, color: bool = False, everything: bool = False) -> str:
    parts: list[RenderableType] = []
    if report.job:
        parts += _job(report, report.job, everything)
    if not report.job or everything:
        for trace in report.traces:
            parts += [*([Padding("", (1, 0, 0, 0))] if parts else []), *_trace(trace, everything)]
    return to_string([*parts, *_notes(report.warnings)], width, color)


def _verdict(verdict: Verdict) -> RenderableType:
    return Padding(line((verdict.summary, _VERDICT_STYLES.get(verdict.bound, "bold yellow"))), (1, 0))


def _step_line(part: TraceReport | Job) -> str:
    now, fixed = ms(part.step_ms or 0), ms(part.reachable_step_ms or 0)
    if (part.reachable_speedup or 1) < 1.015 or fixed == now:
        return f"{now} now"
    is_every = part.reachable_speedup == part.predicted_speedup
    return f"{now} now, {fixed} with {'every sync fixed' if is_every else 'the syncs fixed that you can reach'}"


def _trace(trace: TraceReport, everything: bool) -> Iterator[RenderableType]:
    steps = {"annotations": "{}", "repetition": "{} (found by repetition)", "none": "no steps"}[trace.step_source]
    gpus = sorted({device.name for device in trace.devices if device.name})
    yield line((trace.path, "bold"), (f"  {', '.join([steps.format(counted(trace.steps, 'step')), *gpus])}", "dim"))
    yield _verdict(trace.verdict)

    if rows := list(_figures(trace)):
        yield fields(rows, indent=0)
    yield from FindingsText(trace, everything).blocks()
    yield from evidence_tables(trace, everything)
    yield from _notes(trace.warnings)


def _figures(trace: TraceReport) -> Iterator[tuple[str, Text]]:
    has_steps = trace.step_source != "none"
    if trace.step_ms is not None:
        is_timed = trace.doubts is not None and trace.doubts.timing_disagreement is not None
        how = "timed outside the trace" if is_timed else "without the profiler"
        yield (
            "Step" if has_steps else "Time",
            line((_step_line(trace), "bold"), (f"  {how}; {trace.confidence} confidence", "dim")),
        )
    if trace.gpu_busy_share is not None and trace.gpu_idle_share is not None:
        each = " a step" if has_steps else ""
        rate = (trace.whole_run and trace.whole_run.syncs_per_step) or trace.host_syncs_per_step
        syncs = counted(rate, "sync") + each if rate else "no syncs"
        busy, recorded = f"{trace.gpu_busy_share:.0%}", f"{1 - trace.gpu_idle_share:.0%}"
        aside = "" if busy == recorded else f"  {recorded} while the profiler was on"
        yield "GPU", line(f"busy {busy} of that time, with {syncs}", (aside, "dim"))
    if trace.whole_run and trace.whole_run.series:
        yield from _whole_run(trace.whole_run)
    if trace.doubts is not None and trace.doubts.reasons:
        yield "Doubts", line(("; ".join(trace.doubts.reasons), "dim"))


def _whole_run(run: RunReport) -> Iterator[tuple[str, Text]]:
    figures = f"{counted(run.steps, 'step')} timed: {ms(run.mean_step_ms)} on average, {ms(run.median_step_ms)} median"
    yield "Run", line(figures, (f"  repeats every {run.period:,} steps" if run.period else "", "dim"))
    width = -(-len(run.series) // _CHART_WIDTH)
    longest = [
        max(point.longest_ms for point in run.series[at : at + width]) for at in range(0, len(run.series), width)
    ]
    if max(longest) > _UNEVEN * run.median_step_ms:
        yield "", line(sparkline(longest), (f"  up to {ms(max(longest))}", "dim"))


def _job(report: Report, job: Job, everything: bool) -> Iterator[RenderableType]:
    cycles = len({rank.cycle for rank in job.ranks})
    size = counted(len({rank.rank for rank in job.ranks}), "rank")
    yield line((f"A job of {size}", "bold"), (f"  {cycles} profiling cycles" if cycles > 1 else "", "dim"))
    yield _verdict(job.verdict)
    if job.step_ms is not None:
        yield fields([("Step", line((_step_line(job), "bold")))], 0)
    yield from FindingsText(job, everything).blocks()
    yield from rank_table(report, job, everything)
    yield from _notes(job.warnings)


def _notes(warnings: Sequence[Notice]) -> Iterator[RenderableType]:
    if warnings:
        yield heading("Notes")
        yield fields(("-", warning.message) for warning in warnings)
