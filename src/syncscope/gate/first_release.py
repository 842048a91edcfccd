"""Reports of earlier releases, which named some findings otherwise and did not see others."""

from collections.abc import Callable

from msgspec.structs import replace

from syncscope.findings.document import Report
from syncscope.findings.job import Job
from syncscope.findings.report import Finding, TraceReport, with_symptoms

_EXPOSED, _STRAGGLER, _HEAVY_STAGE = "exposed-communication", "straggler", "heavy-stage"
_BY_STRATEGY = frozenset(
    {
        *("reduction-every-pass", "repeated-gathers", "missed-overlap", "tensor-exchanges", "stage-waits"),
        *(_HEAVY_STAGE, "pipeline-bubble"),
    }
)
_LATER_RULES = frozenset(
    {
        *_BY_STRATEGY,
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


def _waits_with_no_strategy(report: Report) -> set[str]:
    """Before jobs were told apart by strategy, two rules had all waits between ranks. These are the ones it has."""
    parts: list[TraceReport | Job] = [*report.traces, *report.jobs]
    if any(part.parallelism for part in parts):
        return set()
    return {finding.rule for part in parts for finding in part.findings} & {_EXPOSED, _STRAGGLER}


def naming_for(before: Report, after: Report) -> Callable[[Finding], Finding]:
    """Gives a finding the name that both reports would have for it."""
    has_first = is_of_first_release(before) or is_of_first_release(after)
    waits = _waits_with_no_strategy(before) | _waits_with_no_strategy(after)

    def named(finding: Finding) -> Finding:
        if waits and finding.rule in _BY_STRATEGY:
            was_late = finding.rule == _HEAVY_STAGE and _STRAGGLER in waits
            return replace(finding, rule=_STRAGGLER if was_late else _EXPOSED)
        former = finding.formerly
        return replace(finding, rule=former.rule, op=former.op) if has_first and former else finding

    return named


def beyond_its_sight(report: Report, other: Report) -> set[str]:
    """The ids of the other report's findings that this one, if it is of the first release, cannot be asked about."""
    if not is_of_first_release(report):
        return set()
    later = _LATER_RULES - _BY_STRATEGY if _waits_with_no_strategy(report) else _LATER_RULES
    known = {finding.id for trace in report.traces for finding in with_symptoms(trace.findings)}

    def is_unseen(finding: Finding) -> bool:
        # Where the allocator unmaps by itself, that release had a finding for each operator that it happened in.
        if finding.rule == "allocator-release" and "::" in (finding.op or ""):
            return finding.formerly is not None and finding.formerly.id in known
        return finding.rule in later

    return {
        finding.id for trace in other.traces for finding in with_symptoms(trace.findings) if is_unseen(finding)
    } - known
