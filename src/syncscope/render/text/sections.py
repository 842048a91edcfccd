"""Lays sections out for a terminal."""

from collections.abc import Iterable, Iterator

from rich.console import RenderableType

from syncscope.findings.breakdown import MemoryCurve
from syncscope.findings.units import counted, size
from syncscope.render.plain import shortened, sparkline
from syncscope.render.sections.section import Bar, Cell, Section
from syncscope.render.terminal import fields, heading, indented, line, table

_BAR_WIDTH, _CURVE_WIDTH, _NAME_WIDTH = 24, 60, 44
_MOST_COLUMNS_WITH_BAR = 3


def drawn(sections: Iterable[Section | None], everything: bool = True) -> Iterator[RenderableType]:
    for section in sections:
        if section is None or section.is_empty or not (everything or section.is_in_brief):
            continue
        yield heading(section.title, section.hint)
        yield from (indented(line(paragraph)) for paragraph in section.text)
        if section.facts:
            yield fields(section.facts)
        if section.rows:
            yield from _table(section, everything)


def _table(section: Section, everything: bool) -> Iterator[RenderableType]:
    rows = section.rows if everything else section.brief_rows
    bars = {at for at, cell in enumerate(section.rows[0]) if isinstance(cell, Bar)}
    has_room = len(section.columns) <= _MOST_COLUMNS_WITH_BAR
    kept = [at for at in range(len(section.columns)) if has_room or at not in bars]
    yield table(
        [section.columns[at] for at in kept],
        ([_text(row[at], section.long_names and at == 0) for at in kept] for row in rows),
        [place for place, at in enumerate(kept) if at in section.text_columns or at in bars],
    )
    if left_out := len(section.rows) - len(rows):
        yield indented(line((f"and {counted(left_out, 'more row')} with --all", "dim")))


def _text(cell: Cell, may_be_long: bool) -> str:
    if isinstance(cell, Bar):
        return "█" * round(_BAR_WIDTH * cell.share)
    return shortened(cell, _NAME_WIDTH) if may_be_long else cell


def memory_curve(curve: MemoryCurve) -> Iterator[RenderableType]:
    columns: dict[int, float] = {}
    for time, allocated in zip(curve.times_ms, curve.allocated_bytes, strict=True):
        at = int(time / max(curve.times_ms[-1], 1e-9) * (_CURVE_WIDTH - 1))
        columns[at] = max(columns.get(at, 0), allocated)
    values: list[float] = []
    for at in range(_CURVE_WIDTH):
        values.append(columns.get(at, values[-1] if values else curve.allocated_bytes[0]))
    yield heading("Memory", f"Allocated on gpu{curve.device}, over one step.")
    yield fields([(f"peak {size(curve.peak_bytes)}", sparkline(values))])
