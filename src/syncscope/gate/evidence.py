"""What a report is missing, so that a site's absence from it proves nothing."""

from syncscope.findings.document import Report
from syncscope.findings.report import Notice

MISSING_RANKS = "missing-ranks"

# After these warnings, part of the recording is gone, or a wait is known to be missing from it.
_LOSSES = frozenset(
    {
        *("truncated", "unreadable-events", "unpaired-events", "bad-timestamps", "gpu-recording-stopped"),
        *("missing-calls", "unseen-waits", "hidden-waits"),
    }
)
# These say why a trace cannot show syncs, and how to record one that can.
_BLIND_SPOTS = frozenset({"no-gpu-activity", "no-launches", "unmodelled-device"})


def gaps_in(report: Report) -> list[Notice]:
    gaps = list(report.warnings)
    if not report.traces:
        gaps.append(Notice(code="no-traces", message="The report holds no trace."))
    for trace in report.traces:
        if not trace.shows_syncs:
            advice = [warning.message for warning in trace.warnings if warning.code in _BLIND_SPOTS]
            message = f"{trace.path} cannot show syncs. {' '.join(advice) or trace.verdict.summary}"
            gaps.append(Notice(code="shows-no-syncs", message=message))
        gaps += [
            Notice(code=warning.code, message=f"{trace.path}: {warning.message}")
            for warning in trace.warnings
            if warning.code in _LOSSES
        ]
    for job in report.jobs:
        gaps += [warning for warning in job.warnings if warning.code in (MISSING_RANKS, "duplicate-rank")]
    return gaps


def has_steps(report: Report) -> bool:
    return all(trace.step_source != "none" for trace in report.traces)
