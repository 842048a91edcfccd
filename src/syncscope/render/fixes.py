"""What `syncscope fix` did, in a terminal."""

import re
from collections.abc import Iterator

from rich.console import RenderableType
from rich.padding import Padding
from rich.text import Text

from syncscope.findings.fixes import Attempt, Described, Fixed, LeftAlone, Shown, Withheld
from syncscope.findings.units import counted
from syncscope.render.bench import speedup_with_range
from syncscope.render.plain import place_text
from syncscope.render.terminal import DEFAULT_WIDTH, fields, heading, indented, line, to_string

OUTCOMES = {
    "kept": ("Kept", "bold green"),
    "untimed": ("Untimed", "bold yellow"),
    "no-gain": ("Dropped", "bold"),
    "differs": ("Dropped: the results differ", "bold red"),
    "unverified": ("Dropped: not verified", "bold yellow"),
    "crashed": ("Dropped: it fails", "bold red"),
    "not-tried": ("Not tried", "bold yellow"),
}
SHOWN = "Shown, and never written: a trial would not see its harm"
WITHHELD = "--unsafe-fixes would also try"
_ENDINGS = {"done": "", "budget": "The time ran out; a larger --budget tries more.", "interrupt": "Interrupted."}
_CHANGED = re.compile(r"(?!\+\+\+ |--- )[+-]")
_MOST_PLACES, _MOST_LEFT, _MOST_LINES = 4, 8, 12


def render_fixed(fixed: Fixed, width: int = DEFAULT_WIDTH, color: bool = False) -> str:
    """All but the diff."""
    blocks = [block for attempt in fixed.attempts for block in _attempt(attempt)]
    if left := left_alone(fixed):
        blocks += [heading("Left as advice"), *(fields(_advice(each)) for each in left[:_MOST_LEFT])]
    if len(left) > _MOST_LEFT:
        blocks.append(fields([("", f"and {len(left) - _MOST_LEFT} more, which syncscope analyze lists")]))
    blocks += [block for each in fixed.shown for block in _shown(each)]
    blocks += _withheld(fixed.withheld) if fixed.withheld else []
    sentence, style, detail = headline(fixed)
    blocks.append(Padding(line((sentence, style), f" {detail}"), (1, 0, 0, 0)))
    if fixed.command:
        blocks += [line("That needs these options, which no file holds:"), indented(line((fixed.command, "bold")))]
    blocks += [line((note, "dim")) for note in notes(fixed)]
    return to_string(blocks, width, color)


def notes(fixed: Fixed) -> list[str]:
    return [note for note in (_ENDINGS[fixed.ended_by], *fixed.notes) if note]


def left_alone(fixed: Fixed) -> list[LeftAlone]:
    """Findings that share a number share their line and their fix."""
    return sorted({each.finding.number: each for each in fixed.left}.values(), key=lambda each: each.finding.number)


def timed(attempt: Attempt) -> str:
    if not (attempt.patch_speedup and attempt.patch_speedup_range):
        return ""
    return "timed {:.2f}x ({:.2f} to {:.2f})".format(attempt.patch_speedup, *attempt.patch_speedup_range)


def withheld_gain(withheld: Withheld) -> str:
    gain = withheld.predicted_speedup
    return f"The whole patch is predicted to give {gain:.1f}x." if gain else "Only a trial can tell what they gain."


def _attempt(attempt: Attempt) -> Iterator[RenderableType]:
    yield Padding(line(OUTCOMES[attempt.outcome], (f"  {timed(attempt)}", "bold")), (1, 0, 0, 0))
    is_in_patch = attempt.outcome in ("kept", "untimed")
    rows = [row for edit in attempt.edits for row in _edit(edit)[: 2 if is_in_patch else 1]]
    yield fields([*rows, ("Results" if attempt.outcome == "kept" else "Why", attempt.reason)])


def _edit(edit: Described) -> list[tuple[str, str | Text]]:
    places = ", ".join(edit.places[:_MOST_PLACES]) + ", …" * (len(edit.places) > _MOST_PLACES)
    return [
        ("Unsafe" if edit.gives_up else "Edit", line(edit.title, "  ", (places, "cyan"))),
        ("", line((edit.gives_up, "yellow"))),
    ]


def _shown(shown: Shown) -> Iterator[RenderableType]:
    changed = [f"{each[0]} {each[1:].strip()}" for each in shown.diff.split("\n") if _CHANGED.match(each)]
    lines = [*changed[:_MOST_LINES], *["…"] * (len(changed) > _MOST_LINES), *filter(None, [shown.command])]
    yield heading(SHOWN)
    yield fields([*_edit(shown.edit), *(("", line((each, "dim"))) for each in lines)])


def _withheld(withheld: Withheld) -> list[RenderableType]:
    rows = [row for edit in withheld.edits for row in _edit(edit)]
    return [heading(WITHHELD), fields([*rows, ("Gain", withheld_gain(withheld))])]


def _advice(left: LeftAlone) -> list[tuple[str, str | Text]]:
    finding = left.finding
    place = (place_text(finding) if finding.location else "", "cyan")
    return [
        (f"{finding.number}.", line((finding.title, "bold"), "  ", place)),
        ("", finding.fix),
        ("", line((f"Not written: {left.reason.rstrip('.')}." if left.reason else "", "dim"))),
    ]


def headline(fixed: Fixed) -> tuple[str, str, str]:
    """A sentence, its style, and what follows it."""
    kept = [each for each in fixed.attempts if each.outcome in ("kept", "untimed")]
    edits = counted(sum(len(each.edits) for each in kept), "edit")
    if not kept:
        none = "There is no safe edit to make." if fixed.withheld else "There is no edit to make."
        return "No edit was kept." if fixed.attempts else none, "bold", ""
    if fixed.total is None:
        return f"{edits}, untimed.", "bold", "Nothing was run; syncscope fix COMMAND times and checks them."
    return f"{edits}, timed {speedup_with_range(fixed.total)}.", "bold green", ""
