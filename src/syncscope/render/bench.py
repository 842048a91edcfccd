"""The result of `bench` in a terminal, as Markdown and as JSON."""

import math

from rich.console import Group, RenderableType

from syncscope.errors import SyncscopeError
from syncscope.findings.bench import Bench, Timed
from syncscope.findings.document import encode_json
from syncscope.findings.units import counted, ms, size
from syncscope.render.markdown_text import code, prose
from syncscope.render.terminal import DEFAULT_WIDTH, fields, line, table, to_string

FORMATS = ("text", "json", "markdown", "html")

_COULD_MATTER = 1.075
_RESULTS = {
    "identical": ("Same results.", "bold green"),
    "within-variation": ("Same results.", "bold green"),
    "rounding": ("Nearly the same results.", "bold"),
    "unknown": ("Cannot tell whether the results agree.", "bold yellow"),
    "different": ("Different results.", "bold red"),
}
_GATES = {
    "passed": ("The gate passed: any slowdown is under {}.", "bold green"),
    "failed": ("The gate failed: the slowdown is over {}.", "bold red"),
    "cannot-tell": ("The gate cannot tell whether the slowdown is over {}.", "bold yellow"),
}
_ENDINGS = {
    "narrow": "until the interval was narrow",
    "budget": "until the time ran out; a larger --budget allows more",
    "interrupt": "until interrupted",
}


def render_bench(bench: Bench, format_name: str, width: int = DEFAULT_WIDTH, color: bool = False) -> str:
    if format_name not in FORMATS:
        raise SyncscopeError(f"unknown format {format_name!r}; the formats are {', '.join(FORMATS)}")
    if format_name == "json":
        return encode_json(bench).decode()
    if format_name == "html":
        from syncscope.render.results import render_bench_html

        return render_bench_html(bench)
    return _markdown(bench) if format_name == "markdown" else _text(bench, width, color)


def speedup_with_range(bench: Bench) -> str:
    low, high = bench.speedup_range or (None, None)
    return f"{bench.speedup:.2f}x" + (f" ({low:.2f} to {high:.2f})" if low else "")


def _text(bench: Bench, width: int, color: bool) -> str:
    blocks: list[RenderableType] = [
        Group(*(line((verdict, style), f" {detail}") for verdict, style, detail in verdicts(bench))),
        table(["", "before", "after"], figures(bench)),
        fields([("Before", bench.before.label), ("After", bench.after.label), *remarks(bench)], indent=0),
    ]
    return "\n".join(to_string([block], width, color) for block in blocks)


def _markdown(bench: Bench) -> str:
    lines = [f"**{verdict}** {prose(detail)}".rstrip() + "\n" for verdict, _, detail in verdicts(bench)]
    lines += [f"| | Before: {code(bench.before.label)} | After: {code(bench.after.label)} |", "|---|--:|--:|"]
    lines += [f"| {' | '.join(row)} |" for row in figures(bench)]
    lines += ["", *(f"- {label}: {prose(text)}" for label, text in remarks(bench))]
    return "\n".join(lines) + "\n"


def verdicts(bench: Bench) -> list[tuple[str, str, str]]:
    """Each is a sentence, its style, and what backs it."""
    said = [_pace(bench), (*_RESULTS[bench.results.status], bench.results.message)]
    if bench.gate:
        sentence, style = _GATES[bench.gate.outcome]
        said.append((sentence.format(f"{bench.gate.max_slowdown * 100:g}%"), style, ""))
    return said


def _pace(bench: Bench) -> tuple[str, str, str]:
    if bench.speedup_range is None:
        detail = f"It read {bench.speedup:.2f}x, and two processes can differ by 20% through chance alone."
        return "One round cannot tell which is faster.", "bold yellow", detail
    low, high = bench.speedup_range
    if bench.within_noise:
        detail = f"The speedup is between {low:.2f}x and {high:.2f}x (95% interval)."
        if max(high, 1 / low) > _COULD_MATTER:
            detail += " That is too wide to call them equal: raise --budget, or use a quieter machine."
        return "No measurable difference.", "bold", detail
    if bench.speedup > 1:
        return f"After is {bench.speedup:.2f}x faster.", "bold green", f"95% interval: {low:.2f}x to {high:.2f}x."
    detail = f"95% interval: {1 / high:.2f}x to {1 / low:.2f}x. As a speedup, {bench.speedup:.2f}x."
    return f"After is {1 / bench.speedup:.2f}x slower.", "bold red", detail


def figures(bench: Bench) -> list[tuple[str, str, str]]:
    before, after = (_column(side, "Step" if bench.steps else "Whole run") for side in (bench.before, bench.after))
    rows = [(label, before[label], after[label]) for label in before]
    return [(label, old or "none", new or "none") for label, old, new in rows if old or new]


def _column(side: Timed, unit: str) -> dict[str, str]:
    means, ranks = side.process_step_ms, side.rank_step_ms
    return {
        unit: _time(side.step_ms),
        "Fastest and slowest process": f"{_time(min(means))} to {_time(max(means))}" if len(means) > 1 else "",
        "Fastest and slowest rank": " to ".join(_time(pick(ranks)) for pick in (min, max) if ranks),
        "Start-up and warm-up": _seconds(side.startup_s),
        "The same, in the first run": _seconds(side.first_startup_s) if len(means) > 1 else "",
        "Peak GPU memory, in tensors": size(side.peak_gpu_bytes) if side.peak_gpu_bytes else "",
        "Peak GPU memory, reserved": size(side.peak_gpu_reserved_bytes) if side.peak_gpu_reserved_bytes else "",
    }


def remarks(bench: Bench) -> list[tuple[str, str]]:
    rows = []
    if steps := bench.steps:
        periods = f", {counted(steps.count // steps.period, 'period')} of {steps.period}" if steps.period > 1 else ""
        span = f"Steps {steps.first} to {steps.first + steps.count - 1}{periods}"
        rows.append(("Timed", f"{span}. A step ends where the {steps.source} returns."))
    ran = f"{counted(bench.rounds, 'run')} of each version in {bench.elapsed_s:.0f} s"
    rows.append(("Ran", f"{ran}, {_ENDINGS[bench.ended_by]}." if bench.rounds > 1 or bench.steps else f"{ran}."))
    results = bench.results
    for label, parts in (
        ("Compared", [each.name for each in results.compared]),
        ("Covered", results.covered),
        ("Not seen", results.not_seen),
    ):
        if parts:
            text = ", ".join(parts)
            rows.append((label, f"{text[0].upper()}{text[1:]}."))
    return rows + [("Note", note) for note in (*_break_even(bench), *bench.notes)]


def _break_even(bench: Bench) -> list[str]:
    old, new = bench.before.startup_s, bench.after.startup_s
    if bench.within_noise or bench.speedup < 1 or not old or not new or new < max(old + 1, old * 1.25):
        return []
    steps = math.ceil((new - old) * 1000 / (bench.before.step_ms - bench.after.step_ms))
    return [f"After starts {new - old:.1f} s later, which it wins back in about {float(f'{steps:.2g}'):,.0f} steps."]


def _time(milliseconds: float) -> str:
    if milliseconds >= 1000:
        return f"{milliseconds / 1000:.2f} s"
    return f"{milliseconds:.2f} ms" if 1 <= milliseconds < 10 else ms(milliseconds)


def _seconds(seconds: float | None) -> str:
    return "" if seconds is None else f"{seconds:.1f} s"
