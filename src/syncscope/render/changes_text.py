"""The results of `check` and `diff` in a terminal. Text from a trace is never read as markup."""

import io
import math
from collections.abc import Iterable, Iterator

from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from syncscope.findings.report import Finding
from syncscope.gate.diff import Diff
from syncscope.gate.result import GateResult, JudgedSite
from syncscope.gate.sites import frame_of
from syncscope.render import changes
from syncscope.render.plain import place_text, printable

_MAX_SITES = 30
_MAX_DETAILS = 10
_STYLES = {
    **dict.fromkeys(("passed", "fixed"), "bold green"),
    **dict.fromkeys(("failed", "new", "more-frequent", "over-budget"), "bold red"),
    **dict.fromkeys(("cannot-tell", "changed", "unknown"), "bold yellow"),
}


def render_check_text(result: GateResult, *, width: int = 100, color: bool = False) -> str:
    return _print(_check_blocks(result), width, color)


def render_diff_text(diff: Diff, *, width: int = 100, color: bool = False) -> str:
    return _print(_diff_blocks(diff), width, color)


def _check_blocks(result: GateResult) -> Iterator[RenderableType]:
    yield _text(changes.gate_headline(result), _STYLES[result.outcome])
    yield _grid(
        [_text(changes.OUTCOME_WORDS[check.outcome], _STYLES[check.outcome]), _text(check.name), _text(check.message)]
        for check in result.checks
    )
    yield from _notes("Missing", result.missing_evidence)
    failing = [site for site in result.sites if site.fails][:_MAX_DETAILS]
    yield from map(_failure, failing)
    yield from _sites(
        [
            (
                site.status,
                site.finding,
                changes.rate_text(site.baseline_per_step, site.per_step),
                changes.gain_text(site.finding),
                changes.site_remark(site),
            )
            for site in result.sites[len(failing) :]
        ]
    )
    yield from _notes("Note", result.notes)
    if failing:
        site = failing[0]
        yield _text("To keep a sync, accept it in pyproject.toml:")
        entry = [
            "[[tool.syncscope.accept]]",
            f'id = "{site.finding.id}"',
            f"max-per-step = {math.ceil(site.per_step * 1000) / 1000:g}",
            'reason = ""  # Say why',
        ]
        yield _grid([_text(""), _text(line, "dim")] for line in entry)


def _diff_blocks(diff: Diff) -> Iterator[RenderableType]:
    yield _text(changes.diff_headline(diff), "bold") + Text("\n") + _text(changes.diff_gains(diff))
    heading = [_text(word, "dim") for word in ("", "Before", "After")]
    yield _grid([heading, *([_text(cell) for cell in row] for row in changes.diff_figures(diff))])
    yield from _sites([(change.status, change.finding, *changes.change_cells(change), "") for change in diff.changes])
    yield from _notes("Note", diff.notes)


def _failure(site: JudgedSite) -> Table:
    finding, frame = site.finding, frame_of(site.finding)
    heading = [_text(changes.status_text(site).capitalize(), _STYLES[site.status]), _text(finding.title, "bold")]
    parts = {
        "Where": place_text(finding),
        "Line": frame.source.strip() if frame and frame.source else "",
        "Count": f"{changes.rate_text(site.baseline_per_step, site.per_step)} a step. {changes.site_remark(site)}",
        "Ranks": ", ".join(map(str, finding.ranks)),
        "Cause": finding.cause,
        "Fix": finding.fix,
        "Gain": changes.gain_text(finding),
        "More": f"syncscope explain {finding.rule}   (id {finding.id})",
    }
    return _grid([heading, *([_text(label, "dim"), _text(text)] for label, text in parts.items() if text)])


def _sites(rows: list[tuple[str, Finding, str, str, str]]) -> Iterator[RenderableType]:
    """Each row is a status, a finding, its count, its gain and a remark."""
    if not rows:
        return
    lines = [[_text(word, "dim") for word in ("", "A step", "Gain", "Finding")]]
    for status, finding, count, gain, remark in rows[:_MAX_SITES]:
        details = [_text(text, "dim") for text in (place_text(finding), remark) if text]
        label = _text(status.replace("-", " "), _STYLES.get(status, ""))
        lines.append([label, _text(count), _text(gain), Text("\n").join([_text(finding.title), *details])])
    yield _grid(lines)
    if len(rows) > _MAX_SITES:
        yield _text(f"And {len(rows) - _MAX_SITES} more; --format csv lists them all.")


def _notes(label: str, notes: list[str]) -> Iterator[Table]:
    if notes:
        yield _grid([_text(label, "yellow"), _text(note)] for note in dict.fromkeys(notes))


def _text(text: str, style: str = "") -> Text:
    return Text(printable(text), style=style)


def _grid(rows: Iterable[list[Text]]) -> Table:
    """Only the last column wraps."""
    table = Table.grid(padding=(0, 2))
    for row in rows:
        if not table.columns:
            for cell in row:
                table.add_column(no_wrap=cell is not row[-1], overflow="fold")
        table.add_row(*row)
    return table


def _print(blocks: Iterable[RenderableType], width: int, color: bool) -> str:
    out = io.StringIO()
    console = Console(file=out, width=width, force_terminal=color, color_system="standard" if color else None)
    for block in blocks:
        console.print(block)
        console.print()
    return "\n".join(line.rstrip() for line in out.getvalue().rstrip().split("\n")) + "\n"
