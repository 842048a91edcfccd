"""The sites of two reports, side by side."""

from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass

from syncscope.findings.report import Finding
from syncscope.gate.sync_sites import Site

_EPSILON = 1e-9


@dataclass(frozen=True)
class Match:
    """One site on both sides, or on one alone. Sites that the recordings cannot tell apart share a match."""

    before: list[Site]
    after: list[Site]
    has_new_line: bool = False

    @property
    def is_new(self) -> bool:
        return not self.before or self.has_new_line

    @property
    def rose(self) -> bool:
        return _exceeds(self.after, self.before)

    @property
    def fell(self) -> bool:
        return _exceeds(self.before, self.after)


def group_sites(before: list[Site], after: list[Site], key: Callable[[Finding], Hashable]) -> list[Match]:
    groups: defaultdict[Hashable, Match] = defaultdict(lambda: Match([], []))
    for site in after:
        groups[key(site.finding)].after.append(site)
    for site in before:
        groups[key(site.finding)].before.append(site)
    return list(groups.values())


def unmatched(before: list[Site], after: list[Site]) -> list[Match]:
    return [Match([], [site]) for site in after] + [Match([site], []) for site in before]


def _exceeds(sites: list[Site], reference: list[Site]) -> bool:
    if not sites:
        return False
    steps = max(site.steps for site in sites)
    return sum(site.per_step for site in sites) * steps > sum(site.explains(steps) for site in reference) + _EPSILON
