"""Markdown that fits a pull-request comment or a job summary."""

import html
import re
from collections.abc import Iterable, Iterator, Sequence

from syncscope.findings.document import Report
from syncscope.findings.parallel import splits_in_words
from syncscope.findings.report import HOST_SYNC, Finding, Item, SuggestedEdit, TraceReport, frame_of, rate_of
from syncscope.findings.units import counted, rank_list
from syncscope.gate.diff import Diff
from syncscope.gate.result import GateResult, JudgedSite
from syncscope.gate.sync_sites import findings_of
from syncscope.render import changes
from syncscope.render.edits import diff_lines, edit_caption, edits_of
from syncscope.render.labels import job_labels, latest_first, recording_labels, trace_labels
from syncscope.render.markdown_text import code, prose
from syncscope.render.plain import figure, full_place_text, library_text, place_text, printable, speedup_text
from syncscope.render.sections import advice_sections
from syncscope.render.sections.headline import trace_headline
from syncscope.render.sections.items import Items
from syncscope.render.sections.section import Section

MAX_BYTES = 60_000  # GitHub refuses a comment of more than 65,536 characters

_MAX_ROWS = 20
_MAX_DETAILS = 5
_MAX_NOTES = 10
_CUT = "Cut to fit a comment. `--format json` gives everything."
_MARKS = {"passed": "✅", "failed": "❌", "cannot-tell": "⚠️"}


def render_markdown(report: Report) -> str:
    return _fit(_report_blocks(report))


def render_check_markdown(result: GateResult) -> str:
    return _fit(_check_blocks(result))


def render_diff_markdown(diff: Diff) -> str:
    return _fit(_diff_blocks(diff))


def _report_blocks(report: Report) -> Iterator[str]:
    yield "## syncscope"
    are_several, labels = len(recording_labels(report)) > 1, trace_labels(report)
    parts = [(label, report.of_job(job)) for job, label in zip(report.jobs, job_labels(report), strict=True)]
    parts += [(labels[index], Report(traces=[report.traces[index]])) for index in latest_first(report)]
    for label, part in parts:
        yield f"### {prose(label.dated)}" * are_several
        yield from _recording_blocks(part)
    yield _notes("Warning", [warning.message for warning in report.warnings])


def _recording_blocks(report: Report) -> Iterator[str]:
    """Of one job, or of one trace."""
    if job := report.job:
        ranks = counted(count := len({rank.rank for rank in job.ranks}), "rank")
        split = f" ({prose(splits_in_words(job.parallelism, count))})" * bool(job.parallelism)
        yield f"**Job of {ranks}{split}:** {prose(job.verdict.summary)}"
        late = rank_list(job.straggler_ranks) or "none"
        row = [job.verdict.bound, changes.ms_text(job.step_ms), speedup_text(job.reachable_speedup), prose(late)]
        yield _table(["Limited by", "Step", "With your syncs fixed", "Straggler ranks"], [row])
    else:
        yield f"**Verdict:** {prose(report.traces[0].verdict.summary)}"
        heading = ["Trace", "Limited by", "Step", "Syncs a step", "GPU busy", "With your syncs fixed"]
        yield _table(heading, [_trace_row(trace) for trace in report.traces])

    whole = job or report.traces[0]
    folded = {key for each in whole.libraries for key in each.findings}
    findings = [each for each in findings_of(report) if each.id not in folded]
    by_id = {each.id: each for each in findings}
    items = whole.items
    groups = [([by_id[key] for key in item.findings], item) for item in items if item.findings[0] in by_id]
    words = Items(whole)
    rows = (
        [_finding_row(members, item, words) for members, item in groups]
        if items
        else [_finding_row([each]) for each in findings]
    )
    yield _table(["Gain if fixed", "Finding", "Where", "Syncs a step"], rows)
    yield _notes(
        "Only the library can change",
        [f"{each.library}, {library_text(each, whole.findings)}" for each in whole.libraries],
    )
    advice = advice_sections(whole) if isinstance(whole, TraceReport) else []
    yield from (section_markdown(each) for each in (words.plan, *advice) if each and each.is_in_brief)
    costly = [each for each in ([members[0] for members, _ in groups] if items else findings) if not each.harmless]
    members_of = {members[0].id: members for members, _ in groups}
    yield from (
        _details(finding, edits_of(members_of.get(finding.id, [finding])), is_open=finding is costly[0])
        for finding in costly[:_MAX_DETAILS]
    )
    yield _notes("Warning", [warning.message for warning in whole.warnings])


def _check_blocks(result: GateResult) -> Iterator[str]:
    yield f"## {_MARKS[result.outcome]} {prose(changes.gate_headline(result))}"
    yield _table(
        ["Check", "Result", "Found"],
        [[code(check.name), check.outcome.replace("-", " "), prose(check.message)] for check in result.checks],
    )
    yield _notes("Missing", result.missing_evidence)
    rows = [
        [
            _status_cell(site),
            *_title_and_place(site.finding),
            changes.rate_text(site.baseline_per_step, site.per_step),
            changes.gain_text(site.finding),
        ]
        for site in result.sites
    ]
    yield _table(["Site", "Sync", "Where", "Syncs a step", "Gain if fixed"], rows)
    failing = [site for site in result.sites if site.fails]
    yield from (_details(site.finding, is_open=site is failing[0]) for site in failing[:_MAX_DETAILS])
    yield _notes("Note", [*filter(None, map(changes.site_remark, failing)), *result.notes])


def _diff_blocks(diff: Diff) -> Iterator[str]:
    yield f"## {changes.diff_headline(diff)}"
    yield changes.diff_gains(diff)
    yield _table(["", "Before", "After"], changes.diff_figures(diff))
    rows = [
        [change.status, *_title_and_place(change.finding), *changes.change_cells(change)] for change in diff.changes
    ]
    yield _table(["Change", "Finding", "Where", "Syncs a step", "Gain if fixed"], rows)
    new = [finding for change in diff.changes if change.status == "new" for finding in change.after]
    yield from (_details(finding, is_open=False) for finding in new[:_MAX_DETAILS])
    yield _notes("Note", diff.notes)


def section_markdown(section: Section) -> str:
    """Without its bars. The mark of no width keeps a paragraph's first word from being read as markup."""
    kept = [
        at for at in range(len(section.columns)) if any(isinstance(row[at], str) and row[at] for row in section.rows)
    ]
    rows = [[prose(str(row[at])) for at in kept] for row in section.brief_rows]
    blocks = [
        f"**{prose(section.title)}.** {prose(section.hint)}".rstrip(),
        *(f"&#8203;{prose(text)}" if not text[:1].isalpha() else prose(text) for text in section.text),
        "\n".join(f"- **{prose(label)}:** {prose(text)}" for label, text in section.facts),
        _table([prose(section.columns[at]) for at in kept], rows),
    ]
    return "\n\n".join(filter(None, blocks))


def _trace_row(trace: TraceReport) -> list[str]:
    headline = trace_headline(trace)
    return [
        code(trace.path),
        trace.verdict.bound,
        changes.ms_text(trace.step_ms),
        "unknown" if headline.syncs is None else figure(headline.syncs),
        headline.busy or "unknown",
        speedup_text(trace.reachable_speedup),
    ]


def _status_cell(site: JudgedSite) -> str:
    if site.reason:
        return prose(changes.site_remark(site), limit=200)
    return f"**{changes.status_text(site)}**" if site.fails else changes.status_text(site)


def _finding_row(members: list[Finding], item: Item | None = None, words: Items | None = None) -> list[str]:
    first = members[0]
    syncs = f"{sum(map(rate_of, members)):.4g}" if first.category == HOST_SYNC else ""
    own = item and words and not words.is_harmless(item) and words.own_speedup(item)
    gain = str(own) if own else changes.gain_text(first)
    title, place = _title_and_place(first)
    more = f" and {counted(len(members) - 1, 'more place')}" if len(members) > 1 else ""
    return [gain, f"{item.number}. {title}" if item else title, place + more, syncs]


def _title_and_place(finding: Finding) -> list[str]:
    return [prose(finding.title, limit=200), code(full_place_text(finding))]


def _details(finding: Finding, edits: Sequence[SuggestedEdit] = (), *, is_open: bool) -> str:
    frame = frame_of(finding)
    parts = {
        "Line": code(frame.source.strip()) if frame and frame.source else "",
        "Ranks": prose(rank_list(finding.ranks), limit=200),
        "Cause": prose(finding.cause),
        "Fix": prose(finding.fix),
        "Gives up": prose(finding.gives_up or ""),
        "More": f"{code(f'syncscope explain {finding.rule}')}, id {code(finding.id)}",
    }
    items = "\n".join(f"- **{label}:** {text}" for label, text in parts.items() if text)
    # Markdown's escapes do not apply inside a tag.
    name = html.escape(printable(place_text(finding) or finding.rule)[:200])
    summary = f"<summary>How to fix <code>{name}</code></summary>"
    return f"<details{' open' if is_open else ''}>{summary}\n\n{items}{''.join(map(_edit, edits))}\n\n</details>"


def _edit(edit: SuggestedEdit) -> str:
    diff = edit.patch.rstrip("\n") or "\n".join(diff_lines(edit))  # There is no patch beside a secret.
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", diff))])
    return "\n".join([f"\n\n**Edit:** {prose(edit_caption(edit))}\n", f"{fence}diff", diff, fence])


def _table(heading: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    if not rows:
        return ""
    lines = [f"| {' | '.join(cells)} |" for cells in (heading, ["---"] * len(heading), *rows[:_MAX_ROWS])]
    return "\n".join(lines) + _more(len(rows) - _MAX_ROWS)


def _notes(label: str, notes: list[str]) -> str:
    distinct = list(dict.fromkeys(notes))
    items = "\n".join(f"- **{label}:** {prose(note)}" for note in distinct[:_MAX_NOTES])
    return items + _more(len(distinct) - _MAX_NOTES)


def _more(left_out: int) -> str:
    return f"\n\nAnd {left_out} more." if left_out > 0 else ""


def _fit(blocks: Iterable[str]) -> str:
    """Leaves out whole blocks, so that no table or tag stays open."""
    kept, room, is_cut = [], MAX_BYTES - len(_CUT) - 2, False
    for block in filter(None, blocks):
        size = len(block.encode()) + 2
        if size > room:
            is_cut = True
        else:
            kept.append(block)
            room -= size
    return "\n\n".join([*kept, _CUT] if is_cut else kept) + "\n"
