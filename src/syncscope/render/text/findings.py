"""The terminal report's findings: one block for each edit, in the report's order."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.padding import Padding
from rich.text import Text

from syncscope.findings.job import Job
from syncscope.findings.report import HOST_SYNC, Finding, Item, TraceReport, frame_of
from syncscope.findings.units import counted, ms, rank_list
from syncscope.render.edits import diff_lines, edit_caption, edits_of
from syncscope.render.plain import beneath_text, library_text, place_text
from syncscope.render.sections import advice_sections
from syncscope.render.sections.items import Items, blocking, rarity
from syncscope.render.terminal import fields, heading, line
from syncscope.render.text.sections import drawn

_MOST_ITEMS = 6
_MOST_PLACES = 4
_DIFF_STYLES = {"@": "cyan", "-": "red", "+": "green"}
_OWNERS = {"setting": "a setting", "needed": "needed", "library": "only the library can change it"}


class FindingsText:
    def __init__(self, part: TraceReport | Job, everything: bool) -> None:
        self._part, self._everything = part, everything
        self._items = Items(part)
        self._most = None if everything else _MOST_ITEMS

    def blocks(self) -> Iterator[RenderableType]:
        folded = set() if self._everything else {key for each in self._part.libraries for key in each.findings}
        items = [item for item in self._part.items if item.findings[0] not in folded]
        costly, harmless = ([item for item in items if self._items.is_harmless(item) == side] for side in (False, True))
        planned = {key for stage in self._items.stages for key in stage.findings}
        shown = [
            item
            for at, item in enumerate(costly)
            if at < (self._most or len(costly)) or (item.findings[0] in planned and at < 2 * _MOST_ITEMS)
        ]
        # With nothing to fix, the reader came to learn why the suspect is innocent.
        shown += harmless if self._everything else harmless[: 0 if shown else 2]
        for item in shown:
            yield from self._block(item)
        advice = advice_sections(self._part) if isinstance(self._part, TraceReport) else []
        yield from drawn([self._items.plan, *advice], self._everything)
        yield from self._libraries()
        rest = [item for item in harmless if item not in shown][:_MOST_ITEMS]
        if rest:
            yield heading("Harmless", "Fixing these gains almost nothing. The waits are with the profiler on.")
            yield from map(self._brief, rest)
        if hidden := len(items) - len(shown) - len(rest):
            yield Padding(
                line((f"{counted(hidden, 'more finding')}: pass --all to see everything.", "dim")), (1, 0, 0, 0)
            )

    def _block(self, item: Item) -> Iterator[RenderableType]:
        members, harmless = self._items.members(item), self._items.is_harmless(item)
        first, owner = members[0], _OWNERS.get(members[0].fix_owner) if members[0].category == HOST_SYNC else None
        gain = (self._items.gain(item), "dim" if harmless else "bold green")
        title = line((f"{item.number}. {first.title}", "bold"), "  ", gain, (f"  {owner}" if owner else "", "dim"))
        yield Padding(title, (1, 0, 0, 0))
        inside = [first.module, *(first.scopes if frame_of(first) else first.scopes[:-1])]
        named = ", ".join(each.id for each in members[:_MOST_PLACES])
        yield fields(
            [
                ("Ranks", rank_list(first.ranks)),
                *self._places(members),
                ("Inside", ", ".join(each for each in inside if each) if len(members) == 1 else ""),
                ("Cause", first.cause),
                ("Fix", self._items.fix(item)),
                ("Gives up", first.gives_up or ""),
                *(() if self._items.is_needless(item) else _edit_rows(members)),
                ("Blocks", blocking(members)),
                ("More", line((f"syncscope explain {first.rule}   (finding {named})", "dim"))),
            ]
        )

    def _places(self, members: list[Finding], label: str = "Where") -> Iterator[tuple[str, Text]]:
        shown, last = members[: None if self._everything else _MOST_PLACES], None
        for finding in shown:
            frame = frame_of(finding)
            if place_text(finding) != last:
                yield label if last is None else "", line((place_text(finding), "cyan"))
                yield "", line(((frame and frame.source) or "", "bold"))
            yield "", line((f"in {beneath}" if (beneath := beneath_text(finding)) else "", "dim"))
            last = place_text(finding)
        if len(shown) < len(members):
            yield "", line((f"and {counted(len(members) - len(shown), 'more place')}", "dim"))

    def _brief(self, item: Item) -> RenderableType:
        first, *others = members = self._items.members(item)
        frame, blocked = frame_of(first), sum(each.blocked_ms for each in members)
        figure = f"{ms(blocked)} in all" if blocked else rarity(members)
        more = f", in {counted(len(members), 'place')}" if others else ""
        return fields(
            [
                (f"{item.number}.", line(first.title, (f"  {figure}{more}", "dim"))),
                ("", line((place_text(first), "cyan"), "  ", (frame and frame.source) or "")),
                ("", line((f"in {beneath}" if (beneath := beneath_text(first)) else "", "dim"))),
            ]
        )

    def _libraries(self) -> Iterator[RenderableType]:
        if not self._part.libraries:
            return
        yield heading(
            "Inside libraries", "Your code cannot change these." + ("" if self._everything else " --all lists them.")
        )
        yield fields((each.library, library_text(each, self._part.findings)) for each in self._part.libraries)


def _edit_rows(members: list[Finding]) -> Iterator[tuple[str, Text]]:
    for edit in edits_of(members):
        yield "Edit", line((edit_caption(edit), "dim"))
        yield from (("", line((each, _DIFF_STYLES[each[0]]))) for each in diff_lines(edit))
