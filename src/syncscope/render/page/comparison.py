"""Two runs side by side, in the words of `syncscope diff`."""

import re
from dataclasses import dataclass, replace

from syncscope.findings.document import Report
from syncscope.gate.diff import Change, Diff, diff_reports
from syncscope.render import changes
from syncscope.render.page.charts import idle_card
from syncscope.render.page.findings import finding_name
from syncscope.render.page.traces import trace_labels, traces_by_interest
from syncscope.render.page.words import Json, chip
from syncscope.render.sections import top_sections
from syncscope.render.sections.items import pays

_WHOLE_JOB = "job"
_STATUSES = {
    "fixed": chip("Fixed", "good"),
    "new": chip("New", "bad"),
    "changed": chip("Changed", "warn"),
    "unknown": chip("Cannot tell"),
    "unchanged": chip("Same"),
}
_EARLIER = re.compile(r"before|base|(?<![a-z])old|orig|slow", re.IGNORECASE)
_LATER = re.compile(r"after|fix|(?<![a-z])new|fast", re.IGNORECASE)


@dataclass(frozen=True)
class Compared:
    """One side. `part` is the slug of one of its traces, or stands for its whole job."""

    name: str
    report: Report
    part: str | None = None

    @property
    def parts(self) -> dict[str, str]:
        whole = {_WHOLE_JOB: "The whole job"} if self.report.job else {}
        return whole | {label.slug: label.name for label in trace_labels(self.report)}

    def index_of(self, slug: str | None) -> int:
        return [label.slug for label in trace_labels(self.report)].index(slug or "")

    @property
    def narrowed(self) -> Report:
        return self.report if self.part == _WHOLE_JOB else Report(traces=[self.report.traces[self.index_of(self.part)]])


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
        "sides": [_side(side, shown) for side in (before, after)],
    }


def _with_part(side: Compared) -> Compared:
    if side.part in side.parts:
        return side
    return replace(side, part=_WHOLE_JOB if side.report.job else _first_slug(side.report))


def _first_slug(report: Report) -> str:
    return trace_labels(report)[traces_by_interest(report)[0]].slug


def _two_of_one(before: Compared, after: Compared) -> tuple[Compared, Compared]:
    """Of files that came together, the names may tell which is which."""
    labels = sorted(
        trace_labels(before.report), key=lambda each: bool(_LATER.search(each.name)) - bool(_EARLIER.search(each.name))
    )
    return replace(before, part=before.part or labels[0].slug), replace(after, part=after.part or labels[-1].slug)


def _like_with_like(before: Compared, after: Compared) -> tuple[Compared, Compared, str | None]:
    """One trace cannot show a late rank, so beside a whole job that would count as fixed, or as new."""
    if (before.part == _WHOLE_JOB) == (after.part == _WHOLE_JOB):
        return before, after, None
    job, single = (before, after) if before.part == _WHOLE_JOB else (after, before)
    rank = single.narrowed.traces[0].rank or 0
    labels = trace_labels(job.report)
    label = next((each for each in labels if each.rank == rank), labels[0])
    member = replace(job, part=label.slug)
    warning = (
        f"One trace cannot be compared with a whole job, so only {label.name.lower()} of the job is compared. "
        "That says nothing of late ranks: for those, compare two whole jobs."
    )
    return (member, after, warning) if job is before else (before, member, warning)


def _common_ranks(before: Compared, after: Compared) -> dict[str, str]:
    """Late ones first."""
    if not (before.part == after.part == _WHOLE_JOB and before.report.job and after.report.job):
        return {}
    late = {*before.report.job.straggler_ranks, *after.report.job.straggler_ranks}
    earlier, later = ({each.rank for each in job.ranks} for job in (before.report.job, after.report.job))
    return {f"rank{rank}": f"Rank {rank}" for rank in sorted(earlier & later, key=lambda r: (r not in late, r))}


def _tone(diff: Diff) -> str | None:
    speedup = diff.achieved_speedup
    if not speedup or diff.within_noise:
        return None
    return "good" if pays(speedup) else "bad" if pays(1 / speedup) else None


def _change(change: Change) -> Json:
    rate, gain = changes.change_cells(change)
    return {"status": _STATUSES[change.status], "finding": finding_name(change.finding), "rate": rate, "gain": gain}


def _side(side: Compared, shown: str | None) -> Json:
    report, labels = side.report, trace_labels(side.report)
    if side.part == _WHOLE_JOB:
        of_rank = (index for index, label in enumerate(labels) if f"rank{label.rank}" == shown)
        index = next(of_rank, traces_by_interest(report)[0])
    else:
        index = side.index_of(side.part)
    trace = report.traces[index]
    return {
        "name": side.name,
        "part": side.part,
        "parts": list(side.parts.items()),
        "index": index,
        "slug": labels[index].slug,
        "label": labels[index].name if len(labels) > 1 else None,
        "titles": {finding.id: finding.title for finding in trace.findings},
        "idle": idle_card(trace),
        "sections": top_sections(trace),
    }
