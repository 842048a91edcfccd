"""Predicted speedups against fixes timed on a GPU, as the Markdown tables of docs/replay.md.

Usage: python benchmarks/accuracy.py [FOLDER]

FOLDER holds one folder for each program, with its traces and a truth.json. It defaults to pairs/recordings. The pairs
are those that truth.json lists, or else those in the expected.json beside FOLDER.
"""

import json
import statistics
import sys
from pathlib import Path

import syncscope

TRACES = {"default": "before", "with stacks": "before.stack", "`capture`": "before.recorded"}


def pairs(folder):
    listed = folder.parent / "expected.json"
    if listed.exists():
        for name, variant, selector in json.loads(listed.read_text())["speedups"]:
            yield folder.parent / name, variant, selector
        return
    for truth in sorted(folder.glob("*/truth.json")):
        for variant, selector in json.loads(truth.read_text())["pairs"]:
            yield truth.parent, variant, selector


def prediction(path, selector):
    """The speedup and its range."""
    report = syncscope.analyze(path)
    trace = report.traces[0]
    if selector is None:
        return trace.predicted_speedup, trace.speedup_range
    chosen = [each.id for each in trace.findings if all(getattr(each, key) == value for key, value in selector.items())]
    answer = report.what_if(fix=chosen)
    return answer.speedup, answer.speedup_range


def spread(variant):
    samples = variant["step_ms_samples"]
    return (max(samples) - min(samples)) / variant["step_ms"]


def main():
    folder = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent / "pairs/recordings"
    columns = {label: f"{stem}.pt.trace.json.gz" for label, stem in TRACES.items()}
    columns = {label: name for label, name in columns.items() if any(folder.glob(f"*/{name}"))}
    errors, in_range = {label: [] for label in columns}, dict.fromkeys(columns, 0)
    print(f"| Program | Fix | Measured | Spread of timings | {' | '.join(columns)} |")
    print("|---|---|" + "--:|" * (2 + len(columns)))
    for program, variant, selector in pairs(folder):
        variants = json.loads((program / "truth.json").read_text())["variants"]
        measured = variants["before"]["step_ms"] / variants[variant]["step_ms"]
        cells = []
        for label, name in columns.items():
            if not (program / name).exists():
                cells.append("")
                continue
            speedup, (low, high) = prediction(program / name, selector)
            errors[label].append(abs(speedup / measured - 1))
            in_range[label] += low <= max(measured, 1) <= high
            cells.append(f"{speedup:.2f} ({speedup / measured - 1:+.1%})")
        noise = max(spread(variants["before"]), spread(variants[variant]))
        print(f"| {program.name} | {variant} | {measured:.2f} | {noise:.0%} | {' | '.join(cells)} |")
    for title, figure in [
        ("Median error", lambda label: f"{statistics.median(errors[label]):.1%}"),
        ("Worst error", lambda label: f"{max(errors[label]):.1%}"),
        ("Inside the range", lambda label: f"{in_range[label]} of {len(errors[label])}"),
    ]:
        print(f"| **{title}** | | | | {' | '.join(map(figure, columns))} |")


if __name__ == "__main__":
    main()
