"""Reports as the front end takes them: the JSON format, with each finding's place spelled out."""

from collections.abc import Sequence
from typing import Any

import msgspec

from syncscope.findings.document import Report
from syncscope.findings.report import Finding, TraceReport, ranked
from syncscope.gate.diff import diff_reports
from syncscope.render.plain import full_place_text

Json = dict[str, Any]


def traces_by_interest(report: Report) -> list[int]:
    """Indexes of the traces, those of late ranks first."""
    job = report.job
    late = {rank.trace for rank in job.ranks if rank.rank in job.straggler_ranks} if job else set()
    return sorted(range(len(report.traces)), key=lambda index: index not in late)


def overview_of(report: Report, name: str) -> Json:
    job = report.job and msgspec.structs.asdict(report.job) | {"findings": _placed(report.job.findings)}
    return {
        "name": name,
        "first_trace": traces_by_interest(report)[0],
        "report": {"traces": [_trace(trace) for trace in report.traces], "job": job, "warnings": report.warnings},
    }


def comparison_of(reports: Sequence[Report], names: Sequence[str]) -> Json:
    """Of the run before a change, and the run after it."""
    diff = diff_reports(*reports)
    shown = [traces_by_interest(report)[0] for report in reports]
    return {
        "diff": msgspec.structs.replace(diff, changes=[]),
        "changes": [
            {
                "status": change.status,
                "finding": _placed([change.finding])[0],
                "before_per_step": change.before_per_step,
                "after_per_step": change.after_per_step,
            }
            for change in diff.changes
        ],
        "sides": [
            {"name": name, "index": index, "trace": _trace(report.traces[index])}
            for name, index, report in zip(names, shown, reports, strict=True)
        ],
    }


def _trace(trace: TraceReport) -> Json:
    return msgspec.structs.asdict(trace) | {"findings": _placed(trace.findings)}


def _placed(findings: list[Finding]) -> list[Json]:
    return [msgspec.structs.asdict(finding) | {"place": full_place_text(finding)} for finding in ranked(findings)]
