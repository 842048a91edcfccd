"""Names the ranks that the others wait for, and what held them up."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, median

import numpy as np

from syncscope.analysis.job.digest import Digest
from syncscope.analysis.job.matching import Matched
from syncscope.analysis.job.own_findings import JobFinding
from syncscope.diagnosis.finding_ids import Signature
from syncscope.findings.job import RankStep
from syncscope.findings.report import Bound
from syncscope.findings.units import ms, rank_list
from syncscope.fixes.manual import devices
from syncscope.rules.parallel.straggler import Straggler
from syncscope.trace import NS_PER_MS

_LEAST_WAIT_SHARE = 0.12
_IDLE_WORDS = {"host-work": "host work", "input": "waiting for data", "sync": "GPU idle time after syncs"}
_FIXES = {
    "host work": devices.SPREAD_HOST_WORK,
    "waiting for data": devices.CHECK_RANKS_LOADER,
    "GPU idle time after syncs": devices.FIX_RANKS_SYNCS,
    "GPU work": devices.BALANCE_GPU_WORK,
}
_BOUNDS: dict[str, Bound] = dict(zip(_FIXES, ("host", "input", "sync", "gpu"), strict=True))
STRAGGLER_ID = Signature(Straggler.name).stem


def steady_steps(digest: Digest, steps: Sequence[RankStep]) -> dict[int, RankStep]:
    return {digest.step_numbers[at]: steps[at] for at in digest.steady}


def find_stragglers(ranks: Sequence[Matched], steps: Sequence[Sequence[RankStep]]) -> list[int]:
    """Positions in `ranks`. A straggler waits far less than the rest, in nearly every step, and its trace shows why."""
    judged = [at for at, rank in enumerate(ranks) if (rank.meeting >= 0).any()]
    by_number = [steady_steps(ranks[at].digest, steps[at]) for at in judged]
    common = sorted(set.intersection(*map(set, by_number))) if len(judged) > 1 else []
    if not common:
        return []
    waiting = np.array([[each[number].waiting_ms for number in common] for each in by_number])
    step = fmean(each[number].duration_ms for each in by_number for number in common)
    usual = np.sort(waiting, axis=0)[len(judged) // 2]
    lead = usual - waiting
    late_in_step = (lead > 0.6 * usual) & (lead > _LEAST_WAIT_SHARE * step / 2)
    late = np.flatnonzero((late_in_step.mean(axis=1) >= 0.75) & (lead.mean(axis=1) > _LEAST_WAIT_SHARE * step))
    if not len(late):
        return []
    punctual = _usual([ranks[at].digest for position, at in enumerate(judged) if position not in late])
    return [judged[at] for at in late if _excess(ranks[judged[at]].digest, punctual)[1] > 0.4 * lead[at].mean()]


@dataclass(frozen=True)
class _Usual:
    """How the punctual ranks spend a step."""

    findings: set[str | None]
    time: dict[str, float]


def _time_spent(digest: Digest, usual_findings: set[str | None]) -> dict[str, float]:
    details = digest.report.step_details[digest.steady.start : digest.steady.stop]
    spent = dict.fromkeys(_FIXES, 0.0) | {"GPU work": digest.compute_ns / NS_PER_MS}
    for share in (share for step in details for share in step.idle):
        # A sync that all ranks have only exposes this rank's extra host work; it is not why this one is late.
        cause = "host-work" if share.cause == "sync" and share.finding in usual_findings else share.cause
        if cause in _IDLE_WORDS:
            spent[_IDLE_WORDS[cause]] += share.ms / len(details)
    return spent


def _usual(digests: Sequence[Digest]) -> _Usual:
    findings: set[str | None] = {finding.id for digest in digests for finding in digest.report.findings}
    spent = [_time_spent(digest, findings) for digest in digests]
    return _Usual(findings, {what: median(each[what] for each in spent) for what in _FIXES})


def _excess(digest: Digest, usual: _Usual) -> tuple[str, float, float]:
    """The chief cause, all the extra time, and the chief cause's part of it."""
    extra = {what: time - usual.time[what] for what, time in _time_spent(digest, usual.findings).items()}
    chief = max(extra, key=extra.__getitem__)
    return chief, sum(extra.values()), extra[chief]


def diagnose_lateness(ranks: Sequence[Matched], steps: Sequence[Sequence[RankStep]], late: Sequence[int]) -> JobFinding:
    others = [at for at in range(len(ranks)) if at not in late]
    usual = _usual([ranks[at].digest for at in others])
    worst = max((ranks[at].digest for at in late), key=lambda digest: _excess(digest, usual)[1])
    what, _, extra = _excess(worst, usual)
    waited = fmean(step.waiting_ms for at in others for step in steady_steps(ranks[at].digest, steps[at]).values())
    numbers = [ranks[at].digest.rank for at in late]
    subject = f"Rank {numbers[0]} is" if len(numbers) == 1 else f"Ranks {rank_list(numbers)} are"
    about = f"{extra:.0f} ms" if extra >= 10 else ms(extra)
    doing = f" That time goes to {worst.culprits}" if what == "host work" and worst.culprits else ""
    problem = f"{subject} late because of about {about} of {what} a step"
    return JobFinding(
        rule=Straggler(),
        headline=f"{problem}: remove that",
        cause=f"{problem} that the others do not have. They wait {ms(waited)} a step in collectives.{doing}",
        fix=_FIXES[what](),
        ranks=numbers,
        steps=len(worst.steady),
        lost_ms=waited,
        evidence={"extra_ms": extra, "others_wait_ms": waited},
        bound="communication",
        own_bound=_BOUNDS[what],
    )
