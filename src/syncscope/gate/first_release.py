"""Reports of the first release, which named some syncs otherwise and did not see others."""

from msgspec.structs import replace

from syncscope.findings.document import Report
from syncscope.findings.report import Finding, with_symptoms

_LATER_RULES = frozenset(
    {
        *("reduction-every-pass", "repeated-gathers", "missed-overlap", "tensor-exchanges", "stage-waits"),
        *("heavy-stage", "pipeline-bubble"),
        *("pinned-allocation", "shape-stall", "slow-step", "periodic-stall", "outside-graphs", "looped-average"),
        *("unfused-optimizer", "unfused-attention", "fp32-products", "layout-conversions"),
        *("gradient-checkpointing", "full-precision", "deterministic-fill", "zeroed-gradients", "needless-autograd"),
        *("costly-metrics", "slow-launch"),
    }
)


def is_of_first_release(report: Report) -> bool:
    """Later ones number their findings, and give a busy share with each predicted step."""
    return any(
        any(not finding.number for finding in trace.findings)
        or (trace.step_ms is not None and trace.gpu_busy_share is None)
        for trace in report.traces
    )


def as_first_named(finding: Finding) -> Finding:
    return replace(finding, rule=finding.formerly.rule, op=finding.formerly.op) if finding.formerly else finding


def beyond_its_sight(report: Report, other: Report) -> set[str]:
    """The ids of the other report's findings that this one, if it is of the first release, cannot be asked about."""
    if not is_of_first_release(report):
        return set()
    known = {finding.id for trace in report.traces for finding in with_symptoms(trace.findings)}

    def is_unseen(finding: Finding) -> bool:
        # Where the allocator unmaps by itself, that release had a finding for each operator that it happened in.
        if finding.rule == "allocator-release" and "::" in (finding.op or ""):
            return finding.formerly is not None and finding.formerly.id in known
        return finding.rule in _LATER_RULES

    return {
        finding.id for trace in other.traces for finding in with_symptoms(trace.findings) if is_unseen(finding)
    } - known
