"""The top of a report: the verdict, and the step time now and after the fixes."""

from collections.abc import Iterator, Sequence

from syncscope.findings.job import Job
from syncscope.findings.parallel import splits_in_words
from syncscope.findings.report import Notice, TraceReport, Verdict
from syncscope.findings.units import ms, rank_list
from syncscope.render.page.words import Json, badge, range_text
from syncscope.render.plain import figure
from syncscope.render.sections.headline import Headline, job_headline, trace_headline
from syncscope.render.sections.items import pays
from syncscope.render.sections.section import has_steps, per_step

Fact = tuple[str, str]


def trace_summary(trace: TraceReport, warnings: Sequence[Notice]) -> Json:
    headline = trace_headline(trace)
    summary = _summary(trace.verdict, list(_facts(trace)), [*warnings, *trace.warnings], trace.confidence == "low")
    gain = _gain(headline, per_step(trace))
    if gain is None and trace.recorded_step_ms:
        hint = "With the profiler on. This trace allows no prediction."
        gain = {"figure": ms(trace.recorded_step_ms), "caption": per_step(trace), "hint": hint}
    return summary | {"gain": gain, "doubts": headline.doubts and f"Doubts: {headline.doubts}."}


def rank_summary(trace: TraceReport) -> Json:
    """A rank leaves the gain to its job."""
    return _summary(trace.verdict, list(_facts(trace)), trace.warnings, trace.confidence == "low")


def job_summary(job: Job, warnings: Sequence[Notice], per: str) -> Json:
    late = rank_list(job.straggler_ranks)
    facts = [("Ranks", f"{len({each.rank for each in job.ranks}):,}"), *([("Late", f"Rank {late}")] if late else [])]
    summary = _summary(job.verdict, [*_split(job), *facts], [*warnings, *job.warnings], bool(warnings))
    return summary | {"gain": _gain(job_headline(job), per)}


def _split(part: TraceReport | Job) -> list[Fact]:
    words = splits_in_words(part.parallelism)
    return [("Split", words[0].upper() + words[1:])] if words else []


def _summary(verdict: Verdict, facts: list[Fact], warnings: Sequence[Notice], doubtful: bool) -> Json:
    return {
        "badge": badge(verdict.bound, verdict.held_up_by),
        "sentence": verdict.summary,
        "facts": facts,
        "notes": [each.message for each in warnings],
        "notes_open": doubtful or verdict.bound == "unknown",
    }


def _facts(trace: TraceReport) -> Iterator[Fact]:
    headline = trace_headline(trace)
    yield from _split(trace)
    if headline.busy:
        yield "GPU busy", headline.busy
    if headline.busy_while_profiled not in (None, headline.busy):
        label = "With the profiler on" if headline.busy else "GPU busy, with the profiler on"
        yield label, f"{headline.busy_while_profiled} of {ms(trace.recorded_step_ms or 0)}"
    if headline.syncs is not None:
        yield "Syncs a step" if has_steps(trace) else "Syncs", figure(headline.syncs)
    if headline.confidence:
        yield "Confidence", headline.confidence.capitalize()


def _gain(headline: Headline, per: str) -> Json | None:
    now, hint = headline.step_ms, f"The time now is {headline.basis}."
    if now is None:
        return None
    if not (headline.outlooks and pays((best := headline.outlooks[-1]).speedup.factor)):
        return {"figure": ms(now), "caption": per, "hint": hint}
    bars = [("Step now" if per == "a step" else "Now", now, "neutral")]
    bars += [(each.label, each.step_ms, "good") for each in headline.outlooks]
    return {
        "figure": str(best.speedup),
        "caption": f"as fast {best.when}",
        "tone": "good",
        "bars": [{"label": label, "share": time / now, "text": ms(time), "tone": tone} for label, time, tone in bars],
        "hint": f"Likely {range_text(best.span)}. {hint}" if best.span else hint,
    }
