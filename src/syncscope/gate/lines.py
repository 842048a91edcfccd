"""Tells apart the exact lines of one function, whose ids shift when a line comes or goes."""

from collections import defaultdict
from collections.abc import Iterator

from syncscope.findings.report import Finding, frame_of
from syncscope.gate.pairs import Match, group_sites, unmatched
from syncscope.gate.sync_sites import Site


def pair_lines(group: Match) -> list[Match]:
    old, new = _by_line(group.before), _by_line(group.after)
    if all(_source(line[0].finding) for line in old + new):
        return _pair_by_text(old, new)
    if len(new) > len(old):
        return [Match(group.before, group.after, has_new_line=True)]  # Nothing tells which of them it is
    if len(new) < len(old):
        old, new = (sorted(lines, key=lambda line: -sum(site.per_step for site in line)) for lines in (old, new))
    return _pair_in_order(old, new)


_Line = tuple[Site, ...]  # One line can give several findings


def _by_line(sites: list[Site]) -> list[_Line]:
    lines: defaultdict[int, list[Site]] = defaultdict(list)
    for site in sites:
        frame = frame_of(site.finding)
        lines[frame.line if frame else 0].append(site)
    return [tuple(lines[number]) for number in sorted(lines)]


def _pair_in_order(old: list[_Line], new: list[_Line]) -> list[Match]:
    pairs = [Match(list(earlier), list(later)) for earlier, later in zip(old, new, strict=False)]
    gone, added = ([site for line in lines[len(pairs) :] for site in line] for lines in (old, new))
    return pairs + unmatched(gone, added)


def _pair_by_text(old: list[_Line], new: list[_Line]) -> list[Match]:
    """Equal text is the same site wherever it moved. So is a line edited in place, below the same neighbour."""
    same_text = group_sites([site for line in old for site in line], [site for line in new for site in line], _source)
    pairs = [pair for group in same_text for pair in _pair_in_order(_by_line(group.before), _by_line(group.after))]
    kept = [pair for pair in pairs if pair.before and pair.after]
    pair_number = {site: number for number, pair in enumerate(kept) for site in pair.before + pair.after}

    gaps: defaultdict[int, tuple[list[_Line], list[_Line]]] = defaultdict(lambda: ([], []))
    for side, lines in enumerate((old, new)):
        for above, line in _unpaired(lines, pair_number):
            gaps[above][side].append(line)
    return kept + [pair for gap in gaps.values() for pair in _pair_in_order(*gap)]


def _unpaired(lines: list[_Line], pair_number: dict[Site, int]) -> Iterator[tuple[int, _Line]]:
    """Each line that has no pair, with the number of the pair above it."""
    above = -1
    for line in lines:
        if line[0] in pair_number:
            above = pair_number[line[0]]
        else:
            yield above, line


def _source(finding: Finding) -> str:
    frame = frame_of(finding)
    return "".join(frame.source.split()) if frame and frame.source else ""
