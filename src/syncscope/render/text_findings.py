"""The terminal report's findings: one block for each edit, in the report's order."""

from collections.abc import Iterator, Sequence

from rich.console import RenderableType
from rich.padding import Padding
from rich.text import Text

from syncscope.findings.job import Job
from syncscope.findings.report import HOST_SYNC, WORTHWHILE, Finding, Item, PlanStep, TraceReport, frame_of, rate_of
from syncscope.findings.units import counted, ms, rank_list
from syncscope.render.edits import diff_lines, edit_caption, edits_of
from syncscope.render.plain import beneath_text, library_text, place_text, shortened, speedup_text
from syncscope.render.terminal import fields, heading, line, table

_MOST_ITEMS = 6
_MOST_PLACES = 4
_NOTABLE = 0.03
_DIFF_STYLES = {"@": "cyan", "-": "red", "+": "green"}
_OWNERS = {"setting": "a setting", "needed": "needed", "library": "only the library can change it"}


class FindingsText:
    def __init__(self, part: TraceReport | Job, everything: bool) -> None:
        self._part, self._everything = part, everything
        self._plan: Sequence[PlanStep] = part.plan if isinstance(part, TraceReport) else ()
        self._by_id = {finding.id: finding for finding in part.findings}
        self._most = None if everything else _MOST_ITEMS

    def _members(self, item: Item) -> list[Finding]:
        return [self._by_id[key] for key in item.findings]

    def _is_harmless(self, item: Item) -> bool:
        return all(each.harmless for each in self._members(item))

    def blocks(self) -> Iterator[RenderableType]:
        folded = set() if self._everything else {key for each in self._part.libraries for key in each.findings}
        items = [item for item in self._part.items if item.findings[0] not in folded]
        costly, harmless = ([item for item in items if self._is_harmless(item) == side] for side in (False, True))
        planned = {key for stage in self._plan for key in stage.findings}
        shown = [
            item
            for at, item in enumerate(costly)
            if at < (self._most or len(costly)) or (item.findings[0] in planned and at < 2 * _MOST_ITEMS)
        ]
        # With nothing to fix, the reader came to learn why the suspect is innocent.
        shown += harmless if self._everything else harmless[: 0 if shown else 2]
        for item in shown:
            yield from self._block(item)
        yield from self._plan_table()
        yield from self._libraries()
        rest = [item for item in harmless if item not in shown][:_MOST_ITEMS]
        if rest:
            yield heading("Harmless", "fixing these gains next to nothing")
            yield from map(self._brief, rest)
        if hidden := len(items) - len(shown) - len(rest):
            yield Padding(
                line((f"{counted(hidden, 'more finding')}: pass --all to see everything.", "dim")), (1, 0, 0, 0)
            )

    def _block(self, item: Item) -> Iterator[RenderableType]:
        members, harmless = self._members(item), self._is_harmless(item)
        first, owner = members[0], _OWNERS.get(members[0].fix_owner) if members[0].category == HOST_SYNC else None
        gain = (self._gain(item), "dim" if harmless else "bold green")
        title = line((f"{item.number}. {first.title}", "bold"), "  ", gain, (f"  {owner}" if owner else "", "dim"))
        yield Padding(title, (1, 0, 0, 0))
        inside = [first.module, *(first.scopes if frame_of(first) else first.scopes[:-1])]
        needless = harmless and first.fix_owner in ("user", "setting")
        named = ", ".join(each.id for each in members[:_MOST_PLACES])
        yield fields(
            [
                ("Ranks", rank_list(first.ranks)),
                *self._places(members),
                ("Inside", ", ".join(each for each in inside if each) if len(members) == 1 else ""),
                ("Cause", first.cause),
                ("Fix", f"Not worth your time now. If it ever is: {first.fix}" if needless else first.fix),
                ("Gives up", first.gives_up or ""),
                *(() if needless else _edit_rows(members)),
                ("Blocks", _blocking(members)),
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
        first, *others = members = self._members(item)
        frame, blocked = frame_of(first), sum(each.blocked_ms for each in members)
        figure = (
            f"{ms(blocked)} in all"
            if blocked
            else f"once in {1 / rate_of(first):,.0f} steps"
            if 0 < rate_of(first) < 0.5
            else ""
        )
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
            "Inside libraries", "your code cannot change these" + ("" if self._everything else "; --all lists them")
        )
        yield fields((each.library, library_text(each, self._part.findings)) for each in self._part.libraries)

    def _gain(self, item: Item) -> str:
        over_run, in_step = item.run_speedup, item.predicted_speedup
        if over_run is None or self._is_harmless(item) or (in_step and abs(over_run / in_step - 1) < _NOTABLE):
            return self._gain_in_step(item)
        if in_step is None:
            return f"up to {speedup_text(over_run)} over the whole run"
        return f"{self._gain_in_step(item)}; {speedup_text(over_run)} over the whole run"

    def _gain_in_step(self, item: Item) -> str:
        if item.predicted_speedup is None:
            return "harmless" if self._is_harmless(item) else ""
        alone = speedup_text(item.predicted_speedup)
        if self._is_harmless(item):
            return f"harmless: {alone} if fixed"
        stage = next((stage for stage in self._plan if item.findings[0] in stage.findings), None)
        if stage and (partners := [number for number in self._numbers(stage) if number != item.number]):
            earlier = "" if stage is self._plan[0] else " and the plan's earlier fixes"
            return f"{alone} alone, {speedup_text(stage.cumulative_speedup)} with {_listed(partners)}{earlier}"
        low, high = item.speedup_range or (item.predicted_speedup,) * 2
        is_later = stage and stage is not self._plan[0] and item.predicted_speedup < WORTHWHILE
        return f"{alone} if fixed ({low:.2f} to {high:.2f}){', more after other fixes' if is_later else ''}"

    def _numbers(self, stage: PlanStep) -> list[int]:
        return sorted({self._by_id[key].number for key in stage.findings})

    def _plan_table(self) -> Iterator[RenderableType]:
        if sum(len(self._numbers(stage)) for stage in self._plan) < 2:
            return
        rows, before = [], 1.0
        for stage in self._plan:
            numbers, speedup = self._numbers(stage), stage.cumulative_speedup
            one, every = ("either", "both") if len(numbers) == 2 else ("any one", "together")
            together = f"{one} alone: {stage.best_alone_speedup - 1:.0%}; {every}: {speedup / before - 1:.0%}"
            rows.append(
                (f"Fix {_listed(numbers)}", ms(stage.step_ms), speedup_text(speedup), together * (len(numbers) > 1))
            )
            before = speedup
        yield heading("Fix plan", "gains add up from the top")
        yield table(["", "step", "speedup", ""], rows, text_columns=(0, 3))


def _edit_rows(members: list[Finding]) -> Iterator[tuple[str, Text]]:
    for edit in edits_of(members):
        yield "Edit", line((edit_caption(edit), "dim"))
        yield from (("", line((each, _DIFF_STYLES[each[0]]))) for each in diff_lines(edit))


def _blocking(members: list[Finding]) -> str:
    first = members[0]
    if first.category != HOST_SYNC or not first.count:
        return ""
    recurs, count = first.steps_seen > 1, sum(each.count for each in members)
    times = sum(map(rate_of, members)) if recurs else count
    often = ("once" if times == 1 else counted(times, "time")) + (" a step" if recurs else "")
    waited = f", mostly for {shortened(first.waited_for[0].name, 48)}" if first.waited_for else ""
    operator = f" in {first.op}" if first.op and frame_of(first) else ""
    each_ms = sum(each.blocked_ms for each in members) / max(count, 1)
    return f"{often}{operator}, {ms(each_ms)}{'' if times == 1 else ' each'}{waited}"


def _listed(numbers: Sequence[int]) -> str:
    shown = [f"#{number}" for number in numbers[: 2 * _MOST_ITEMS]]
    if len(shown) < len(numbers):
        shown.append(counted(len(numbers) - len(shown), "other"))
    return " and ".join(filter(None, [", ".join(shown[:-1]), shown[-1]]))
