"""CSV: one row for each finding. Add columns at the end, and never remove one."""

import csv
import io
from collections.abc import Iterable, Sequence

from syncscope.findings.document import Report
from syncscope.findings.report import Finding, frame_of, ranked
from syncscope.gate.diff import Diff
from syncscope.gate.result import GateResult
from syncscope.render.plain import printable

_Cell = str | float | None

_FORMULA_STARTS = ("=", "+", "-", "@", "\uff1d", "\uff0b", "\uff0d", "\uff20")  # Also in full width
_COLUMNS = (
    *("id", "rule", "category", "title", "file", "line", "exact", "function", "source", "op", "module", "scopes"),
    *("ranks", "count", "count_per_step", "blocked_ms", "predicted_speedup", "harmless", "cause", "fix"),
    *("number", "fix_owner", "gives_up", "library"),
)


def render_csv(report: Report) -> str:
    rows: Iterable[list[_Cell]]
    if report.job:
        rows = ([None, *_cells(finding)] for finding in ranked(report.job.findings))
    else:
        rows = ([trace.path, *_cells(finding)] for trace in report.traces for finding in ranked(trace.findings))
    return _write(["trace"], rows)


def render_check_csv(result: GateResult) -> str:
    return _write(
        ["status", "fails", "baseline_per_step", "per_step", "reason"],
        (
            [site.status, _flag(site.fails), site.baseline_per_step, site.per_step, site.reason, *_cells(site.finding)]
            for site in result.sites
        ),
    )


def render_diff_csv(diff: Diff) -> str:
    return _write(
        ["status", "before_per_step", "after_per_step"],
        (
            [change.status, change.before_per_step, change.after_per_step, *_cells(finding)]
            for change in diff.changes
            for finding in change.after or change.before
        ),
    )


def _cells(finding: Finding) -> list[_Cell]:
    frame = frame_of(finding)
    place: list[_Cell] = [None] * 5
    if frame:
        place = [frame.file, frame.line, _flag(frame.exact), frame.function, frame.source]
    return [
        *(finding.id, finding.rule, finding.category, finding.title),
        *place,
        *(finding.op, finding.module, " > ".join(finding.scopes), " ".join(map(str, finding.ranks))),
        *(finding.count, finding.count_per_step, finding.blocked_ms, finding.predicted_speedup),
        *(_flag(finding.harmless), finding.cause, finding.fix),
        *(finding.number, finding.fix_owner, finding.gives_up, finding.library),
    ]


def _flag(value: bool) -> str:
    return "true" if value else "false"


def _write(first_columns: Sequence[str], rows: Iterable[list[_Cell]]) -> str:
    out = io.StringIO()
    # Quoting all text also keeps it in one cell for a spreadsheet that splits at semicolons.
    writer = csv.writer(out, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow([*first_columns, *_COLUMNS])
    writer.writerows([_inert(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
    return out.getvalue()


def _inert(text: str) -> str:
    """A leading apostrophe makes a spreadsheet show a formula and not run it."""
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text
