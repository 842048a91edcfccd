"""Predicted gains of CUDA graphs against graphs that were timed on a GPU.

Usage: python benchmarks/graphs/accuracy.py [SHARED_DIR]

SHARED_DIR is the larger set of recordings that does not ship with the project.
"""

import json
import statistics
import sys
from pathlib import Path
from typing import NamedTuple

from syncscope.analysis.study import study_file
from syncscope.diagnosis.cuda_graph import plan_capture
from syncscope.diagnosis.cuda_graph.method_costs import estimate
from syncscope.findings.report import HOST_SYNC, REACHABLE

ROOT = Path(__file__).resolve().parents[2]
SYNCS = "syncs"


class Pair(NamedTuple):
    trace: Path
    method: str
    measured: float
    other_fixes: tuple[str, ...] = ()  # The rules whose findings the timed edit also fixed


def timed(folder, methods):
    """`methods` gives the method of each variant that the folder may have."""
    variants = json.loads((folder / "truth.json").read_text())["variants"]
    for name in (each for each in methods if each in variants):
        rounds = zip(variants["before"]["step_ms_samples"], variants[name]["step_ms_samples"], strict=True)
        measured = statistics.median(slow / fast for slow, fast in rounds)
        for trace in sorted(folder.glob("before*.pt.trace.*")):
            yield Pair(trace, methods[name], measured)


def graphs_alone():
    for folder in sorted(ROOT.glob("benchmarks/graphs/recordings/*")):
        yield from timed(folder, {each: each for each in ("whole-step", "model-calls", "compile")})
    for folder in sorted(ROOT.glob("benchmarks/settings/recordings/graph_*")):
        yield from timed(folder, {"after": "compile"})
    yield from timed(ROOT / "traces/launch_bound", {"after": "whole-step"})


def with_other_fixes(shared):
    """The model-written reference edits. Each was timed in one process, so it is good to 15 or 30%."""
    yield from timed(shared / "everyday/small_model_graph", {"after": "whole-step"})
    for name, measured, fixes in [
        ("programs/recordings/gpt", 2.83, (SYNCS, "unfused-optimizer")),
        ("programs/recordings/classify", 2.10, (SYNCS, "slow-data-loader")),
        ("programs/recordings/generate", 4.22, ()),
        ("projects/recordings/package", 3.4, (SYNCS, "unfused-optimizer", "looped-average", "layout-conversions")),
        ("projects/recordings/lightning", 3.5, (SYNCS, "costly-metrics")),
        ("projects/recordings/trainer", 5.9, (SYNCS,)),
    ]:
        yield Pair(shared / f"{name}.pt.trace.json.zst", "compile", measured, fixes)


def predicted(pair):
    study = study_file(pair.trace)
    fixed = [
        each.id
        for each in study.report.findings
        if (SYNCS if each.category == HOST_SYNC else each.rule) in pair.other_fixes and each.fix_owner in REACHABLE
    ]
    edit = estimate(study.context, study.context.once(plan_capture), pair.method).likely
    return study.what_if(fixed, edit).speedup


def main():
    pairs = [*graphs_alone(), *(with_other_fixes(Path(sys.argv[1])) if len(sys.argv) > 1 else ())]
    errors = {}
    print("| Program | Method | Measured | Predicted | Error |\n|---|---|--:|--:|--:|")
    for pair in pairs:
        name = pair.trace.parent.name if pair.trace.name.startswith("before") else pair.trace.name.partition(".")[0]
        speedup = predicted(pair)
        error = speedup / pair.measured - 1
        errors.setdefault(pair.method, []).append(abs(error))
        print(f"| {name} | {pair.method} | {pair.measured:.2f} | {speedup:.2f} | {error:+.0%} |")
    errors["all"] = [error for each in errors.values() for error in each]
    print("\n| Method | Predictions | Median error | Worst |\n|---|--:|--:|--:|")
    for method, each in errors.items():
        print(f"| {method} | {len(each)} | {statistics.median(each):.0%} | {max(each):.0%} |")


if __name__ == "__main__":
    main()
