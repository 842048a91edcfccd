"""The results of `check` and `diff` in a terminal."""

import json
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from syncscope.findings.report import Finding, frame_of
from syncscope.findings.units import rank_list
from syncscope.gate.diff import Diff
from syncscope.gate.result import GateResult, JudgedSite
from syncscope.render import changes
from syncscope.render.plain import full_place_text, printable
from syncscope.render.terminal import DEFAULT_WIDTH, fields, line, table, to_string

_MAX_SITES = 30
_MAX_DETAILS = 5
_STYLES = {
    **dict.fromkeys(("passed", "fixed"), "bold green"),
    **dict.fromkeys(("failed", "new", "more-frequent", "over-budget"), "bold red"),
    **dict.fromkeys(("cannot-tell", "changed", "unknown"), "bold yellow"),
}


class _Row(NamedTuple):
    status: str
    finding: Finding
    rate: str
    gain: str
    remark: str = ""


def render_check_text(result: GateResult, width: int = DEFAULT_WIDTH, color: bool = False) -> str:
    failing = next((site for site in result.sites if site.fails), None)
    return _spaced(_check_blocks(result), width, color) + (_acceptance(failing) if failing else "")


def render_diff_text(diff: Diff, width: int = DEFAULT_WIDTH, color: bool = False) -> str:
    return _spaced(_diff_blocks(diff), width, color)


def _check_blocks(result: GateResult) -> Iterator[RenderableType]:
    yield line((changes.gate_headline(result), _STYLES[result.outcome]))
    yield _grid([_status(check.outcome), line(check.name), line(check.message)] for check in result.checks)
    yield from _notes("Missing", result.missing_evidence)
    failing = [site for site in result.sites if site.fails][:_MAX_DETAILS]
    yield from map(_failure, failing)
    yield from _sites([_site_row(site) for site in result.sites[len(failing) :]])
    yield from _notes("Note", result.notes)


def _acceptance(site: JudgedSite) -> str:
    """To be pasted, so it is never wrapped. A line's text names it better than its id, whose suffix can shift."""
    finding, frame = site.finding, frame_of(site.finding)
    names = {"id": finding.id}
    if frame and frame.source and frame.source.isprintable():
        names = {"rule": finding.rule, "function": frame.function, "source": frame.source.strip()}
    entry = [
        "[[tool.syncscope.accept]]",
        *(f"{key} = {json.dumps(printable(text), ensure_ascii=False)}" for key, text in names.items()),
        f"max-per-step = {math.ceil(site.per_step * 1000) / 1000:g}",
        'reason = ""  # Say why',
    ]
    return "\nIf a sync has to stay, accept it in pyproject.toml:\n" + "".join(f"   {text}\n" for text in entry)


def _diff_blocks(diff: Diff) -> Iterator[RenderableType]:
    yield Group(line((changes.diff_headline(diff), "bold")), line(changes.diff_gains(diff)))
    yield table(["", "before", "after"], changes.diff_figures(diff))
    yield from _sites([_Row(change.status, change.finding, *changes.change_cells(change)) for change in diff.changes])
    yield from _notes("Note", diff.notes)


def _site_row(site: JudgedSite) -> _Row:
    rate = changes.rate_text(site.baseline_per_step, site.per_step)
    return _Row(site.status, site.finding, rate, changes.gain_text(site.finding), changes.site_remark(site))


def _failure(site: JudgedSite) -> RenderableType:
    row, finding, frame = _site_row(site), site.finding, frame_of(site.finding)
    status = f"{changes.status_text(site).capitalize()}: "
    details: list[tuple[str, str | Text]] = [
        ("Ranks", rank_list(finding.ranks)),
        ("Where", line((full_place_text(finding), "cyan"))),
        ("", line(((frame and frame.source) or "", "bold"))),
        ("Count", f"{row.rate} a step. {row.remark}"),
        ("Cause", finding.cause),
        ("Fix", finding.fix),
        ("Gain", row.gain),
        ("More", line((f"syncscope explain {finding.rule}   (finding {finding.id})", "dim"))),
    ]
    return Group(line((status, _STYLES[site.status]), (finding.title, "bold")), fields(details))


def _sites(rows: list[_Row]) -> Iterator[RenderableType]:
    if not rows:
        return
    lines = [[line((word, "dim")) for word in ("", "syncs a step", "gain if fixed", "finding")]]
    for row in rows[:_MAX_SITES]:
        details = [
            line((text, style)) for text, style in ((full_place_text(row.finding), "cyan"), (row.remark, "")) if text
        ]
        finding = Text("\n").join([line(row.finding.title), *details])
        lines.append([_status(row.status), line(row.rate), line(row.gain), finding])
    yield _grid(lines)
    if len(rows) > _MAX_SITES:
        yield line((f"And {len(rows) - _MAX_SITES} more: --format csv lists them all.", "dim"))


def _status(status: str) -> Text:
    return line((status.replace("-", " "), _STYLES.get(status, "")))


def _notes(label: str, notes: list[str]) -> Iterator[RenderableType]:
    if notes:
        yield fields([(label, note) for note in dict.fromkeys(notes)], indent=0)


def _grid(rows: Iterable[list[Text]]) -> Table:
    """Styled cells, of which only the last in a row wraps."""
    grid = Table.grid(padding=(0, 2))
    for row in rows:
        for cell in row[len(grid.columns) :]:
            grid.add_column(no_wrap=cell is not row[-1], overflow="fold")
        grid.add_row(*row)
    return grid


def _spaced(blocks: Iterable[RenderableType], width: int, color: bool) -> str:
    return "\n".join(to_string([block], width, color) for block in blocks)
