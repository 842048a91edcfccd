"""A whole report, short of its timelines."""

from syncscope.findings.document import Report
from syncscope.findings.job import Job
from syncscope.findings.report import Finding, TraceReport
from syncscope.findings.units import ms
from syncscope.render.page.breakdown import idle_card
from syncscope.render.page.findings import finding_entry, plan_entries, reported_gains
from syncscope.render.page.summary import job_summary, rank_summary, trace_summary
from syncscope.render.page.traces import TraceLabel, trace_labels, traces_by_interest
from syncscope.render.page.words import Json, has_steps, per_step

_TABLES = ("top_operators", "top_kernels", "transfers", "devices", "traffic", "regions")


def overview_of(report: Report, name: str) -> Json:
    labels = trace_labels(report)
    return {
        "name": name,
        "first_trace": traces_by_interest(report)[0],
        "job": report.job and _job(report, report.job, labels),
        "traces": [_trace(report, trace, label) for trace, label in zip(report.traces, labels, strict=True)],
    }


def _trace(report: Report, trace: TraceReport, label: TraceLabel) -> Json:
    if report.job and label.rank is not None:
        summary = rank_summary(trace, report.job, label.rank)
    else:
        summary = trace_summary(trace, [] if report.job else report.warnings)
    per = per_step(trace)
    return {
        "slug": label.slug,
        "name": label.name,
        "summary": summary,
        "per": per,
        "time": trace.step_ms and ms(trace.step_ms),
        "recorded": trace.recorded_step_ms and f"with the profiler attached: {ms(trace.recorded_step_ms)} {per}",
        "has_gpu_work": trace.gpu_busy_ms > 0,
        "findings": [finding_entry(finding, has_steps(trace)) for finding in trace.findings],
        "plan": plan_entries(trace.plan, per),
        "gains": reported_gains(trace, trace.plan),
        "idle": idle_card(trace),
    } | {table: getattr(trace, table) for table in _TABLES}


def _job(report: Report, job: Job, labels: list[TraceLabel]) -> Json:
    first = report.traces[0]
    trace_of = {
        each.id: index for index in reversed(traces_by_interest(report)) for each in report.traces[index].findings
    }

    def entry(finding: Finding) -> Json:
        of_its_ranks = (each.trace for each in job.ranks if each.rank in finding.ranks)
        return finding_entry(finding, has_steps(first)) | {"trace": trace_of.get(finding.id, next(of_its_ranks, None))}

    return {
        "summary": job_summary(job, report.warnings, per_step(first)),
        "per": per_step(first),
        "findings": list(map(entry, job.findings)),
        "gains": reported_gains(job, []),
        "ranks": [
            {
                "trace": each.trace,
                "name": labels[each.trace].name,
                "late": each.rank in job.straggler_ranks,
                "steps": each.steps,
            }
            for each in job.ranks
        ],
        "has_steps": has_steps(first),
    }
