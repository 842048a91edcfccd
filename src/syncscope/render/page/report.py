"""A whole report, short of its timelines."""

from syncscope.findings.document import Report
from syncscope.findings.job import Job
from syncscope.findings.report import TraceReport
from syncscope.findings.units import ms
from syncscope.render.labels import (
    Label,
    job_labels,
    ranks_by_interest,
    recording_labels,
    trace_labels,
    traces_by_interest,
)
from syncscope.render.page.charts import idle_card, memory_chart
from syncscope.render.page.findings import Gains, finding_list, plan_steps
from syncscope.render.page.one_clock import one_clock
from syncscope.render.page.step_chart import step_chart
from syncscope.render.page.summary import job_summary, rank_summary, trace_summary
from syncscope.render.page.words import Json
from syncscope.render.sections import advice_sections, breakdown_sections, evidence_sections, job_sections
from syncscope.render.sections.section import has_steps, per_step


def overview_of(report: Report, name: str) -> Json:
    labels = trace_labels(report)
    return {
        "name": name,
        "first_trace": traces_by_interest(report)[0],
        "jobs": [_job(report, job, own, labels) for job, own in zip(report.jobs, job_labels(report), strict=True)],
        "can_compare": len(recording_labels(report)) > 1,
        "traces": [_trace(report, trace, label) for trace, label in zip(report.traces, labels, strict=True)],
    }


def _trace(report: Report, trace: TraceReport, label: Label) -> Json:
    if label.job is not None:
        summary = rank_summary(trace)
    else:
        summary = trace_summary(trace, [] if report.job else report.warnings)
    per = per_step(trace)
    return {
        "slug": label.slug,
        "name": label.dated if label.job is None else label.name,
        "job": label.job,
        "summary": summary,
        "per": per,
        "time": trace.step_ms and ms(trace.step_ms),
        "recorded": trace.recorded_step_ms and f"with the profiler on: {ms(trace.recorded_step_ms)} {per}",
        "has_gpu_work": trace.gpu_busy_ms > 0,
        "entries": finding_list(trace),
        "plan": plan_steps(trace, per),
        "gains": Gains(trace).reported,
        "advice": advice_sections(trace),
        "idle": idle_card(trace),
        "run": step_chart(trace),
        "breakdown": [*breakdown_sections(trace), *([memory_chart(trace.memory)] if trace.memory else [])],
        "evidence": evidence_sections(trace),
    }


def _job(report: Report, job: Job, own: Label, labels: list[Label]) -> Json:
    first, by_id = report.traces[job.ranks[0].trace], {finding.id: finding for finding in job.findings}
    return {
        "name": own.dated,
        "first_trace": ranks_by_interest(job)[0],
        "summary": job_summary(job, report.warnings, per_step(first)),
        "per": per_step(first),
        "entries": [
            entry | {"opens": _in_a_rank(report, job, entry["id"], by_id[entry["id"]].ranks)}
            for entry in finding_list(job)
        ],
        "gains": Gains(job).reported,
        "sections": job_sections(report, job),
        "ranks": [
            {
                "trace": each.trace,
                "name": labels[each.trace].name,
                "late": each.rank in job.straggler_ranks,
                "steps": each.steps,
            }
            for each in job.ranks
        ],
        "clock": one_clock(job, [each.name for each in labels]),
        "has_steps": has_steps(first),
        "first_step": first.first_step,
    }


def _in_a_rank(report: Report, job: Job, finding: str, ranks: list[int]) -> Json | None:
    """Where to look at a finding of the job. What makes a rank late is, in that rank, its work on the host."""
    members = [each for each in job.ranks if each.rank in ranks]
    if not members:
        return None
    index = max(members, key=lambda each: (each.rank in job.straggler_ranks, each.cycle)).trace
    own = report.traces[index].findings
    matches = [each.id for each in own if each.id == finding] or [
        each.id for each in own if each.category == "host-work"
    ]
    return {"trace": index, "finding": next(iter(matches), None)}
