"""The figures at the top of a report: the step now, what the fixes make of it, and how busy the GPU is."""

from collections.abc import Iterator

from msgspec import Struct

from syncscope.findings.job import Job
from syncscope.findings.report import HOST_SYNC, TraceReport
from syncscope.findings.units import ms
from syncscope.render.sections.items import Items, Speedup, pays
from syncscope.render.sections.section import has_steps

_VISIBLE_GAIN = 1.015


class Outlook(Struct, frozen=True):
    """The step with some findings fixed."""

    label: str
    when: str
    step_ms: float
    speedup: Speedup
    span: tuple[float, float] | None = None


class Headline(Struct, frozen=True, kw_only=True):
    step_ms: float | None  # With no profiler
    outlooks: list[Outlook]  # Each gains more than the one before.
    basis: str = "estimated without the profiler"
    confidence: str | None = None  # The lowest among the outlooks
    busy: str | None = None
    busy_while_profiled: str | None = None
    syncs: float | None = None  # In a step, or with no steps in all
    doubts: str = ""


def trace_headline(trace: TraceReport) -> Headline:
    is_timed = trace.doubts is not None and trace.doubts.timing_disagreement is not None
    outlooks = list(_outlooks(trace, trace.reachable_range))
    rate = (trace.whole_run and trace.whole_run.syncs_per_step) or trace.host_syncs_per_step
    return Headline(
        step_ms=trace.step_ms,
        outlooks=outlooks,
        basis=f"{'timed' if is_timed else 'estimated'} without the profiler",
        confidence=_least_confidence(trace),
        busy=None if trace.gpu_busy_share is None else f"{trace.gpu_busy_share:.0%}",
        busy_while_profiled=None if trace.gpu_idle_share is None else f"{1 - trace.gpu_idle_share:.0%}",
        syncs=(rate if has_steps(trace) else trace.host_syncs) if trace.shows_syncs else None,
        doubts="; ".join(trace.doubts.reasons) if trace.doubts else "",
    )


def job_headline(job: Job) -> Headline:
    return Headline(step_ms=job.step_ms, outlooks=list(_outlooks(job, None)))


def _outlooks(part: TraceReport | Job, span: tuple[float, float] | None) -> Iterator[Outlook]:
    if not part.step_ms:
        return
    reachable, fixed_ms = part.reachable_speedup or 1, part.reachable_step_ms or part.step_ms
    if reachable >= _VISIBLE_GAIN and ms(fixed_ms) != ms(part.step_ms):
        which = "every sync fixed" if reachable == part.predicted_speedup else "your own syncs fixed"
        yield Outlook("Syncs fixed", f"with {which}", fixed_ms, Speedup(reachable), span)
    best = _beyond_syncs(part, part.step_ms)
    if best and (pays(best.speedup.factor / reachable) or (pays(best.speedup.factor) and not pays(reachable))):
        yield best


def _beyond_syncs(part: TraceReport | Job, step_ms: float) -> Outlook | None:
    """The plan also holds fixes that are no syncs. With no plan, the best fix may be no sync either."""
    items = Items(part)
    if stages := items.stages:
        numbers = [number for stage in stages for number in stage.numbers]
        label, when = ("Whole plan", "the whole plan") if len(numbers) > 1 else ("Fixed", f"#{numbers[0]} fixed")
        return Outlook(label, f"with {when}", stages[-1].step_ms, stages[-1].speedup)
    own = (item for item in part.items if items.members(item)[0].fix_owner != "library")
    best = max(own, key=lambda item: item.predicted_speedup or 0, default=None)
    if isinstance(part, TraceReport) or best is None or not best.predicted_speedup:
        return None
    speedup = items.speedup(best.findings, best.predicted_speedup)
    return Outlook("Fixed", f"with #{best.number} fixed", step_ms / speedup.factor, speedup, best.speedup_range)


def _least_confidence(trace: TraceReport) -> str:
    """It stands beside the plan's gain, and the trace's own covers only the syncs."""
    planned = {key for stage in trace.plan for key in stage.findings}
    others = {each.confidence for each in trace.findings if each.id in planned and each.category != HOST_SYNC}
    return next(level for level in ("low", "medium", "high") if level == trace.confidence or level in others)
