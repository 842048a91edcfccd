"""The findings of a job: those of its ranks, merged, with gains through the collectives."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from syncscope.analysis.job.joint import JointReplay
from syncscope.analysis.job.lockstep import Cycle
from syncscope.analysis.job.sharing import EXPOSED_ID, NEEDLESS, TRANSFERS_ID, Shared, shared_findings
from syncscope.analysis.prediction import Keys, rounded
from syncscope.analysis.ranking import Candidate, library_waits, numbered
from syncscope.findings.report import HOST_SYNC, REACHABLE, WORTHWHILE, Finding, Item, LibraryWaits
from syncscope.replay.model import Gain
from syncscope.rules import RULES

_MOST_PRICED = 40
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


def merge_findings(cycle: Cycle, joint: JointReplay | None) -> Merged:
    shared = shared_findings(cycle)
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
    if _outweighs_transfers(cycle, gains):
        candidates = [replace(each, leads=False) if TRANSFERS_ID in each.findings else each for each in candidates]
    candidates += [
        Candidate((key,), gain := gains.get((key,)), own.is_harmless(gain), "user", own.rule.leads, own.lost_ms, True)
        for key, own in cycle.findings.items()
    ]
    items = numbered(candidates)
    findings = [
        cycle.findings[key].finding(item.number, gains.get((key,)))
        if key in cycle.findings
        else _finding(shared[key], item.number, gains.get((key,)), is_harmless(tuple(item.findings)))
        for item in items
        for key in item.findings
    ]
    by_library = {name: gains[keys].speedup / gains[reachable].speedup for name, keys in with_library.items() if gains}
    headlines = {key: each.headline for key, each in (shared | cycle.findings).items() if each.headline}
    libraries = library_waits(findings, by_library)
    return Merged(findings, items, libraries, gains.get(syncs), gains.get(reachable), headlines, root)


def _groups(cycle: Cycle, shared: Mapping[str, Shared]) -> list[Keys]:
    """The ranks' items. A finding stays in the first that has it."""
    left, groups = set(shared), []
    for item in (item for rank in cycle.ranks for item in rank.digest.report.items):
        if keys := tuple(key for key in item.findings if key in left):
            groups.append(keys)
            left -= set(keys)
    return groups


def _gains(
    joint: JointReplay | None, shared: Mapping[str, Shared], totals: list[Keys], groups: list[Keys], own: list[str]
) -> dict[Keys, Gain]:
    if joint is None:
        return {}
    priced = [keys for keys in dict.fromkeys([*groups, *((key,) for key in shared)]) if joint.prices(keys[0])]
    priced = [keys for keys in priced if shared[keys[0]].has_one_fix]
    priced.sort(key=lambda keys: -sum(shared[key].worst.blocked_ms for key in keys))
    sets = [*totals, *priced[:_MOST_PRICED], *((key,) for key in own if joint.prices(key))]
    return dict(zip(sets, joint.gains(sets), strict=True))


def _outweighs_transfers(cycle: Cycle, gains: Mapping[Keys, Gain]) -> bool:
    """A pipeline's transfers have no price, but cannot gain more than their share of the step."""
    if cycle.pipeline is None:
        return False
    share = cycle.pipeline.heaviest.moving_ms / cycle.pipeline.step_ms
    return any(1 - 1 / gains[(key,)].speedup > share for key in cycle.findings if (key,) in gains)


def _root_cause(shared: Mapping[str, Shared], groups: list[Keys], gains: Mapping[Keys, Gain]) -> str | None:
    plain = [keys for keys in groups if keys in gains and not RULES[shared[keys[0]].worst.rule].comes_last]
    best = max(plain, key=lambda keys: gains[keys].speedup, default=None)
    if best is None or gains[best].speedup < _NOTABLE:
        return None
    return best[0] if shared[best[0]].headline and shared[best[0]].worst.category != "communication" else None


def _candidate(keys: Keys, shared: Mapping[str, Shared], gain: Gain | None, harmless: bool, is_root: bool) -> Candidate:
    first = shared[keys[0]].worst
    lost_ms = sum(shared[key].worst.blocked_ms for key in keys)
    # As in one trace, the chief wait comes first even where its fix has no price.
    leads = (
        is_root or RULES[first.rule].leads or (gain is None and first.category == "communication" and first.number == 1)
    )
    # Exchanges that can simply go come before a fix that changes the numbers.
    comes_first = first.rule in NEEDLESS and gain is not None and gain.speedup >= _NOTABLE
    return Candidate(
        keys, gain, harmless, first.fix_owner, leads, lost_ms, comes_first, hint=first.predicted_speedup or 0
    )


def _finding(shared: Shared, number: int, gain: Gain | None, harmless: bool) -> Finding:
    speedup, span = rounded(gain) if gain else (None, None)
    figures: dict[str, Any] = {
        "predicted_speedup": speedup,
        "speedup_range": span,
        "confidence": None,
        "harmless": harmless,
    }
    figures |= {"ranks": shared.ranks, "number": number}
    return replace(shared.worst, symptoms=[replace(each, **figures) for each in shared.worst.symptoms], **figures)
