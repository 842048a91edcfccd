"""Building blocks of terminal reports. Everything goes through `line`, so that no trace can steer a terminal."""

import io
from collections.abc import Iterable, Sequence

from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from syncscope.render.plain import printable

DEFAULT_WIDTH = 110


def line(*parts: str | tuple[str, str]) -> Text:
    """Each part is text, or text and its style."""
    return Text.assemble(
        *(printable(part) if isinstance(part, str) else (printable(part[0]), part[1]) for part in parts)
    )


def heading(title: str, note: str = "") -> RenderableType:
    return Padding(line((title, "bold"), (f"  {note}" if note else "", "dim")), (1, 0, 0, 0))


def indented(text: Text) -> RenderableType:
    return Padding(text, (0, 0, 0, 3))


def fields(rows: Iterable[tuple[str, str | Text]], indent: int = 3) -> RenderableType:
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="dim", no_wrap=True)
    grid.add_column(overflow="fold")
    for label, value in rows:
        if str(value).strip():
            grid.add_row(line(label), line(value) if isinstance(value, str) else value)
    return Padding(grid, (0, 0, 0, indent))


def table(headers: Sequence[str], rows: Iterable[Sequence[str]], text_columns: Sequence[int] = (0,)) -> RenderableType:
    grid = Table(box=None, header_style="dim", padding=(0, 2, 0, 0), show_header=any(headers))
    for number, header in enumerate(headers):
        is_text = number in text_columns
        grid.add_column(line(header), justify="left" if is_text else "right", no_wrap=not is_text, overflow="fold")
    for row in rows:
        grid.add_row(*map(line, row))
    return Padding(grid, (0, 0, 0, 3))


def to_string(parts: Iterable[RenderableType], width: int = DEFAULT_WIDTH, color: bool = False) -> str:
    page = io.StringIO()
    console = Console(
        file=page,
        width=width,
        force_terminal=color,
        color_system="standard" if color else None,
        force_jupyter=False,
        legacy_windows=False,
    )
    for part in parts:
        console.print(part)
    return "".join(f"{each.rstrip()}\n" for each in page.getvalue().splitlines())
