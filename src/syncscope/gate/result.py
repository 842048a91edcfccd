"""The gate's result, as plain data."""

from typing import Literal

from msgspec import Struct

from syncscope.findings.report import Finding

Outcome = Literal["passed", "failed", "cannot-tell"]
SiteStatus = Literal["new", "more-frequent", "over-budget", "present", "known", "accepted", "fixed"]


class Check(Struct, kw_only=True):
    """One budget, or the comparison with the baseline."""

    name: str
    outcome: Outcome
    message: str
    value: float | None = None
    limit: float | None = None


class JudgedSite(Struct, kw_only=True):
    """A sync site. It is `present` where no baseline tells new from known, and no budget of syncs is broken."""

    status: SiteStatus
    fails: bool = False
    per_step: float
    baseline_per_step: float | None = None
    shared_with: list[str] = []  # Findings that the other recording cannot tell from this one; counts are of all
    reason: str | None = None  # Why it is accepted
    finding: Finding


class GateResult(Struct, kw_only=True):
    """Also the JSON of `syncscope check`: add fields with defaults, and never remove one."""

    schema_version: int = 1
    outcome: Outcome
    checks: list[Check]
    sites: list[JudgedSite]  # Those that fail come first
    missing_evidence: list[str]
    notes: list[str]


def outcome_of(*, failed: bool, is_whole: bool) -> Outcome:
    """Missing evidence never passes, but what fails on the evidence that is there still fails."""
    return "failed" if failed else "passed" if is_whole else "cannot-tell"
