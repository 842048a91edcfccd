"""Budgets: limits on one figure of a report. Of several traces, the worst counts."""

from collections.abc import Set

from syncscope.findings.document import Report
from syncscope.findings.report import syncs_per_step
from syncscope.findings.units import counted
from syncscope.gate.result import Check, outcome_of
from syncscope.gate.settings import Settings

SYNC_BUDGET = "max-syncs-per-step"

_ROUNDING = 1e-3  # So that a budget of 0.333 allows one sync in three steps


def sync_budget(report: Report, limit: float, accepted: Set[str], *, is_whole: bool) -> Check:
    """`accepted` holds the ids of the findings that do not count."""
    counts = [syncs_per_step(trace, accepted) for trace in report.traces]
    if not counts:
        return _unknown(SYNC_BUDGET, "The number of syncs", limit)
    count = max(counts)
    found = f"{'' if is_whole else 'At least '}{counted(count, 'sync')} a step"
    return Check(
        name=SYNC_BUDGET,
        outcome=outcome_of(failed=count > limit + (_ROUNDING if limit else 0), is_whole=is_whole),
        message=f"{found}{' besides those accepted' if accepted else ''}; the budget is {limit:g}.",
        value=count,
        limit=limit,
    )


def time_budgets(report: Report, settings: Settings, *, is_whole: bool) -> list[Check]:
    """Times from part of a recording can be wrong either way, so they neither pass nor fail."""
    speedups = [report.job.predicted_speedup] if report.job else [trace.predicted_speedup for trace in report.traces]
    losses = [1 - 1 / max(speedup, 1) if speedup is not None else None for speedup in speedups]
    idle_shares = [trace.gpu_idle_share for trace in report.traces]
    budgets = [
        ("max-predicted-loss", "The share of the step lost to syncs", settings.max_predicted_loss, losses),
        ("max-gpu-idle-share", "The GPU's idle share", settings.max_gpu_idle_share, idle_shares),
    ]
    return [
        _share_budget(name, subject, limit, shares if is_whole else [])
        for name, subject, limit, shares in budgets
        if limit is not None
    ]


def _share_budget(name: str, subject: str, limit: float, shares: list[float | None]) -> Check:
    known = [share for share in shares if share is not None]
    if not known or (len(known) < len(shares) and max(known) <= limit):
        return _unknown(name, subject, limit)
    share = max(known)
    return Check(
        name=name,
        outcome=outcome_of(failed=share > limit, is_whole=True),
        message=f"{subject} is {share:.1%}; the budget is {limit * 100:g}%.",
        value=share,
        limit=limit,
    )


def _unknown(name: str, subject: str, limit: float) -> Check:
    return Check(name=name, outcome="cannot-tell", message=f"{subject} is unknown for this recording.", limit=limit)
