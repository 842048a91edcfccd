"""The gate: does a report keep its budgets, and hold no sync that its baseline lacks?"""

from collections import Counter
from collections.abc import Collection
from typing import get_args

from msgspec.structs import replace

from syncscope.findings.document import Report
from syncscope.findings.report import HOST_SYNC
from syncscope.gate.budgets import sync_budget, time_budgets
from syncscope.gate.evidence import MISSING_RANKS, gaps_in, has_steps
from syncscope.gate.first_release import beyond_its_sight
from syncscope.gate.latest import latest_launches
from syncscope.gate.matching import comparison_doubts, comparison_notes, match_sites
from syncscope.gate.pairs import Match
from syncscope.gate.rare import counts_rare_syncs
from syncscope.gate.result import Check, GateResult, JudgedSite, SiteStatus, outcome_of
from syncscope.gate.settings import Accepted, Settings
from syncscope.gate.sync_sites import Site, sites_of


def check_report(
    report: Report, settings: Settings, baseline: Report | None = None, named: Collection[str] = ()
) -> GateResult:
    """`named` has the paths that the user gave."""
    report, notes = latest_launches(report, "the recording", named)
    if baseline is not None:
        baseline, on_baseline = latest_launches(baseline, "the baseline")
        notes += on_baseline
    missing = _missing(report, settings)
    is_whole = not missing
    checks = time_budgets(report, settings, is_whole=is_whole)
    report = replace(report, traces=[trace for trace in report.traces if trace.shows_syncs])
    sites = [site for site in sites_of(report) if site.finding.category == HOST_SYNC]
    notes += _acceptance_notes(settings.accept, sites) if is_whole else []
    if sites and not has_steps(report):
        notes.append("No steps were found, so the whole recording counts as one step.")

    limit = settings.max_syncs_per_step
    if limit is None and baseline is None and not checks:
        limit = 0
        notes += ["With no baseline and no budget given, no sync is allowed."] if sites else []
    status: SiteStatus = "present"
    if limit is not None:
        accepted = {site.finding.id for site in sites if _reason(site, settings)}
        checks.insert(0, sync_budget(report, limit, accepted, is_whole=is_whole))
        status = "over-budget" if checks[0].outcome == "failed" else status
    judged = [_judge(Match([], [site]), site, status if site.count else "present", settings) for site in sites]

    if baseline is not None and (gaps := _missing(baseline, settings)):
        missing += [f"In the baseline: {gap}" for gap in gaps]
        checks.insert(0, Check(name="baseline", outcome="cannot-tell", message="The baseline is incomplete."))
    elif baseline is not None:
        judged = _compare(baseline, report, settings, is_whole=is_whole)
        if any(site.status in ("known", "more-frequent") for site in judged):
            missing += comparison_doubts(baseline, report)
            notes += comparison_notes(baseline, report)
        if any(site.finding.rare for site in sites) and not counts_rare_syncs(baseline):
            notes.append(
                "The baseline has no count of the whole run's syncs, so rare ones were not compared. Save a new one."
            )
        if unseen := beyond_its_sight(baseline, report) & {site.finding.id for site in sites}:
            notes.append(
                f"The baseline is from an earlier syncscope, which could not show {', '.join(sorted(unseen))}. "
                "Save a new one to compare that too."
            )
        checks.insert(0, _baseline_check(judged, is_whole=not missing))

    outcomes = {check.outcome for check in checks}
    return GateResult(
        outcome=outcome_of(failed="failed" in outcomes, is_whole=outcomes == {"passed"}),
        checks=checks,
        sites=sorted(judged, key=lambda site: (not site.fails, site.status == "fixed")),
        missing_evidence=missing,
        notes=notes,
    )


def _missing(report: Report, settings: Settings) -> list[str]:
    missing = []
    for gap in gaps_in(report):
        if gap.code != MISSING_RANKS:
            missing.append(gap.message)
        elif not settings.allow_missing_ranks:
            missing.append(f"{gap.message} To judge only the ranks that are there, pass --allow-missing-ranks.")
    return missing


def _reason(site: Site, settings: Settings) -> str | None:
    return next((entry.reason for entry in settings.accept if entry.covers(site)), None)


def _acceptance_notes(entries: list[Accepted], sites: list[Site]) -> list[str]:
    notes = []
    for entry in entries:
        named = [site for site in sites if entry.names(site.finding)]
        if not named:
            notes.append(f'No sync matches the finding accepted as "{entry.reason}".')
        elif over := [site.per_step for site in named if not entry.covers(site)]:
            notes.append(
                f'The finding accepted as "{entry.reason}" happens {max(over):g} times a step, '
                f"over its max-per-step of {entry.max_per_step:g}."
            )
    return notes


def _judge(match: Match, site: Site, status: SiteStatus, settings: Settings) -> JudgedSite:
    reason = _reason(site, settings) if match.after else None
    return JudgedSite(
        status="accepted" if reason else status,
        fails=not reason and status in ("new", "more-frequent", "over-budget"),
        per_step=sum(other.per_step for other in match.after),
        baseline_per_step=None
        if status in ("present", "over-budget")
        else sum(other.per_step for other in match.before),
        shared_with=[other.finding.id for other in match.after if other is not site],
        reason=reason,
        finding=site.finding,
    )


def _compare(baseline: Report, report: Report, settings: Settings, *, is_whole: bool) -> list[JudgedSite]:
    same_unit = has_steps(baseline) == has_steps(report)
    judged = []
    for match in match_sites(baseline, report):
        status: SiteStatus = "new" if match.is_new else "more-frequent" if same_unit and match.rose else "known"
        judged += [_judge(match, site, status, settings) for site in match.after]
        if is_whole and not match.after:
            judged += [_judge(match, site, "fixed", settings) for site in match.before]
    return [site for site in judged if site.finding.category == HOST_SYNC]


def _baseline_check(sites: list[JudgedSite], *, is_whole: bool) -> Check:
    counts = Counter(site.status for site in sites)
    found = ", ".join(
        f"{counts[status]} {status.replace('-', ' ')}" for status in get_args(SiteStatus) if counts[status]
    )
    return Check(
        name="baseline",
        outcome=outcome_of(failed=any(site.fails for site in sites), is_whole=is_whole),
        message=f"Sync sites: {found or ('none' if is_whole else 'unknown')}.",
    )
