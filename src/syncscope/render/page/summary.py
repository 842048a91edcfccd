"""The top of a report: the verdict, and the step time now and after the fixes."""

from collections.abc import Iterator, Sequence

from syncscope.findings.job import Job
from syncscope.findings.report import HOST_SYNC, Notice, TraceReport, Verdict
from syncscope.findings.units import ms, rank_list
from syncscope.render.page.words import Json, badge, has_steps, pays, per_step, range_text
from syncscope.render.plain import speedup_text
from syncscope.view.entries import entries_of

Fact = tuple[str, str]

_ESTIMATED = "Estimated for a run with no profiler."


def trace_summary(trace: TraceReport, warnings: Sequence[Notice]) -> Json:
    summary = _summary(trace.verdict, list(_facts(trace)), [*warnings, *trace.warnings], trace.confidence == "low")
    reasons = trace.doubts.reasons if trace.doubts else ()
    return summary | {"gain": _trace_gain(trace), "doubts": f"Doubts: {'; '.join(reasons)}." if reasons else None}


def rank_summary(trace: TraceReport, job: Job, rank: int) -> Json:
    """A rank leaves the gain to its job, and what the job knows replaces what one trace can only suspect."""
    verdict = trace.verdict
    if rank in job.straggler_ranks:
        verdict = Verdict(bound=verdict.bound, summary="This rank is late, and the others wait for it.")
    elif verdict.bound == "communication":
        whom = f"rank {rank_list(job.straggler_ranks)}" if job.straggler_ranks else "the other ranks"
        verdict = Verdict(bound=verdict.bound, summary=f"This rank waits for {whom}. The job's findings say why.")
    return _summary(verdict, list(_facts(trace)), trace.warnings, trace.confidence == "low")


def job_summary(job: Job, warnings: Sequence[Notice], per: str) -> Json:
    late = rank_list(job.straggler_ranks)
    facts = [("Ranks", f"{len({each.rank for each in job.ranks}):,}"), *([("Late", f"Rank {late}")] if late else [])]
    summary = _summary(job.verdict, facts, [*warnings, *job.warnings], bool(warnings))
    if not job.step_ms:
        return summary
    # A job has no plan, and its best fix may be no sync.
    gains = [entry.about.predicted_speedup or 1 for entry in entries_of(job) if entry.can_tick]
    factor = max([job.reachable_speedup or 1, *gains])
    return summary | {"gain": _gain(job.step_ms, factor, "after fixing", _ESTIMATED, per)}


def _summary(verdict: Verdict, facts: list[Fact], warnings: Sequence[Notice], doubtful: bool) -> Json:
    return {
        "badge": badge(verdict.bound),
        "sentence": verdict.summary,
        "facts": facts,
        "notes": [each.message for each in warnings],
        "notes_open": doubtful or verdict.bound == "unknown",
    }


def _facts(trace: TraceReport) -> Iterator[Fact]:
    recorded = None if trace.gpu_idle_share is None else f"{1 - trace.gpu_idle_share:.0%}"
    busy = None if trace.gpu_busy_share is None else f"{trace.gpu_busy_share:.0%}"
    if busy:
        yield "GPU busy", busy
    if recorded and recorded != busy:
        yield "While profiled" if busy else "GPU busy, as recorded", f"{recorded} of {ms(trace.recorded_step_ms or 0)}"
    if trace.shows_syncs and has_steps(trace):
        rate = (trace.whole_run and trace.whole_run.syncs_per_step) or trace.host_syncs_per_step
        yield "Syncs a step", f"{rate:,.0f}" if rate >= 100 else f"{rate:.3g}"
    elif trace.shows_syncs:
        yield "Syncs", f"{trace.host_syncs:,}"
    yield "Confidence", _least_confidence(trace).capitalize()


def _least_confidence(trace: TraceReport) -> str:
    """It stands beside the plan's gain, and the trace's own covers only the syncs."""
    planned = {key for stage in trace.plan for key in stage.findings}
    others = {each.confidence for each in trace.findings if each.id in planned and each.category != HOST_SYNC}
    return next(level for level in ("low", "medium", "high") if level == trace.confidence or level in others)


def _trace_gain(trace: TraceReport) -> Json | None:
    """The plan also holds fixes that are no syncs, so its end can be more than the syncs' gain."""
    per, reachable = per_step(trace), trace.reachable_speedup or 1
    if trace.step_ms is None:
        hint = "As recorded. This trace allows no prediction."
        return {"figure": ms(trace.recorded_step_ms), "caption": per, "hint": hint} if trace.recorded_step_ms else None
    is_timed = trace.doubts is not None and trace.doubts.timing_disagreement is not None
    hint = "The step now was timed with no profiler." if is_timed else _ESTIMATED
    planned = trace.plan[-1].cumulative_speedup if trace.plan else 1
    if pays(planned / reachable) or (pays(planned) and not pays(reachable)):
        return _gain(
            trace.step_ms, planned, "with the whole plan" if len(trace.plan) > 1 else "after fixing", hint, per
        )
    if pays(reachable) and trace.reachable_range:
        hint = f"Likely {range_text(trace.reachable_range)}. {hint}"
    return _gain(trace.step_ms, reachable, "after fixing", hint, per)


def _gain(now: float, factor: float, when: str, hint: str, per: str) -> Json:
    if not pays(factor):
        return {"figure": ms(now), "caption": per, "hint": hint}
    bars = [("Step now" if per == "a step" else "Now", now, "neutral"), ("Fixed", now / factor, "good")]
    return {
        "figure": speedup_text(factor),
        "caption": f"as fast {when}",
        "tone": "good",
        "bars": [{"label": label, "share": time / now, "text": ms(time), "tone": tone} for label, time, tone in bars],
        "hint": hint,
    }
