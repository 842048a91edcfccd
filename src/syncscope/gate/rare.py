"""Matches the syncs that only the recorder's watch over the run saw. Another trace may happen to hold the same one."""

from collections.abc import Hashable
from pathlib import PureWindowsPath

from syncscope.findings.document import Report
from syncscope.findings.report import HOST_SYNC, Finding
from syncscope.gate.pairs import Match, group_sites, unmatched
from syncscope.gate.sync_sites import Site, sites_of


def match_rare_syncs(before: Report, after: Report) -> tuple[list[Match], list[Site], list[Site]]:
    """The matches, and each side's other sites. A side with no watch cannot tell that one is new or gone."""
    old, new = sites_of(before), sites_of(after)
    old_syncs, new_syncs = ([site for site in sites if site.finding.category == HOST_SYNC] for sites in (old, new))
    matches, taken = [], set()
    for group in group_sites(old_syncs, new_syncs, _line):
        if not any(site.finding.rare for site in group.before + group.after):
            continue
        taken.update(group.before + group.after)
        if group.before and group.after:
            matches.append(group)
        elif counts_rare_syncs(before) and counts_rare_syncs(after):
            matches += unmatched(group.before, group.after)
    return matches, [site for site in old if site not in taken], [site for site in new if site not in taken]


def counts_rare_syncs(report: Report) -> bool:
    return all(trace.whole_run and trace.whole_run.counts_syncs for trace in report.traces)


def _line(finding: Finding) -> Hashable:
    frames = (finding.location, finding.library_frame)
    return tuple((PureWindowsPath(each.file).name, each.function, each.source) if each else None for each in frames)
