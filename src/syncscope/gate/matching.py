"""Which sites of two reports are the same, also where the two were recorded in different detail."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from enum import IntEnum
from pathlib import PureWindowsPath

from syncscope.findings.document import Report
from syncscope.findings.report import Finding
from syncscope.gate.evidence import has_steps
from syncscope.gate.sites import Site, frame_of, sites_of

_EPSILON = 1e-9

# Only a Python stack shows these causes. Without one, the same sync has the rule on the right.
_RULE_WITHOUT_STACK: dict[str, str] = {}


class Detail(IntEnum):
    """How finely a recording tells sites apart."""

    CALLS = 0
    OPERATORS = 1
    FUNCTIONS = 2
    LINES = 3


@dataclass(frozen=True)
class Match:
    """One site on both sides, or on one alone. Sites that the other side cannot tell apart share a match."""

    before: list[Site]
    after: list[Site]

    @property
    def is_new(self) -> bool:
        has_more_lines = len(self.after) > len(self.before) and _all_exact(self.before + self.after)
        return not self.before or has_more_lines

    @property
    def rose(self) -> bool:
        return _exceeds(self.after, self.before)

    @property
    def fell(self) -> bool:
        return _exceeds(self.before, self.after)


def match_sites(before: Report, after: Report) -> list[Match]:
    """Every site of both reports, each in one match."""
    coarse, fine = sorted((_detail(before), _detail(after)))
    key = _fingerprint if coarse == fine else _SHARED_KEYS[coarse]
    groups = _group(sites_of(before), sites_of(after), key)
    matches = [pair for group in groups if group.before and group.after for pair in _pair_lines(group)]

    # A recording with frames can still lack them at some sites, such as those on the autograd thread.
    one_sided = [group for group in groups if not (group.before and group.after)]
    old = [site for group in one_sided for site in group.before]
    new = [site for group in one_sided for site in group.after]
    for group in _group(old, new, _operator_key):
        lacks_frames = _all_frameless(group.before) or _all_frameless(group.after)
        if (coarse, fine) == (Detail.FUNCTIONS, Detail.LINES) and group.before and group.after and lacks_frames:
            matches.append(group)
        else:
            matches += _unmatched(group.before, group.after)
    return matches


def comparison_doubts(before: Report, after: Report) -> list[str]:
    """Why sites that match may still differ."""
    doubts = []
    if has_steps(before) != has_steps(after):
        doubts.append("Only one of the two recordings has steps, so their counts per step do not compare.")
    if (_detail(before) == Detail.CALLS) != (_detail(after) == Detail.CALLS):
        doubts.append(
            "Only one of the two recordings has operators, so their sites do not compare. "
            "Record both with ProfilerActivity.CPU and ProfilerActivity.CUDA."
        )
    return doubts


def comparison_notes(before: Report, after: Report) -> list[str]:
    coarse, fine = sorted((_detail(before), _detail(after)))
    if coarse in (fine, Detail.CALLS):
        return []
    lacks, unit = ("Python stacks", "operator and scope") if coarse == Detail.OPERATORS else ("exact lines", "function")
    return [f"Only one of the two recordings has {lacks}, so sites were compared by {unit}."]


def _detail(report: Report) -> Detail:
    findings = [finding for trace in report.traces for finding in trace.findings]
    frames = [frame for finding in findings for frame in (finding.location, finding.library_frame) if frame]
    if frames or any(trace.has_stacks for trace in report.traces):
        return Detail.LINES if any(frame.exact for frame in frames) else Detail.FUNCTIONS
    has_operators = any(trace.top_operators for trace in report.traces) or any(
        "::" in (finding.op or "") for finding in findings
    )
    return Detail.OPERATORS if has_operators else Detail.CALLS


def _fingerprint(finding: Finding) -> Hashable:
    """Without the suffix that numbers the lines of one function, since that shifts when a line goes."""
    return re.sub(r"-\d+$", "", finding.id)


def _operator_key(finding: Finding) -> Hashable:
    scopes = tuple(re.sub(r"\d+", "#", scope) for scope in finding.scopes)
    return _RULE_WITHOUT_STACK.get(finding.rule, finding.rule), finding.op, scopes


def _function_key(finding: Finding) -> Hashable:
    frame = finding.location
    return _operator_key(finding), frame and (PureWindowsPath(frame.file).name, frame.function)


_SHARED_KEYS: dict[Detail, Callable[[Finding], Hashable]] = {
    Detail.CALLS: lambda finding: finding.category,
    Detail.OPERATORS: _operator_key,
    Detail.FUNCTIONS: _function_key,
}


def _group(before: list[Site], after: list[Site], key: Callable[[Finding], Hashable]) -> list[Match]:
    groups: defaultdict[Hashable, Match] = defaultdict(lambda: Match([], []))
    for site in after:
        groups[key(site.finding)].after.append(site)
    for site in before:
        groups[key(site.finding)].before.append(site)
    return list(groups.values())


def _unmatched(before: list[Site], after: list[Site]) -> list[Match]:
    return [Match([], [site]) for site in after] + [Match([site], []) for site in before]


def _pair_lines(group: Match) -> list[Match]:
    """Tell apart the exact lines of one function."""
    if not _all_exact(group.before + group.after):
        return [group]
    old, new = (sorted(sites, key=_line) for sites in (group.before, group.after))
    if all(_source(site.finding) for site in old + new):
        return _pair_by_text(old, new)
    if len(new) > len(old):
        return [group]  # One of them is new, and nothing tells which
    if len(new) < len(old):
        old, new = (sorted(sites, key=lambda site: -site.per_step) for sites in (old, new))
    return _pair_in_order(old, new)


def _pair_in_order(old: list[Site], new: list[Site]) -> list[Match]:
    pairs = [Match([earlier], [later]) for earlier, later in zip(old, new, strict=False)]
    return pairs + _unmatched(old[len(pairs) :], new[len(pairs) :])


def _pair_by_text(old: list[Site], new: list[Site]) -> list[Match]:
    """Equal text is the same site wherever it moved. So is a line edited in place, between the same neighbours."""
    same_text = _group(old, new, _source)
    kept = [pair for group in same_text for pair in _pair_in_order(group.before, group.after)]
    kept = [pair for pair in kept if pair.before and pair.after]
    pair_number = {site: number for number, pair in enumerate(kept) for site in pair.before + pair.after}

    gaps: defaultdict[int, Match] = defaultdict(lambda: Match([], []))
    for neighbour, site in _between(old, pair_number):
        gaps[neighbour].before.append(site)
    for neighbour, site in _between(new, pair_number):
        gaps[neighbour].after.append(site)
    return kept + [pair for gap in gaps.values() for pair in _pair_in_order(gap.before, gap.after)]


def _between(sites: list[Site], pair_number: dict[Site, int]) -> Iterator[tuple[int, Site]]:
    """Each unpaired site, with the number of the pair above it."""
    above = -1
    for site in sites:
        if site in pair_number:
            above = pair_number[site]
        else:
            yield above, site


def _exceeds(sites: list[Site], reference: list[Site]) -> bool:
    if not sites:
        return False
    steps = max(site.steps for site in sites)
    return sum(site.per_step for site in sites) * steps > sum(site.explains(steps) for site in reference) + _EPSILON


def _all_exact(sites: list[Site]) -> bool:
    return all((frame := frame_of(site.finding)) and frame.exact for site in sites)


def _all_frameless(sites: list[Site]) -> bool:
    return not any(frame_of(site.finding) for site in sites)


def _line(site: Site) -> int:
    frame = frame_of(site.finding)
    return frame.line if frame else 0


def _source(finding: Finding) -> str:
    frame = frame_of(finding)
    return "".join(frame.source.split()) if frame and frame.source else ""
