"""The findings of a job: those of its ranks, merged, with gains through the collectives."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from syncscope.analysis.job.digest import Digest
from syncscope.analysis.job.joint import JointReplay
from syncscope.analysis.job.lockstep import Cycle
from syncscope.analysis.job.stages import Pipeline
from syncscope.analysis.prediction import Keys, rounded
from syncscope.analysis.ranking import Candidate, library_waits, numbered
from syncscope.diagnosis.communication import ANY_LATE_RANK, LEAST_SHARE
from syncscope.diagnosis.ids import Signature
from syncscope.findings.report import HOST_SYNC, REACHABLE, WORTHWHILE, Finding, Item, LibraryWaits
from syncscope.findings.units import ms
from syncscope.fixes.manual import devices
from syncscope.fixes.manual.parallel import pipeline
from syncscope.fixes.recipe import Fix
from syncscope.replay.model import Gain
from syncscope.rules import RULES
from syncscope.rules.exposed_communication import ExposedCommunication
from syncscope.rules.missed_overlap import MissedOverlap
from syncscope.rules.reduction_every_pass import ReductionEveryPass
from syncscope.rules.repeated_gathers import RepeatedGathers
from syncscope.rules.stage_waits import StageWaits
from syncscope.rules.tensor_exchanges import TensorExchanges

_MOST_PRICED = 40
EXPOSED_ID = Signature(ExposedCommunication.name).stem
_NEEDLESS = {ReductionEveryPass.name, RepeatedGathers.name}
_ON_TRANSFERS = {*_NEEDLESS, MissedOverlap.name, TensorExchanges.name, ExposedCommunication.name}
_NOTABLE = 1.15


@dataclass(frozen=True)
class Merged:
    findings: list[Finding]
    items: list[Item]
    libraries: list[LibraryWaits]
    every_sync: Gain | None
    reachable: Gain | None
    headlines: dict[str, str]  # By the id of a finding on communication or on a root cause, its words for a verdict
    root_cause: str | None  # One switch that gains more than any other plain fix


@dataclass(frozen=True)
class _Shared:
    """One finding on all the ranks that have it."""

    worst: Finding  # That of the rank where it blocks longest, whose words and counts the job's finding has
    ranks: list[int]
    harmless: bool
    headline: str | None


def merge_findings(cycle: Cycle, joint: JointReplay | None) -> Merged:
    shared = _shared(cycle)
    syncs = tuple(key for key, each in shared.items() if each.worst.category == HOST_SYNC)
    reachable = tuple(key for key in syncs if shared[key].worst.fix_owner in REACHABLE)
    groups = _groups(cycle, shared)
    with_library = {
        waits.library: (*reachable, *waits.findings)
        for waits in library_waits([each.worst for each in shared.values()], {})
    }
    gains = _gains(joint, shared, [syncs, reachable, *with_library.values()], groups, list(cycle.findings))
    if cycle.takes_turns:
        gains.pop((EXPOSED_ID,), None)

    def is_harmless(keys: Keys) -> bool:
        on_ranks = all(shared[key].harmless for key in keys)
        if keys not in gains:
            return on_ranks
        if shared[keys[0]].worst.category == "communication":
            return gains[keys].speedup < WORTHWHILE
        together = gains[syncs if keys[0] in syncs else keys]
        return gains[keys].speedup < WORTHWHILE and (on_ranks or together.speedup < WORTHWHILE)

    root = _root_cause(shared, groups, gains)
    candidates = [_candidate(keys, shared, gains.get(keys), is_harmless(keys), keys[0] == root) for keys in groups]
    candidates += [
        Candidate((key,), gain := gains.get((key,)), own.is_harmless(gain), "user", own.rule.leads, own.lost_ms, True)
        for key, own in cycle.findings.items()
    ]
    items = numbered(candidates)
    findings = [
        cycle.findings[key].finding(item.number, gains.get((key,)))
        if key in cycle.findings
        else _finding(cycle, shared[key], item.number, gains.get((key,)), is_harmless(tuple(item.findings)))
        for item in items
        for key in item.findings
    ]
    by_library = {name: gains[keys].speedup / gains[reachable].speedup for name, keys in with_library.items() if gains}
    headlines = {key: each.headline for key, each in (shared | cycle.findings).items() if each.headline}
    libraries = library_waits(findings, by_library)
    return Merged(findings, items, libraries, gains.get(syncs), gains.get(reachable), headlines, root)


def _shared(cycle: Cycle) -> dict[str, _Shared]:
    members: dict[str, list[tuple[Digest, Finding]]] = {}
    for rank in cycle.ranks:
        for finding in rank.digest.report.findings:
            members.setdefault(finding.id, []).append((rank.digest, finding))
    shared = {}
    for key, found in members.items():
        digest, worst = max(found, key=lambda each: each[1].blocked_ms)
        harmless = all(finding.harmless for _, finding in found)
        own = _Shared(worst, [each.rank for each, _ in found], harmless, digest.headlines.get(key))
        if kept := _in_a_job(cycle, own):
            shared[key] = kept
    return shared


def _in_a_job(cycle: Cycle, shared: _Shared) -> _Shared | None:
    """None for what a finding of the job explains: a late rank's host work, and the others' wait for it."""
    worst, step_ms = shared.worst, cycle.mean_ms("duration_ms") if cycle.has_meetings else 0
    if worst.rule == StageWaits.name:
        return _moving_activations(shared, cycle.pipeline) if cycle.pipeline else _lacking_stages(shared)
    if worst.rule in _ON_TRANSFERS and cycle.has_meetings:
        moving, waiting = cycle.in_collectives_ms
        lost = moving + (0 if cycle.findings else waiting)
        return shared if lost >= LEAST_SHARE * step_ms or (lost > waiting and worst.predicted_speedup) else None
    # A late stage has no pace to compare with, so its own finding has the price.
    late = cycle.lateness.ranks if cycle.lateness and not cycle.pipeline else []
    return None if worst.category == "host-work" and set(shared.ranks) <= set(late) else shared


def _moving_activations(shared: _Shared, stages: Pipeline) -> _Shared | None:
    moving_ms = stages.heaviest.moving_ms
    if (share := moving_ms / stages.step_ms) < LEAST_SHARE:
        return None
    cause = (
        f"The busiest stage spends {ms(moving_ms)} a step on transfers whose other end is ready, and computes nothing."
    )
    words = {
        "title": "Moving activations between the stages is slow",
        "cause": cause,
        "evidence": {"moving_ms": moving_ms},
    }
    worst = replace(shared.worst, **words, **_fix_fields(pipeline.SMALLER_MESSAGES()))
    headline = (
        f"Moving data between the pipeline's stages takes {share:.0%} of the step: send less, or use a faster link"
    )
    return _Shared(worst, shared.ranks, False, headline)


def _lacking_stages(shared: _Shared) -> _Shared:
    headline = (
        "The pipeline's stages wait for each other, but not all sends and receives could be paired: record every rank"
    )
    return _Shared(replace(shared.worst, **_fix_fields(pipeline.RECORD_ALL_STAGES())), shared.ranks, False, headline)


def _fix_fields(fix: Fix) -> dict[str, Any]:
    return {"fix": fix.sentence, "fix_kind": fix.kind, "fix_parameters": {}, "gives_up": fix.recipe.gives_up}


def _groups(cycle: Cycle, shared: Mapping[str, _Shared]) -> list[Keys]:
    """The ranks' items. A finding stays in the first that has it."""
    left, groups = set(shared), []
    for item in (item for rank in cycle.ranks for item in rank.digest.report.items):
        if keys := tuple(key for key in item.findings if key in left):
            groups.append(keys)
            left -= set(keys)
    return groups


def _gains(
    joint: JointReplay | None, shared: Mapping[str, _Shared], totals: list[Keys], groups: list[Keys], own: list[str]
) -> dict[Keys, Gain]:
    if joint is None:
        return {}
    priced = [keys for keys in dict.fromkeys([*groups, *((key,) for key in shared)]) if joint.prices(keys[0])]
    priced.sort(key=lambda keys: -sum(shared[key].worst.blocked_ms for key in keys))
    sets = [*totals, *priced[:_MOST_PRICED], *((key,) for key in own if joint.prices(key))]
    return dict(zip(sets, joint.gains(sets), strict=True))


def _root_cause(shared: Mapping[str, _Shared], groups: list[Keys], gains: Mapping[Keys, Gain]) -> str | None:
    plain = [keys for keys in groups if keys in gains and not RULES[shared[keys[0]].worst.rule].comes_last]
    best = max(plain, key=lambda keys: gains[keys].speedup, default=None)
    if best is None or gains[best].speedup < _NOTABLE:
        return None
    return best[0] if shared[best[0]].headline and shared[best[0]].worst.category != "communication" else None


def _candidate(
    keys: Keys, shared: Mapping[str, _Shared], gain: Gain | None, harmless: bool, is_root: bool
) -> Candidate:
    first = shared[keys[0]].worst
    lost_ms = sum(shared[key].worst.blocked_ms for key in keys)
    # As in one trace, the chief wait comes first even where its fix has no price.
    leads = (
        is_root or RULES[first.rule].leads or (gain is None and first.category == "communication" and first.number == 1)
    )
    # Exchanges that can simply go come before a fix that changes the numbers.
    comes_first = first.rule in _NEEDLESS and gain is not None and gain.speedup >= _NOTABLE
    return Candidate(
        keys, gain, harmless, first.fix_owner, leads, lost_ms, comes_first, hint=first.predicted_speedup or 0
    )


def _finding(cycle: Cycle, shared: _Shared, number: int, gain: Gain | None, harmless: bool) -> Finding:
    speedup, span = rounded(gain) if gain else (None, None)
    words = _on_communication(cycle, shared.worst) if shared.worst.id == EXPOSED_ID and cycle.has_meetings else {}
    figures: dict[str, Any] = {
        "predicted_speedup": speedup,
        "speedup_range": span,
        "confidence": None,
        "harmless": harmless,
    }
    figures |= {"ranks": shared.ranks, "number": number}
    return replace(
        shared.worst, symptoms=[replace(each, **figures) for each in shared.worst.symptoms], **figures, **words
    )


def _on_communication(cycle: Cycle, finding: Finding) -> dict[str, Any]:
    """All ranks together show what one cannot: which part of it is waiting."""
    moving, waiting = cycle.in_collectives_ms
    split = (
        f" In an average rank's step, {ms(moving)} goes to moving data, and {ms(waiting)} to waiting for the last rank."
    )
    parts = {part: round(cycle.mean_ms(part), 4) for part in ("overlapped_ms", "exposed_ms", "waiting_ms")}
    words = {"cause": finding.cause.replace(ANY_LATE_RANK, split), "evidence": finding.evidence | parts}
    return words | (_fix_fields(devices.EVEN_OUT_RANKS()) if cycle.takes_turns else {})
