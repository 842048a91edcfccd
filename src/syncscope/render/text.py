"""The terminal report: the verdict first, then what to fix, then the evidence."""

from collections.abc import Generator, Iterator, Sequence

from rich.console import RenderableType
from rich.padding import Padding

from syncscope.findings.document import Report
from syncscope.findings.job import Job
from syncscope.findings.report import HOST_SYNC, WORTHWHILE, Finding, Notice, PlanStep, TraceReport, Verdict, frame_of
from syncscope.findings.units import counted, ms, rank_list
from syncscope.render.plain import frame_text, place_text, shortened, speedup_text
from syncscope.render.terminal import DEFAULT_WIDTH, fields, heading, line, table, to_string
from syncscope.render.text_tables import evidence_tables, rank_table

_MOST_FINDINGS = 6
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


def _step_line(step_ms: float, fixed_ms: float | None, speedup: float | None) -> str:
    worthwhile = fixed_ms is not None and speedup is not None and speedup >= 1.015 and ms(fixed_ms) != ms(step_ms)
    return f"{ms(step_ms)} now" + (f", {ms(fixed_ms or 0)} with every sync fixed" if worthwhile else "")


def _trace(trace: TraceReport, everything: bool) -> Iterator[RenderableType]:
    steps = {"annotations": "{}", "repetition": "{} (found by repetition)", "none": "no steps"}[trace.step_source]
    gpus = sorted({device.name for device in trace.devices if device.name})
    yield line((trace.path, "bold"), (f"  {', '.join([steps.format(counted(trace.steps, 'step')), *gpus])}", "dim"))
    yield _verdict(trace.verdict)

    rows = []
    if trace.step_ms is not None:
        times = _step_line(trace.step_ms, trace.fixed_step_ms, trace.predicted_speedup)
        label = "Time" if trace.step_source == "none" else "Step"
        rows.append((label, line((times, "bold"), (f"  without the profiler; {trace.confidence} confidence", "dim"))))
    if trace.gpu_idle_share is not None and trace.verdict.bound != "unknown":
        each = "" if trace.step_source == "none" else " a step"
        syncs = counted(trace.host_syncs_per_step, "sync") + each if trace.host_syncs_per_step else "no syncs"
        rows.append(("GPU", line(f"idle {trace.gpu_idle_share:.0%} of the recording, with {syncs}")))
    if rows:
        yield fields(rows, indent=0)

    numbers = yield from _findings(trace.findings, trace.plan, trace.verdict, everything)
    if len(trace.plan) > 1 or any(len(stage.findings) > 1 for stage in trace.plan):
        yield heading("Fix plan", "gains add up from the top")
        yield table(["", "step", "speedup", ""], _plan_rows(trace.plan, numbers), text_columns=(0, 3))
    yield from evidence_tables(trace, numbers, everything)
    yield from _notes(trace.warnings)


def _job(report: Report, job: Job, everything: bool) -> Iterator[RenderableType]:
    cycles = len({rank.cycle for rank in job.ranks})
    size = counted(len({rank.rank for rank in job.ranks}), "rank")
    yield line((f"A job of {size}", "bold"), (f"  {cycles} profiling cycles" if cycles > 1 else "", "dim"))
    yield _verdict(job.verdict)
    if job.step_ms is not None:
        yield fields([("Step", line((_step_line(job.step_ms, job.fixed_step_ms, job.predicted_speedup), "bold")))], 0)
    yield from _findings(job.findings, [], job.verdict, everything)
    yield from rank_table(report, job, everything)
    yield from _notes(job.warnings)


def _findings(
    findings: Sequence[Finding], plan: Sequence[PlanStep], verdict: Verdict, everything: bool
) -> Generator[RenderableType, None, dict[str, int]]:
    """Returns the number that each finding is shown under."""
    position = {each: at for at, each in enumerate(each for stage in plan for each in stage.findings)}
    worthwhile = sorted(
        (each for each in findings if not each.harmless), key=lambda each: _urgency(each, position, verdict)
    )
    shown = worthwhile if everything else worthwhile[:_MOST_FINDINGS]
    harmless = [each for each in findings if each.harmless]
    # With nothing to fix, the reader came to learn why the suspect is innocent.
    shown += harmless if everything else harmless[: 0 if shown else 2]
    numbers = {finding.id: number for number, finding in enumerate(shown, start=1)}
    for finding in shown:
        yield from _finding(finding, numbers, plan)

    rest = [each for each in harmless if each.id not in numbers]
    if rest:
        yield heading("Harmless", "fixing these gains next to nothing")
        for finding in rest[:_MOST_FINDINGS]:
            details = line((place_text(finding), "cyan"), "  ", _source(finding))
            yield fields([("-", line(finding.title, (f"  {ms(finding.blocked_ms)} in all", "dim"))), ("", details)])
    if hidden := len(findings) - len(shown) - len(rest[:_MOST_FINDINGS]):
        yield Padding(line((f"{counted(hidden, 'more finding')}: pass --all to see everything.", "dim")), (1, 0, 0, 0))
    return numbers


def _urgency(finding: Finding, position: dict[str, int], verdict: Verdict) -> tuple[int, int]:
    """The plan's order, except that what the replay cannot price may still be the main cause."""
    if finding.rule in ("straggler", "data-parallel", "cpu-contention", "serial-devices"):
        return 0, 0
    if (verdict.bound, finding.category) in (("communication", "communication"), ("unknown", "warm-up")):
        return 0, 1
    return (1, position[finding.id]) if finding.id in position else (2, 0)


def _finding(finding: Finding, numbers: dict[str, int], plan: Sequence[PlanStep]) -> Iterator[RenderableType]:
    gain, style = _gain(finding, numbers, plan), "dim" if finding.harmless else "bold green"
    yield Padding(line((f"{numbers[finding.id]}. {finding.title}", "bold"), "  ", (gain, style)), (1, 0, 0, 0))
    beneath = finding.library_frame if finding.location else None
    named_frame = frame_of(finding)
    inside = [finding.module, *(finding.scopes if named_frame else finding.scopes[:-1])]
    needless = finding.harmless and not finding.fix.startswith("Nothing")
    yield fields(
        [
            ("Ranks", rank_list(finding.ranks)),
            ("Where", line((place_text(finding), "cyan"))),
            ("", line((_source(finding), "bold"))),
            ("Inside", ", ".join(each for each in inside if each)),
            ("Through", frame_text(beneath) if beneath else ""),
            ("Cause", finding.cause),
            ("Fix", f"Not worth your time now. If it ever is: {finding.fix}" if needless else finding.fix),
            ("Blocks", _blocking(finding)),
            ("More", line((f"syncscope explain {finding.rule}   (finding {finding.id})", "dim"))),
        ]
    )


def _source(finding: Finding) -> str:
    frame = frame_of(finding)
    return (frame and frame.source) or ""


def _gain(finding: Finding, numbers: dict[str, int], plan: Sequence[PlanStep]) -> str:
    if finding.predicted_speedup is None:
        return "harmless" if finding.harmless else ""
    alone = speedup_text(finding.predicted_speedup)
    if finding.harmless:
        return f"harmless: {alone} if fixed"
    stage = next((stage for stage in plan if finding.id in stage.findings), None)
    if stage and len(stage.findings) > 1:
        partners = _listed([each for each in stage.findings if each != finding.id], numbers)
        earlier = "" if stage is plan[0] else " and the plan's earlier fixes"
        return f"{alone} alone, {speedup_text(stage.cumulative_speedup)} with {partners}{earlier}"
    low, high = finding.speedup_range or (finding.predicted_speedup,) * 2
    later = (
        ", more after other fixes" if stage and stage is not plan[0] and finding.predicted_speedup < WORTHWHILE else ""
    )
    return f"{alone} if fixed ({low:.2f} to {high:.2f}){later}"


def _blocking(finding: Finding) -> str:
    if finding.category != HOST_SYNC:
        return ""
    times = finding.count_per_step if finding.steps_seen > 1 else finding.count
    often = ("once" if times == 1 else counted(times, "time")) + (" a step" if finding.steps_seen > 1 else "")
    waited = f", mostly for {shortened(finding.waited_for[0].name, 48)}" if finding.waited_for else ""
    operator = f" in {finding.op}" if finding.op and frame_of(finding) else ""
    return f"{often}{operator}, {ms(finding.blocked_ms / max(finding.count, 1))}{'' if times == 1 else ' each'}{waited}"


def _listed(ids: Sequence[str], numbers: dict[str, int]) -> str:
    shown = [f"#{numbers[each]}" for each in ids if each in numbers]
    if len(shown) < len(ids):
        shown.append(counted(len(ids) - len(shown), "other" if shown else "unlisted finding"))
    return " and ".join(filter(None, [", ".join(shown[:-1]), shown[-1]]))


def _plan_rows(plan: Sequence[PlanStep], numbers: dict[str, int]) -> Iterator[Sequence[str]]:
    before = 1.0
    for stage in plan:
        one, every = ("either", "both") if len(stage.findings) == 2 else ("any one", "together")
        together = (
            f"{one} alone: {stage.best_alone_speedup - 1:.0%}; {every}: {stage.cumulative_speedup / before - 1:.0%}"
        )
        note = together if len(stage.findings) > 1 else ""
        yield f"Fix {_listed(stage.findings, numbers)}", ms(stage.step_ms), speedup_text(stage.cumulative_speedup), note
        before = stage.cumulative_speedup


def _notes(warnings: Sequence[Notice]) -> Iterator[RenderableType]:
    if warnings:
        yield heading("Notes")
        yield fields(("-", warning.message) for warning in warnings)
