"""The findings of a job: those of its ranks, merged, with gains through the collectives."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from syncscope.analysis.job.joint import JointReplay
from syncscope.analysis.job.lockstep import Cycle
from syncscope.analysis.job.stragglers import STRAGGLER_ID
from syncscope.analysis.prediction import Keys, rounded
from syncscope.analysis.ranking import Candidate, library_waits, numbered
from syncscope.findings.report import HOST_SYNC, REACHABLE, WORTHWHILE, Finding, Item, LibraryWaits
from syncscope.findings.units import ms
from syncscope.fixes.manual import devices
from syncscope.replay.model import Gain
from syncscope.rules import RULES
from syncscope.rules.exposed_communication import LEAST_SHARE

_MOST_PRICED = 40


@dataclass(frozen=True)
class Merged:
    findings: list[Finding]
    items: list[Item]
    libraries: list[LibraryWaits]
    every_sync: Gain | None
    reachable: Gain | None


@dataclass(frozen=True)
class _Shared:
    """One finding on all the ranks that have it."""

    worst: Finding  # That of the rank where it blocks longest, whose words and counts the job's finding has
    ranks: list[int]
    harmless: bool


def merge_findings(cycle: Cycle, joint: JointReplay | None) -> Merged:
    shared = _shared(cycle)
    syncs = tuple(key for key, each in shared.items() if each.worst.category == HOST_SYNC)
    reachable = tuple(key for key in syncs if shared[key].worst.fix_owner in REACHABLE)
    groups = _groups(cycle, shared)
    with_library = {
        waits.library: (*reachable, *waits.findings)
        for waits in library_waits([each.worst for each in shared.values()], {})
    }
    gains = _gains(joint, shared, [syncs, reachable, *with_library.values()], groups)

    def is_harmless(keys: Keys) -> bool:
        on_ranks = all(shared[key].harmless for key in keys)
        if keys not in gains:
            return on_ranks
        together = gains[syncs if keys[0] in syncs else keys]
        return gains[keys].speedup < WORTHWHILE and (on_ranks or together.speedup < WORTHWHILE)

    candidates = [_candidate(keys, shared, gains.get(keys), is_harmless(keys)) for keys in groups]
    if cycle.lateness:
        candidates.append(Candidate((STRAGGLER_ID,), gains.get((STRAGGLER_ID,)), False, "user", True, 0))
    items = numbered(candidates)
    findings = [
        cycle.lateness.finding(item.number, gains.get((key,)))
        if cycle.lateness and key == STRAGGLER_ID
        else _finding(cycle, shared[key], item.number, gains.get((key,)), is_harmless(tuple(item.findings)))
        for item in items
        for key in item.findings
    ]
    by_library = {name: gains[keys].speedup / gains[reachable].speedup for name, keys in with_library.items() if gains}
    return Merged(findings, items, library_waits(findings, by_library), gains.get(syncs), gains.get(reachable))


def _shared(cycle: Cycle) -> dict[str, _Shared]:
    members: dict[str, list[tuple[int, Finding]]] = {}
    for rank in cycle.ranks:
        for finding in rank.digest.report.findings:
            members.setdefault(finding.id, []).append((rank.digest.rank, finding))
    shared = {
        key: _Shared(
            max((finding for _, finding in found), key=lambda finding: finding.blocked_ms),
            [rank for rank, _ in found],
            all(finding.harmless for _, finding in found),
        )
        for key, found in members.items()
    }
    return {key: each for key, each in shared.items() if not _is_the_stragglers(cycle, each)}


def _is_the_stragglers(cycle: Cycle, shared: _Shared) -> bool:
    """The late rank's host work, and the others' wait for it, are that one finding."""
    if shared.worst.category == "communication" and cycle.has_meetings:
        lost = cycle.mean_ms("exposed_ms") + (0 if cycle.late else cycle.mean_ms("waiting_ms"))
        return lost < LEAST_SHARE * cycle.mean_ms("duration_ms")
    late = cycle.lateness.ranks if cycle.lateness else []
    return shared.worst.category == "host-work" and set(shared.ranks) <= set(late)


def _groups(cycle: Cycle, shared: Mapping[str, _Shared]) -> list[Keys]:
    """The ranks' items. A finding stays in the first that has it."""
    left, groups = set(shared), []
    for item in (item for rank in cycle.ranks for item in rank.digest.report.items):
        if keys := tuple(key for key in item.findings if key in left):
            groups.append(keys)
            left -= set(keys)
    return groups


def _gains(
    joint: JointReplay | None, shared: Mapping[str, _Shared], totals: list[Keys], groups: list[Keys]
) -> dict[Keys, Gain]:
    if joint is None:
        return {}
    priced = [keys for keys in dict.fromkeys([*groups, *((key,) for key in shared)]) if keys[0] in joint.fixes]
    priced.sort(key=lambda keys: -sum(shared[key].worst.blocked_ms for key in keys))
    sets = [*totals, *priced[:_MOST_PRICED], *([(STRAGGLER_ID,)] if joint.on_time else [])]
    return dict(zip(sets, joint.gains(sets), strict=True))


def _candidate(keys: Keys, shared: Mapping[str, _Shared], gain: Gain | None, harmless: bool) -> Candidate:
    first = shared[keys[0]].worst
    lost_ms = sum(shared[key].worst.blocked_ms for key in keys)
    return Candidate(
        keys, gain, harmless, first.fix_owner, RULES[first.rule].leads, lost_ms, hint=first.predicted_speedup or 0
    )


def _finding(cycle: Cycle, shared: _Shared, number: int, gain: Gain | None, harmless: bool) -> Finding:
    speedup, span = rounded(gain) if gain else (None, None)
    words = _on_communication(cycle) if shared.worst.category == "communication" and cycle.has_meetings else {}
    figures = {"predicted_speedup": speedup, "speedup_range": span, "confidence": None, "harmless": harmless}
    return replace(shared.worst, ranks=shared.ranks, number=number, **figures, **words)


def _on_communication(cycle: Cycle) -> dict[str, Any]:
    """All ranks together show what one cannot: which part of it is waiting."""
    parts = {part: cycle.mean_ms(part) for part in ("overlapped_ms", "exposed_ms", "waiting_ms")}
    cause = (
        f"In an average rank's step, {ms(parts['exposed_ms'])} goes to moving data with nothing to compute beside it, "
        f"and {ms(parts['waiting_ms'])} to waiting for the last rank. Another {ms(parts['overlapped_ms'])} is hidden "
        "behind compute."
    )
    fix = devices.EVEN_OUT_RANKS()
    words = {"cause": cause, "evidence": {part: round(time, 4) for part, time in parts.items()}}
    return words | ({"fix": fix.sentence, "fix_kind": fix.kind, "fix_parameters": {}} if cycle.takes_turns else {})
