"""Two runs side by side, in the words of `syncscope diff`."""

import re
from dataclasses import dataclass, replace
from functools import cached_property

from syncscope.findings.document import Report
from syncscope.findings.job import Job
from syncscope.gate.diff import Change, Diff, diff_reports
from syncscope.render import changes
from syncscope.render.labels import (
    Label,
    job_labels,
    ranks_by_interest,
    recording_labels,
    trace_labels,
    traces_by_interest,
)
from syncscope.render.page.charts import idle_card
from syncscope.render.page.findings import finding_name
from syncscope.render.page.words import Json, chip
from syncscope.render.sections import top_sections
from syncscope.render.sections.items import pays

_STATUSES = {
    "fixed": chip("Fixed", "good"),
    "new": chip("New", "bad"),
    "changed": chip("Changed", "warn"),
    "unknown": chip("Cannot tell"),
    "unchanged": chip("Same"),
}
_SIDE_IN_NAME = re.compile(r"(?<![a-z])(?:(before)|after)(?![a-z])", re.IGNORECASE)
_EARLIER = re.compile(r"base|(?<![a-z])old|orig|slow|eager", re.IGNORECASE)
_LATER = re.compile(r"fix|(?<![a-z])new|fast|compile", re.IGNORECASE)


@dataclass(frozen=True)
class Compared:
    """One side. `part` is the slug of one of its jobs or traces."""

    name: str
    report: Report
    part: str | None = None

    @cached_property
    def parts(self) -> dict[str, Label]:
        return {label.slug: label for label in (*job_labels(self.report), *trace_labels(self.report))}

    @property
    def label(self) -> Label:
        return self.parts[self.part or ""]

    @property
    def job(self) -> Job | None:
        """If a whole one is compared."""
        return self.report.jobs[self.label.job] if self.label.job is not None and self.label.rank is None else None

    @property
    def traces(self) -> dict[int, Label]:
        """By their index, the most telling first."""
        labels = trace_labels(self.report)
        indexes = ranks_by_interest(self.job) if self.job else [labels.index(self.label)]
        return {index: labels[index] for index in indexes}

    @property
    def narrowed(self) -> Report:
        return self.report.of_job(self.job) if self.job else Report(traces=[self.report.traces[min(self.traces)]])


def comparison_of(before: Compared, after: Compared, shown: str | None = None, same_upload: bool = False) -> Json:
    """`shown` names the rank whose timelines are drawn, where two jobs are compared."""
    before, after = _two_of_one(before, after) if same_upload else (before, after)
    before, after, warning = _like_with_like(_with_part(before), _with_part(after))
    diff = diff_reports(before.narrowed, after.narrowed)
    ranks = _common_ranks(before, after)
    shown = shown if shown in ranks else next(iter(ranks), None)
    return {
        "headline": changes.diff_headline(diff),
        "tone": _tone(diff),
        "gains": changes.diff_gains(diff),
        "figures": changes.diff_figures(diff),
        "warning": warning,
        "notes": list(dict.fromkeys(diff.notes)),
        "changes": list(map(_change, diff.changes)),
        "ranks": list(ranks.items()),
        "shown": shown,
        "sides": [_side(side, shown, same_upload) for side in (before, after)],
    }


def _with_part(side: Compared) -> Compared:
    if side.part in side.parts:
        return side
    first = job_labels(side.report) or [trace_labels(side.report)[traces_by_interest(side.report)[0]]]
    return replace(side, part=first[0].slug)


def _two_of_one(before: Compared, after: Compared) -> tuple[Compared, Compared]:
    """Of recordings that came together, the earlier is before, unless they are called before and after."""
    labels = recording_labels(before.report)
    said = {label: [bool(word) for word in _SIDE_IN_NAME.findall(label.name)][-1:] for label in labels}
    are_named = [True] in said.values() and [False] in said.values()
    are_dated = all(label.recorded_at for label in labels)

    def order(label: Label) -> tuple[int, str, int]:
        side = (said[label] == [False]) - (said[label] == [True])
        hint = side or bool(_LATER.search(label.name)) - bool(_EARLIER.search(label.name))
        return side * are_named, (label.recorded_at or "") * are_dated, hint

    # Jobs are listed latest first, which is all that tells their order where clocks have no date.
    slugs = [label.slug for label in sorted(sorted(labels, key=lambda each: -(each.job or 0)), key=order)]
    first = before.part or next((slug for slug in slugs if slug != after.part), slugs[0])
    last = after.part or next((slug for slug in reversed(slugs) if slug != first), first)
    return replace(before, part=first), replace(after, part=last)


def _like_with_like(before: Compared, after: Compared) -> tuple[Compared, Compared, str | None]:
    """One trace cannot show a late rank, so beside a whole job that would count as fixed, or as new."""
    if (before.job is None) == (after.job is None):
        return before, after, None
    job, single = (before, after) if before.job else (after, before)
    rank = single.narrowed.traces[0].rank or 0
    label = min(job.traces.values(), key=lambda each: (each.rank != rank, each.rank))
    member = replace(job, part=label.slug)
    warning = (
        f"One trace cannot be compared with a whole job, so only {label.name.lower()} of the job is compared. "
        "That says nothing of late ranks: for those, compare two whole jobs."
    )
    return (member, after, warning) if job is before else (before, member, warning)


def _common_ranks(before: Compared, after: Compared) -> dict[str, str]:
    """Late ones first."""
    if not (before.job and after.job):
        return {}
    late = {*before.job.straggler_ranks, *after.job.straggler_ranks}
    earlier, later = ({each.rank for each in job.ranks} for job in (before.job, after.job))
    return {f"rank{rank}": f"Rank {rank}" for rank in sorted(earlier & later, key=lambda r: (r not in late, r))}


def _tone(diff: Diff) -> str | None:
    speedup = diff.achieved_speedup
    if not speedup or diff.within_noise:
        return None
    return "good" if pays(speedup) else "bad" if pays(1 / speedup) else None


def _change(change: Change) -> Json:
    rate, gain = changes.change_cells(change)
    return {"status": _STATUSES[change.status], "finding": finding_name(change.finding), "rate": rate, "gain": gain}


def _part_names(side: Compared) -> dict[str, str]:
    jobs = job_labels(side.report)

    def name(label: Label) -> str:
        if label.job is None or label.rank is None:
            return label.dated
        return f"{jobs[label.job].name}: {label.name}" if len(jobs) > 1 else label.name

    return {slug: name(label) for slug, label in side.parts.items()}


def _side(side: Compared, shown: str | None, same_upload: bool) -> Json:
    index, label = min(side.traces.items(), key=lambda pair: f"rank{pair[1].rank}" != shown)
    trace, names = side.report.traces[index], _part_names(side)
    return {
        "name": names[side.label.slug] if same_upload else side.name,
        "part": side.part,
        "parts": [
            (slug, name, side.parts[slug].job is not None and side.parts[slug].rank is None)
            for slug, name in names.items()
        ],
        "index": index,
        "slug": label.slug,
        "label": label.name if len(side.report.traces) > 1 else None,
        "titles": {finding.id: finding.title for finding in trace.findings},
        "idle": idle_card(trace),
        "sections": top_sections(trace),
    }
