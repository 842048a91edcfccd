"""What `syncscope fix` did, in a terminal."""

import math
from collections.abc import Iterator

from rich.console import RenderableType
from rich.padding import Padding
from rich.text import Text

from syncscope.findings.fixes import Attempt, Fixed, LeftAlone
from syncscope.findings.units import counted
from syncscope.render.bench import speedup_with_range
from syncscope.render.plain import place_text
from syncscope.render.terminal import DEFAULT_WIDTH, fields, heading, line, to_string

_OUTCOMES = {
    "kept": ("Kept", "bold green"),
    "untimed": ("Untimed", "bold yellow"),
    "no-gain": ("Dropped", "bold"),
    "differs": ("Dropped: the results differ", "bold red"),
    "unverified": ("Dropped: not verified", "bold yellow"),
    "crashed": ("Dropped: it fails", "bold red"),
    "not-tried": ("Not tried", "bold yellow"),
}
_ENDINGS = {"done": "", "budget": "The time ran out; a larger --budget tries more.", "interrupt": "Interrupted."}
_MOST_PLACES, _MOST_LEFT = 4, 8


def render_fixed(fixed: Fixed, width: int = DEFAULT_WIDTH, color: bool = False) -> str:
    """All but the diff."""
    blocks = [block for attempt in fixed.attempts for block in _attempt(attempt)]
    # Findings that share a number share their line and their fix.
    left = sorted({each.finding.number: each for each in fixed.left}.values(), key=lambda each: each.finding.number)
    if left:
        blocks += [heading("Left as advice"), *(fields(_advice(each)) for each in left[:_MOST_LEFT])]
    if len(left) > _MOST_LEFT:
        blocks.append(fields([("", f"and {len(left) - _MOST_LEFT} more, which syncscope analyze lists")]))
    blocks.append(Padding(_headline(fixed), (1, 0, 0, 0)))
    blocks += [line((note, "dim")) for note in (_ENDINGS[fixed.ended_by], *fixed.notes) if note]
    return to_string(blocks, width, color)


def _attempt(attempt: Attempt) -> Iterator[RenderableType]:
    figure = ""
    if attempt.speedup and attempt.speedup_range:
        figure = "  timed {:.2f}x ({:.2f} to {:.2f})".format(attempt.speedup, *attempt.speedup_range)
    yield Padding(line(_OUTCOMES[attempt.outcome], (figure, "bold")), (1, 0, 0, 0))
    rows: list[tuple[str, str | Text]] = []
    for edit in attempt.edits:
        places = ", ".join(edit.places[:_MOST_PLACES]) + ", …" * (len(edit.places) > _MOST_PLACES)
        rows.append(("Unsafe" if edit.gives_up else "Edit", line(edit.title, "  ", (places, "cyan"))))
        rows.append(("", line((edit.gives_up, "yellow"))))
    yield fields([*rows, ("Results" if attempt.outcome == "kept" else "Why", attempt.reason)])


def _advice(left: LeftAlone) -> list[tuple[str, str | Text]]:
    finding = left.finding
    place = (place_text(finding) if finding.location else "", "cyan")
    return [
        (f"{finding.number}.", line((finding.title, "bold"), "  ", place)),
        ("", finding.fix),
        ("", line((f"Not written: {left.reason.rstrip('.')}." if left.reason else "", "dim"))),
    ]


def _headline(fixed: Fixed) -> Text:
    kept = [each for each in fixed.attempts if each.outcome in ("kept", "untimed")]
    edits = counted(sum(len(each.edits) for each in kept), "edit")
    if not kept:
        return line(("No edit was kept." if fixed.attempts else "There is no edit to make.", "bold"))
    if kept[0].outcome == "untimed":
        return line((f"{edits}, untimed.", "bold"), " Nothing was run; syncscope fix SCRIPT times and checks each.")
    # After two rounds, an interval is too wide to tell anything.
    if (total := fixed.total) and (len(kept) == 1 or total.rounds > 2):
        results = total.results.message
        if total.results.status == "different":
            results = "Other random numbers are drawn, so the results are alike but not the same."
        return line((f"{edits}, timed {speedup_with_range(total)}.", "bold green"), f" {results}")
    product = math.prod(each.speedup or 1 for each in kept)
    return line((f"{edits}, about {product:.1f}x.", "bold green"), " That multiplies the figures above.")
