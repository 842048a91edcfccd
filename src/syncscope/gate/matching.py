"""Which sites of two reports are the same, also where the two were recorded in different detail."""

import re
from collections.abc import Callable, Hashable
from enum import IntEnum
from pathlib import PureWindowsPath

from syncscope.findings.document import Report
from syncscope.findings.report import HOST_SYNC, Finding, Frame, frame_of
from syncscope.gate.evidence import has_steps
from syncscope.gate.first_release import beyond_its_sight, naming_for
from syncscope.gate.lines import pair_lines
from syncscope.gate.pairs import Match, group_sites, unmatched
from syncscope.gate.rare import match_rare_syncs
from syncscope.gate.sync_sites import Site

# With no stack, the rule on the left is recognised by the operators next to it, and can pass for that on the right.
_GENERAL_RULE = {"grad-scaler": "scalar-read", "host-constant": "blocking-upload"}


class Detail(IntEnum):
    """How finely a recording tells sites apart."""

    CALLS = 0
    OPERATORS = 1
    FUNCTIONS = 2
    LINES = 3


def match_sites(before: Report, after: Report) -> list[Match]:
    """Every site that both reports could have shown, each in one match."""
    rare_matches, old_sites, new_sites = match_rare_syncs(before, after)
    unseen = beyond_its_sight(before, after)
    new_sites = [site for site in new_sites if site.finding.id not in unseen]
    coarse, fine = sorted((_detail(before), _detail(after)))
    named = naming_for(before, after)
    groups = group_sites(old_sites, new_sites, lambda each: _key(named(each), coarse, coarse == fine))
    on_both = [group for group in groups if _is_on_both(group)]
    matches = rare_matches + [match for group in on_both for match in _split(group, coarse, coarse == fine, named)]

    # The recorder can lack a frame where the profiler's stacks have one, such as on the autograd thread.
    old = [site for group in groups if not group.after for site in group.before]
    new = [site for group in groups if not group.before for site in group.after]
    for group in group_sites(old, new, lambda finding: _key(named(finding), Detail.OPERATORS)):
        lacks_frames = _all_frameless(group.before) or _all_frameless(group.after)
        if (coarse, fine) == (Detail.FUNCTIONS, Detail.LINES) and _is_on_both(group) and lacks_frames:
            matches.append(group)
        else:
            matches += unmatched(group.before, group.after)
    return matches


def comparison_doubts(before: Report, after: Report) -> list[str]:
    """Why sites that match may still differ."""
    doubts = []
    if has_steps(before) != has_steps(after):
        doubts.append("Only one of the two recordings has steps, so their counts per step cannot be compared.")
    if (_detail(before) == Detail.CALLS) != (_detail(after) == Detail.CALLS):
        doubts.append(
            "Only one of the two recordings has operators, so their sites cannot be compared. Record both with "
            "ProfilerActivity.CPU and ProfilerActivity.CUDA."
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


def _key(finding: Finding, detail: Detail, is_same_detail: bool = False) -> Hashable:
    """What both recordings know of a site, without what timing or a step counter can change."""
    if finding.category != HOST_SYNC:
        return finding.rule
    if detail == Detail.CALLS and not is_same_detail:
        return HOST_SYNC
    frames = [finding.location] if detail >= Detail.FUNCTIONS else []
    if finding.rule == "tensor-print":  # It runs many operators, and its finding names any one of them
        op = None
    else:
        op, frames = finding.op, [*frames, finding.library_frame] if is_same_detail else frames
    scopes = tuple(re.sub(r"\d+", "N", scope) for scope in finding.scopes)
    return _GENERAL_RULE.get(finding.rule, finding.rule), op, scopes, tuple(map(_function, frames))


def _function(frame: Frame | None) -> tuple[str, str] | None:
    return (PureWindowsPath(frame.file).name, frame.function) if frame else None


def _split(group: Match, detail: Detail, is_same_detail: bool, named: Callable[[Finding], Finding]) -> list[Match]:
    """Tell apart the sites that share a key, as far as that is safe."""
    sites = group.before + group.after
    is_exact = all((frame := frame_of(site.finding)) and frame.exact for site in sites)

    def finer_key(finding: Finding) -> Hashable:
        neighbours = (named(finding).rule, finding.related_op) if is_same_detail and not is_exact else None
        return tuple(finding.scopes), neighbours

    # One slow step can hide a sync's neighbours, and an occasional scope can hold a step counter. Neither is the
    # case for a site that is alike in every step.
    is_regular = detail > Detail.CALLS and all(site.is_regular for site in sites)
    matches = []
    for part in group_sites(group.before, group.after, finer_key) if is_regular else [group]:
        if not _is_on_both(part):
            matches += unmatched(part.before, part.after)
        else:
            matches += pair_lines(part) if is_exact else [part]
    return matches


def _is_on_both(group: Match) -> bool:
    return bool(group.before and group.after)


def _all_frameless(sites: list[Site]) -> bool:
    return not any(frame_of(site.finding) for site in sites)
