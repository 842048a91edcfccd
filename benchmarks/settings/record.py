"""Record the programs of programs.py on a GPU, with their step times before and after the setting.

Usage: python benchmarks/settings/record.py OUTPUT_DIR [PROGRAM ...]

All programs start and compile side by side. Then they take turns, so that each is timed on a quiet machine.
"""

import json
import multiprocessing
import statistics
import sys
from pathlib import Path

import torch
from programs import PROGRAMS

sys.path.append(str(Path(__file__).parent.parent))
from pairs.timing import step_ms, trace

ROUNDS, ROUND_MS, TRACED_STEPS = 5, 100, 3


def record(name, folder, ready, turn):
    torch.manual_seed(0)
    torch.set_num_threads(1)
    try:
        variants = dict(zip(("before", "after"), PROGRAMS[name](), strict=True))
        for step in variants.values():
            step_ms(step, 4)
    finally:
        ready.wait()
    with turn:
        counts = {variant: max(4, int(ROUND_MS / step_ms(step, 2))) for variant, step in variants.items()}
        rounds = [{key: round(step_ms(step, counts[key]), 3) for key, step in variants.items()} for _ in range(ROUNDS)]
        samples = {variant: [times[variant] for times in rounds] for variant in variants}
        truth = {
            "torch": torch.__version__,
            "gpu": torch.cuda.get_device_name(),
            "variants": {key: {"step_ms": statistics.median(ms), "step_ms_samples": ms} for key, ms in samples.items()},
            "pairs": [["after", {"rule": rule}] for rule in PROGRAMS[name].rules],
        }
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "truth.json").write_text(json.dumps(truth, indent=1) + "\n")
        trace(variants["before"], folder / "before.pt.trace.json.gz", TRACED_STEPS)


def main():
    output, *names = sys.argv[1:]
    names, context = names or list(PROGRAMS), multiprocessing.get_context("spawn")
    ready, turn = context.Barrier(len(names)), context.Lock()
    children = [context.Process(target=record, args=(name, Path(output, name), ready, turn)) for name in names]
    for child in children:
        child.start()
    for name, child in zip(names, children, strict=True):
        child.join()
        print(f"{name}: exit {child.exitcode}", flush=True)


if __name__ == "__main__":
    main()
