"""Has a rule explain each site, and joins the sites that are one finding."""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from syncscope.diagnosis.context import Context
from syncscope.diagnosis.finding_ids import Signature, number_alike
from syncscope.diagnosis.rule import Diagnosis, SyncRule
from syncscope.diagnosis.syncs.cat_and_pool import path_note, related_operator
from syncscope.diagnosis.syncs.deep_stacks import are_too_deep, without_middle
from syncscope.diagnosis.syncs.fix_owner import advise
from syncscope.diagnosis.syncs.site import Site
from syncscope.diagnosis.syncs.site_finder import find_sites
from syncscope.findings.report import FormerName, NamedTime
from syncscope.graph import Graph
from syncscope.graph.arrays import pick
from syncscope.graph.attribution.code_locations import Place
from syncscope.graph.attribution.time_by_name import top_names
from syncscope.graph.waiting.syncs import SyncKind
from syncscope.trace import Ints

_KERNELS_SHOWN = 3


class _Group(Struct, frozen=True):
    """Sites with one rule and one identity. `members` are positions in the list of all sites."""

    rule: SyncRule
    related: str | None
    members: list[int]
    site: Site  # The most frequent
    has_place: bool

    @property
    def signature(self) -> Signature:
        site = self.site
        op = (site.custom_op or site.op) if self.has_place else None
        return Signature(self.rule.name, op or site.api, self.related, site.place if self.has_place else Place())


def diagnose_syncs(context: Context, rules: Sequence[SyncRule]) -> Iterator[Diagnosis]:
    found = list(find_sites(context))
    sites, rows = [site for site, _ in found], [syncs for _, syncs in found]
    former = _former_names(sites, rows, rules)
    groups = _grouped(sites, rows, rules, former)
    shortens = are_too_deep(group.site.place for group in groups)
    for group in groups:
        diagnosis = _diagnose(context, group, [found[at] for at in group.members], former.get(group.members[0]))
        yield replace(diagnosis, place=without_middle(diagnosis.place)) if shortens else diagnosis


def _grouped(
    sites: Sequence[Site], rows: Sequence[Ints], rules: Sequence[SyncRule], former: Mapping[int, FormerName]
) -> list[_Group]:
    """Places that had names of their own stay apart, so that each stored name still has its finding."""
    found: dict[tuple[SyncRule, Hashable, str | None, FormerName | None], list[int]] = {}
    for at, site in enumerate(sites):
        rule = next(rule for rule in rules if rule.matches(site))
        identity = rule.identity(site)
        related = related_operator(site) if identity is not None and not site.in_print else None
        found.setdefault((rule, identity, related, None if identity is None else former.get(at)), []).append(at)
    groups = []
    for (rule, identity, related, _), members in found.items():
        site = sites[max(members, key=lambda at: (len(rows[at]), -rows[at][0]))]
        groups.append(_Group(rule, related, members, site, identity is not None or site.kind != SyncKind.LAUNCH))
    return groups


def _former_names(sites: Sequence[Site], rows: Sequence[Ints], rules: Sequence[SyncRule]) -> dict[int, FormerName]:
    """By site, as the first release named it; empty where that is as now.

    That release knew no custom operators, and took the stream sync before an unmapping for the program's own.
    """
    as_then = [
        replace(site, kind=SyncKind.STREAM, api=site.first_api)
        if site.kind == SyncKind.FREE and "Synchronize" in site.first_api
        else replace(site, custom_op=None, unmaps=False)
        for site in sites
    ]
    if as_then == sites:
        return {}
    groups = _grouped(as_then, rows, rules, {})
    names = zip(groups, number_alike([group.signature for group in groups]), strict=True)
    return {
        at: FormerName(id=name, rule=group.rule.name, op=group.signature.op)
        for group, name in names
        for at in group.members
    }


def _diagnose(
    context: Context, group: _Group, members: list[tuple[Site, Ints]], former: FormerName | None
) -> Diagnosis:
    graph, site, syncs = context.graph, group.site, context.graph.syncs
    rows = np.sort(np.concatenate([rows for _, rows in members]))
    advice, library = advise(group.rule, site, context, rows)
    place, after_op = group.signature.place, None
    if group.has_place:
        place = replace(place, module=_common_module([member.place for member, _ in members]))
        after_op = _last_launcher(graph, next(int(sample[0]) for member, sample in members if member is site))
        advice = replace(advice, cause=advice.cause + ("" if site.in_print else path_note(site)) + _backward_note(site))
    return Diagnosis(
        rule=group.rule,
        advice=advice,
        events=syncs.call[rows],
        place=place,
        lost_ns=int((syncs.end[rows] - syncs.start[rows]).sum()),
        op=group.signature.op,
        remedy=group.rule.remedy(context, rows),
        syncs=rows,
        related_op=group.related,
        after_op=after_op,
        waited_for=tuple(_waited_for(graph, rows)),
        library=library,
        formerly=former,
    )


def _backward_note(site: Site) -> str:
    if not site.place.backward_of or site.kind == SyncKind.FREE:
        return ""
    return f" It happens in the backward pass of {site.place.backward_of}: change the forward code."


def _last_launcher(graph: Graph, sync: int) -> str | None:
    call = graph.syncs.call[[sync]]
    op = graph.nesting.outer_op[call]
    row = graph.work.by_thread.last_until(
        graph.syncs.thread[[sync]], graph.trace.start[np.where(op >= 0, op, call)] - 1
    )
    launcher = int(pick(graph.nesting.outer_op, pick(graph.work.call, row))[0])
    return graph.trace.name_of(launcher) if launcher >= 0 and graph.trace.framework == "torch" else None


def _common_module(places: list[Place]) -> str | None:
    """Block_0 and Block_1 become Block_*."""
    paths = sorted({place.module for place in places if place.module})
    if len(paths) < 2:
        return next(iter(paths), None)
    depth = Counter(path.count(".") for path in paths).most_common(1)[0][0]
    levels = zip(*(path.split(".") for path in paths if path.count(".") == depth), strict=True)
    stems = [(set(names), {name.rstrip("0123456789") for name in names}) for names in levels]
    return ".".join(
        min(names) if len(names) == 1 else f"{min(stem)}*" if len(stem) == 1 else "*" for names, stem in stems
    )


def _waited_for(graph: Graph, rows: Ints) -> list[NamedTime]:
    """The work on the awaited stream that ran while the host was blocked."""
    work, syncs = graph.work, graph.syncs
    rows = rows[syncs.awaited[rows] >= 0]
    last = syncs.awaited[rows]
    first = work.by_stream_end.first_from(work.stream[last], syncs.start[rows] + 1)
    counts = np.where(first >= 0, np.maximum(last - first + 1, 0), 0)
    owner = np.repeat(np.arange(len(rows)), counts)
    running = first[owner] + np.arange(len(owner)) - (np.cumsum(counts) - counts)[owner]
    overlap = np.minimum(work.end[running], syncs.end[rows][owner]) - np.maximum(
        work.start[running], syncs.start[rows][owner]
    )
    return top_names(graph, work.event[running], np.maximum(overlap, 0), _KERNELS_SHOWN)
