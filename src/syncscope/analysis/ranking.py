"""The one order of findings, which every format keeps: what matters first."""

from collections.abc import Iterable, Sequence

from msgspec import Struct

from syncscope.analysis.prediction import Keys, rounded
from syncscope.findings.report import HOST_SYNC, Finding, FixOwner, Item, LibraryWaits
from syncscope.replay.model import Gain

_REACH: dict[FixOwner, int] = {"user": 0, "setting": 0, "needed": 1, "library": 2}


class Candidate(Struct, frozen=True):
    """An item, before it has its number. Its findings come largest gain first."""

    findings: Keys
    gain: Gain | None
    harmless: bool
    owner: FixOwner
    leads: bool
    lost_ms: float
    is_the_limit: bool = False  # Its rule speaks for the verdict's bound
    run_speedup: float | None = None
    hint: float = 0  # In place of a gain


def numbered(candidates: Iterable[Candidate]) -> list[Item]:
    def urgency(each: Candidate) -> tuple[object, ...]:
        speedup = each.run_speedup or (round(max(each.gain.speedup, 1), 4) if each.gain else each.hint)
        return (
            each.harmless,
            not each.leads,
            _REACH[each.owner],
            not each.is_the_limit,
            -speedup,
            -each.lost_ms,
            each.findings,
        )

    items = []
    for number, each in enumerate(sorted(candidates, key=urgency), start=1):
        speedup, span = rounded(each.gain) if each.gain else (None, None)
        items.append(
            Item(
                number=number,
                findings=list(each.findings),
                predicted_speedup=speedup,
                speedup_range=span,
                run_speedup=each.run_speedup,
            )
        )
    return items


def library_waits(findings: Sequence[Finding], gains: dict[str, float]) -> list[LibraryWaits]:
    members: dict[str, list[Finding]] = {}
    for finding in findings:
        if finding.category == HOST_SYNC and finding.fix_owner == "library" and finding.library:
            members.setdefault(finding.library, []).append(finding)
    found = [
        LibraryWaits(
            library=library,
            findings=[each.id for each in own],
            syncs_per_step=round(sum(each.count_per_step for each in own), 6),
            predicted_speedup=round(max(gains[library], 1), 4) if library in gains else None,
        )
        for library, own in members.items()
    ]
    return sorted(found, key=lambda each: (-(each.predicted_speedup or 0), each.library))
