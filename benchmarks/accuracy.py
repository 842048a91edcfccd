"""Predicted speedups against fixes timed on a GPU.

Usage: python benchmarks/accuracy.py [FOLDER]

With no FOLDER, it prints the summary that docs/results.md shows. With one, such as benchmarks/pairs/recordings, it
prints a row for each fix. FOLDER has a folder for each program, with its traces and a truth.json.
"""

import json
import statistics
import sys
from dataclasses import dataclass
from pathlib import Path

import syncscope

HERE = Path(__file__).resolve().parent
TRACES = {"default": "before", "with stacks": "before.stack", "recorder": "before.recorded"}
SETS = {
    "Syncs in small programs (`traces/`)": HERE.parent / "traces",
    "Syncs in everyday programs on real libraries (`everyday`)": HERE / "everyday/recordings",
    "Syncs in further programs (`pairs`)": HERE / "pairs/recordings",
    "Optimizers, TF32, layout and attention (`settings`)": HERE / "settings/recordings",
}


@dataclass
class Cell:
    speedup: float
    error: float
    is_inside: bool
    is_sure: bool


@dataclass
class Row:
    program: str
    variant: str
    measured: float
    spread: float
    cells: dict[str, Cell]


def prediction(path, selector, measured):
    """With no selector, of all syncs."""
    report = syncscope.analyze(path)
    findings = report.traces[0].findings
    chosen = [
        each.id for each in findings if all(getattr(each, key) == value for key, value in (selector or {}).items())
    ]
    answer = report.what_if(fix=chosen if selector else "syncs")
    low, high = answer.speedup_range
    is_inside = low <= max(measured, 1) <= high
    return Cell(answer.speedup, answer.speedup / measured - 1, is_inside, answer.confidence == "high")


def spread(variant):
    samples = variant["step_ms_samples"]
    return (max(samples) - min(samples)) / variant["step_ms"]


def score(folder):
    for file in sorted(folder.glob("*/truth.json")):
        truth = json.loads(file.read_text())
        for name, selector in truth.get("pairs", []):
            before, after = truth["variants"]["before"], truth["variants"][name]
            rounds = zip(before["step_ms_samples"], after["step_ms_samples"], strict=True)
            measured = statistics.median(slow / fast for slow, fast in rounds)
            paths = {label: next(file.parent.glob(f"{stem}.pt.trace.*"), None) for label, stem in TRACES.items()}
            cells = {label: prediction(path, selector, measured) for label, path in paths.items() if path}
            yield Row(file.parent.name, name, measured, max(spread(before), spread(after)), cells)


def print_rows(rows):
    print(f"| Program | Fix | Measured | Spread of timings | {' | '.join(TRACES)} |")
    print("|---|---|" + "--:|" * (2 + len(TRACES)))
    for row in rows:
        cells = [f"{cell.speedup:.2f} ({cell.error:+.1%})" if (cell := row.cells.get(each)) else "" for each in TRACES]
        print(f"| {row.program} | {row.variant} | {row.measured:.2f} | {row.spread:.0%} | {' | '.join(cells)} |")


def print_summary():
    print("| Set | Fixes | Predictions | Median error | Worst | Inside the range | Rated high | Worst of those |")
    print("|---|" + "--:|" * 7)
    for title, folder in SETS.items():
        rows = list(score(folder))
        cells = [cell for row in rows for cell in row.cells.values()]
        errors, sure = [abs(cell.error) for cell in cells], [abs(cell.error) for cell in cells if cell.is_sure]
        figures = [len(rows), len(cells), f"{statistics.median(errors):.1%}", f"{max(errors):.1%}"]
        figures += [sum(cell.is_inside for cell in cells), len(sure), f"{max(sure):.1%}" if sure else ""]
        print(f"| {title} | {' | '.join(map(str, figures))} |")


if __name__ == "__main__":
    print_rows(score(Path(sys.argv[1]))) if len(sys.argv) > 1 else print_summary()
