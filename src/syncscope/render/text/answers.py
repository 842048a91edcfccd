"""What-ifs, critical paths and scaling, for the terminal."""

from itertools import groupby

from rich.console import RenderableType
from rich.padding import Padding

from syncscope.findings.answers import CriticalPath, PathSegment, Scaling, WhatIf
from syncscope.findings.units import counted, ms
from syncscope.render.plain import shortened, speedup_text
from syncscope.render.terminal import fields, heading, line, table

_MOST_STRETCHES = 30
_WAITS = {"sync": "sync returns", "queue": "launch queue", "lock": "driver lock"}


def what_if_text(answer: WhatIf) -> list[RenderableType]:
    low, high = answer.speedup_range
    times = f"{ms(answer.step_ms)} now, {ms(answer.predicted_step_ms)} after: "
    return [line(times, (speedup_text(answer.speedup), "bold green"), (f" ({low:.2f} to {high:.2f})", "dim"))]


def _activity(segment: PathSegment) -> str:
    return "GPU" if segment.side == "gpu" else _WAITS.get(segment.waits_for, "host")


def critical_path_text(path: CriticalPath) -> list[RenderableType]:
    stretches = [(activity, list(members)) for activity, members in groupby(path.segments, _activity)]
    totals: dict[str, float] = {}
    rows = []
    for activity, members in stretches:
        length = sum(each.duration_ms for each in members)
        totals[activity] = totals.get(activity, 0) + length
        longest = max(members, key=lambda each: each.duration_ms)
        name = {"host": "until ", "GPU": ""}.get(activity, "in ") + shortened(longest.name)
        more = f", and {counted(len(members) - 1, 'shorter piece')}" if len(members) > 1 else ""
        rows.append((length, (ms(members[0].start_ms), ms(length), activity, name + more)))
    cutoff = min(sorted(length for length, _ in rows)[-_MOST_STRETCHES:], default=0)
    shown = [row for length, row in rows if length >= cutoff]
    whole = sum(totals.values())
    shares = ", ".join(f"{time / whole:.0%} {activity}" for activity, time in totals.items() if time >= whole / 200)
    step = f"step {path.step_number}" + f" (--step {path.step})" * (path.step != path.step_number)
    return [
        line((f"The critical path of {step} takes {ms(whole)}, with the profiler on: {shares}.", "bold")),
        heading("In order", f"the {len(shown)} longest of {len(rows)} stretches" if len(shown) < len(rows) else ""),
        table(["at", "for", "", ""], shown, text_columns=(2, 3)),
    ]


def scaling_text(scaling: Scaling) -> list[RenderableType]:
    rows = [
        (
            str(run.world_size),
            ms(run.step_ms),
            speedup_text(run.speedup),
            f"{run.efficiency:.0%}",
            *map(ms, (run.compute_ms, run.communication_ms, run.waiting_ms, run.host_ms)),
        )
        for run in scaling.runs
    ]
    headers = ["ranks", "step", "speedup", "efficiency", "GPU work", "moving data", "waiting for ranks", "host"]
    batch = "each rank keeps its batch size" if scaling.per_rank_batch else "the global batch is the same in every run"
    notes = [f"Speedups assume that {batch}.", *scaling.warnings]
    return [
        Padding(line((scaling.summary, "bold yellow")), (0, 0, 1, 0)),
        table(headers, rows, text_columns=()),
        heading("Notes"),
        fields(("-", note) for note in notes),
    ]
