"""The top of a report: the verdict, and the step time now and after the fixes."""

from collections.abc import Sequence

from syncscope.findings.job import Job
from syncscope.findings.report import HOST_SYNC, Notice, PlanStep, TraceReport, Verdict
from syncscope.findings.units import ms, rank_list
from syncscope.render.page.words import Json, badge, has_steps, pays, per_step, range_text
from syncscope.render.plain import speedup_text


def trace_summary(trace: TraceReport, warnings: Sequence[Notice]) -> Json:
    now = trace.step_ms or trace.recorded_step_ms
    gain = _gain(trace, trace.plan, now, per_step(trace), trace.speedup_range) if now else None
    return _summary(trace.verdict, _facts(trace), [*warnings, *trace.warnings], trace.confidence == "low") | {
        "gain": gain
    }


def rank_summary(trace: TraceReport, job: Job, rank: int) -> Json:
    """A rank leaves the gain to its job, and what the job knows replaces what one trace can only suspect."""
    verdict = trace.verdict
    if rank in job.straggler_ranks:
        verdict = Verdict(bound=verdict.bound, summary="This rank is late: the others wait for it in every step.")
    elif verdict.bound == "communication":
        whom = f"rank {rank_list(job.straggler_ranks)}, which is late" if job.straggler_ranks else "the other ranks"
        verdict = Verdict(bound=verdict.bound, summary=f"This rank waits for {whom}. The job's findings say why.")
    return _summary(verdict, _facts(trace), trace.warnings, trace.confidence == "low")


def job_summary(job: Job, warnings: Sequence[Notice], per: str) -> Json:
    facts = [
        ("Ranks", f"{len({each.rank for each in job.ranks}):,}"),
        ("Late", rank_list(job.straggler_ranks) or "None"),
    ]
    gain = _gain(job, [], job.step_ms, per, None) if job.step_ms else None
    return _summary(job.verdict, facts, [*warnings, *job.warnings], bool(warnings)) | {"gain": gain}


def _summary(verdict: Verdict, facts: list[tuple[str, str]], warnings: Sequence[Notice], doubtful: bool) -> Json:
    return {
        "badge": badge(verdict.bound),
        "sentence": verdict.summary,
        "facts": facts,
        "notes": [each.message for each in warnings],
        "notes_open": doubtful or verdict.bound == "unknown",
    }


def _facts(trace: TraceReport) -> list[tuple[str, str]]:
    facts = []
    if trace.gpu_idle_share is not None:
        facts.append(("GPU idle, as recorded", f"{trace.gpu_idle_share:.0%}"))
    if trace.shows_syncs:
        facts.append(
            ("Syncs a step", f"{trace.host_syncs_per_step:.4g}")
            if has_steps(trace)
            else ("Syncs", f"{trace.host_syncs:,}")
        )
    if has_steps(trace):
        facts.append(("Steps", f"{trace.steps:,}"))
    facts.append(("Confidence", trace.confidence.capitalize()))
    if gpus := sorted({device.name for device in trace.devices if device.name}):
        facts.append((f"{len(trace.devices)} GPUs" if len(trace.devices) > 1 else "GPU", ", ".join(gpus)))
    return facts


def _gain(
    subject: TraceReport | Job, plan: Sequence[PlanStep], now: float, per: str, span: tuple[float, float] | None
) -> Json:
    """The plan also holds fixes that are no syncs, so its end is the whole gain. A job has no plan."""
    best = max(subject.findings, key=lambda each: each.predicted_speedup or 0, default=None)
    factor, planned = subject.predicted_speedup, set()
    if plan:
        factor, planned = plan[-1].cumulative_speedup, {each for stage in plan for each in stage.findings}
    elif best and (best.predicted_speedup or 0) > (factor or 0):
        factor, planned = best.predicted_speedup, {best.id}
    if factor is None:
        return {"figure": ms(now), "caption": per, "hint": "As recorded. This trace allows no prediction."}
    if not pays(factor):
        return {"figure": ms(now), "caption": per, "hint": "Without the profiler. Removing syncs would gain little."}
    only_syncs = all(each.category == HOST_SYNC for each in subject.findings if each.id in planned)
    doubt = (
        (f"Likely {range_text(span)}. " if span else "") if only_syncs else "If each fix removes its cause in full. "
    )
    bars = [("Now", now, "neutral"), ("After all fixes" if len(plan) > 1 else "After fixing", now / factor, "good")]
    return {
        "figure": speedup_text(factor),
        "caption": "as fast after the whole plan" if len(plan) > 1 else "as fast after fixing",
        "tone": "good",
        "bars": [{"label": label, "share": time / now, "text": ms(time), "tone": tone} for label, time, tone in bars],
        "hint": f"{doubt}Times are {per}, without the profiler.",
    }
