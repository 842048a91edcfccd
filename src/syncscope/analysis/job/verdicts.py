"""The verdict on a job, and its ranks' reports as they read in the light of it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import takewhile
from math import inf
from typing import Literal

from msgspec.structs import replace

from syncscope.analysis.job.lockstep import Cycle
from syncscope.analysis.job.merging import Merged, merge_findings
from syncscope.analysis.job.sharing import NEEDLESS
from syncscope.analysis.job.stages import HEAVY_STAGE_ID
from syncscope.analysis.job.stragglers import STRAGGLER_ID
from syncscope.analysis.prediction import rounded
from syncscope.findings.report import HOST_SYNC, WORTHWHILE, Bound, Finding, TraceReport, Verdict, by_gain, ranked
from syncscope.findings.units import rank_list

_SYNCS_LIMIT = 1.12
_SAME_GAIN = 0.05
_HOLDUPS: dict[str, Literal["stage", "rank"]] = {HEAVY_STAGE_ID: "stage", STRAGGLER_ID: "rank"}


def judge_job(cycle: Cycle, merged: Merged) -> tuple[Verdict, Finding | None]:
    """With the finding that it is about, where that is not a rank's own verdict."""
    telling = (each for each in ranked(merged.findings) if not each.harmless)
    own = next((each for each in telling if each.id in (STRAGGLER_ID, HEAVY_STAGE_ID)), None)
    root = next((each for each in merged.findings if each.id == merged.root_cause), None)
    if root and (own is None or (root.predicted_speedup or 0) >= (own.predicted_speedup or inf)):
        return _about(root, merged.headlines[root.id], "sync" if root.category == HOST_SYNC else "host"), root
    speedup = rounded(merged.reachable)[0] if merged.reachable else 1
    # The syncs of a sharded optimizer mostly wait for exchanges, some of which can simply go.
    needless = (each for each in merged.findings if each.rule in NEEDLESS and each.id in merged.headlines)
    best = max(needless, key=lambda each: each.predicted_speedup or 0, default=None)
    if own is None and best and (best.predicted_speedup or 0) > speedup >= _SYNCS_LIMIT:
        return _about(best, merged.headlines[best.id], "communication"), best
    if speedup >= _SYNCS_LIMIT and speedup >= 0.9 * ((own and own.predicted_speedup) or speedup):
        syncs = (each for each in merged.findings if each.category == HOST_SYNC and not each.harmless)
        on_all = len(cycle.ranks) > 1 and all(len(each.ranks) == len(cycle.ranks) for each in syncs)
        problem = "Syncs delay every rank" if on_all else "A sync on one rank stalls them all"
        summary = f"{problem}: fix the syncs, and the job runs {speedup:.2f}x as fast."
        return Verdict(bound="sync", summary=summary), None
    verdicts = [rank.digest.report.verdict for rank in cycle.ranks]
    bound = Counter(verdict.bound for verdict in verdicts).most_common(1)[0][0]
    main = own if own and own.id == STRAGGLER_ID else _main(merged, cycle, own, bound)
    if main and main.id in cycle.findings:
        return _about(main, merged.headlines[main.id], cycle.findings[main.id].bound), main
    if bound == "communication" and cycle.has_meetings:
        share = (cycle.mean_ms("exposed_ms") + cycle.mean_ms("waiting_ms")) / cycle.mean_ms("duration_ms")
        if cycle.takes_turns:
            problem = f"The ranks wait for each other for {share:.0%} of the step, and no rank is always last"
            return Verdict(bound=bound, summary=f"{problem}: balance their work."), main
        if main:
            return _about(main, merged.headlines[main.id], bound), main
        return Verdict(bound=bound, summary=f"Communication takes {share:.0%} of the step, and no rank is late."), None
    if bound == "sync" and merged.every_sync and (speedup >= WORTHWHILE or merged.every_sync.speedup < WORTHWHILE):
        summary = f"Syncs delay the ranks. Fixing them makes the job {speedup:.2f}x as fast."
        return Verdict(bound="sync" if speedup >= WORTHWHILE else "communication", summary=summary), None
    return next(verdict for verdict in verdicts if verdict.bound == bound), None


def _main(merged: Merged, cycle: Cycle, heavy_stage: Finding | None, bound: Bound) -> Finding | None:
    """A heavy stage counts even where most ranks are limited by something else."""
    telling = (each for each in ranked(merged.findings) if not each.harmless and each.category == "communication")
    main = next((each for each in telling if each.id in merged.headlines), None)
    return main if bound == "communication" or (heavy_stage and main and main.id in cycle.findings) else heavy_stage


def _about(finding: Finding, headline: str, bound: Bound) -> Verdict:
    if gain := finding.predicted_speedup:
        outcome = f", and the job runs {'up to ' * finding.is_ceiling}{gain:.2f}x as fast"
    else:
        outcome = ", and the others stop waiting" * (finding.id == STRAGGLER_ID)
    return Verdict(bound=bound, summary=f"{headline}{outcome}.", held_up_by=_HOLDUPS.get(finding.id))


def rank_reports(
    cycle: Cycle, verdict: Verdict, main: Finding | None, findings: Sequence[Finding]
) -> list[TraceReport]:
    """Alone, a rank takes every wait for another as fixed. What the job knows replaces that."""
    by_id = {each.id: each for each in findings}
    reports = []
    for at, rank in enumerate(cycle.ranks):
        report = rank.digest.report
        if cycle.has_meetings:
            report = _with_findings(report, by_id, main if main and main.id in cycle.findings else None)
            report = replace(report, verdict=_rank_verdict(cycle, at, verdict, main))
        reports.append(report)
    return reports


def other_reports(cycle: Cycle) -> list[TraceReport]:
    """For a cycle that the job's findings are not of. It is not replayed, so its verdict has no gain."""
    if not cycle.has_meetings:
        return [rank.digest.report for rank in cycle.ranks]
    merged = merge_findings(cycle, None)
    verdict, main = judge_job(cycle, merged)
    return [
        replace(rank.digest.report, verdict=_rank_verdict(cycle, at, verdict, main))
        for at, rank in enumerate(cycle.ranks)
    ]


def _rank_verdict(cycle: Cycle, at: int, job: Verdict, main: Finding | None) -> Verdict:
    rank, own = cycle.ranks[at].digest.rank, cycle.ranks[at].digest.report.verdict
    if main and main.id == HEAVY_STAGE_ID:
        if rank in main.ranks:
            bound = cycle.findings[main.id].own_bound
            return replace(job, bound=bound, summary=f"The other stages wait for this one. {job.summary}")
        return replace(job, bound="communication", summary=f"This stage waits for a slower one. {job.summary}")
    if main and main.id == STRAGGLER_ID:
        if rank in main.ranks:
            bound = cycle.findings[main.id].own_bound if own.bound == "communication" else own.bound
            return replace(job, bound=bound, summary=f"The other ranks wait for this one. {job.summary}")
        return replace(job, summary=f"This rank waits for rank {rank_list(main.ranks)}. {job.summary}")
    return job if "communication" in (own.bound, job.bound) else own


def _with_findings(report: TraceReport, job: Mapping[str, Finding], cause: Finding | None) -> TraceReport:
    """The gains of syncs stay the rank's own, since its other figures rest on them."""
    revised: dict[str, Finding] = {}
    for own in report.findings:
        shared = job.get(own.id)
        if own.category == "communication" and shared is None:
            revised[own.id] = _explained(own, cause)
        elif shared and own.category != HOST_SYNC and (own.category == "communication" or _differs(own, shared)):
            same = ["predicted_speedup", "speedup_range", "harmless"]
            same += ["cause", "fix", "fix_kind", "fix_parameters", "gives_up"] * (own.category == "communication")
            revised[own.id] = replace(own, **{name: getattr(shared, name) for name in same})
    if not revised:
        return report
    moved = {own.id for own in report.findings if own.id in revised and _differs(own, revised[own.id])}
    items = [
        replace(item, predicted_speedup=now.predicted_speedup, speedup_range=now.speedup_range)
        if (now := revised.get(item.findings[0]))
        else item
        for item in report.items
    ]
    return replace(
        report,
        findings=by_gain(revised.get(each.id, each) for each in report.findings),
        items=items,
        plan=list(takewhile(lambda stage: moved.isdisjoint(stage.findings), report.plan)),
    )


def _differs(own: Finding, shared: Finding) -> bool:
    return abs((shared.predicted_speedup or 1) / (own.predicted_speedup or 1) - 1) > _SAME_GAIN


def _explained(own: Finding, cause: Finding | None) -> Finding:
    """A wait that the job does not list, since it has another cause or costs the job little."""
    unpriced = replace(own, predicted_speedup=None, speedup_range=None, confidence=None, run_speedup=None)
    if cause is None:
        return replace(unpriced, harmless=True, fix="Nothing: with all ranks together, this costs the job little.")
    return replace(
        unpriced,
        cause=f"This is waiting, and not moving data. {cause.cause}",
        **{name: getattr(cause, name) for name in ("fix", "fix_kind", "fix_parameters", "gives_up")},
    )
