"""The rows of the page's list of findings, and the sets of them whose gains a page with no server holds."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, combinations

from syncscope.findings.job import Job
from syncscope.findings.report import Finding, Item, LibraryWaits, TraceReport

Fixes = tuple[str, ...]  # Finding ids, sorted

_ANY_SET_AMONG = 6
_ANY_PAIR_AMONG = 12


@dataclass(frozen=True)
class Entry:
    """One of the report's items, or all that only one library can change."""

    findings: list[Finding]
    about: Item | LibraryWaits

    @property
    def ids(self) -> list[str]:
        return [each.id for each in self.findings]

    @property
    def can_tick(self) -> bool:
        return isinstance(self.about, Item) and self.about.predicted_speedup is not None


def entries_of(part: TraceReport | Job) -> list[Entry]:
    """In the report's order. A library stands where its first item does."""
    by_id = {finding.id: finding for finding in part.findings}
    library_of = {key: waits for waits in part.libraries for key in waits.findings}
    entries: dict[int | str, Entry] = {}
    for item in part.items:
        waits = library_of.get(item.findings[0])
        entry = entries.setdefault(waits.library if waits else item.number, Entry([], waits or item))
        entry.findings.extend(by_id[key] for key in item.findings)
    return list(entries.values())


def small_sets(entries: Sequence[Entry], any_set_among: int = _ANY_SET_AMONG, pairs: bool = True) -> list[Fixes]:
    """Every set of the first few entries that can be ticked, every pair of some more, and all together."""
    tickable = [entry.ids for entry in entries if entry.can_tick]
    sets = [
        *(each for size in range(1, any_set_among + 1) for each in combinations(tickable[:any_set_among], size)),
        *combinations(tickable[:_ANY_PAIR_AMONG], 2 if pairs else 1),
        tickable,
    ]
    return list(dict.fromkeys(tuple(sorted(chain(*each))) for each in sets if each))
