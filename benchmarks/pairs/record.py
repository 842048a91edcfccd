"""Record the programs of programs.py on a GPU, with their real step times.

Usage: python benchmarks/pairs/record.py OUTPUT_DIR [PROGRAM ...]

Every variant is timed before a profiler is attached, because one slows later launches even after it has stopped.
For that reason the recording by syncscope.capture has a process of its own.
"""

import gzip
import json
import multiprocessing
import statistics
import sys
import tempfile
from pathlib import Path

import torch
from programs import PROGRAMS
from timing import step_ms, store, trace

import syncscope

ROUNDS = 5
ROUND_MS = 300


def build(program):
    torch.manual_seed(0)
    torch.set_num_threads(1)
    return program()


def time_and_trace(name, folder):
    program = PROGRAMS[name]
    variants = build(program)
    for step in variants.values():
        step_ms(step, 3)
    counts = {variant: max(6, int(ROUND_MS / step_ms(step, 2))) for variant, step in variants.items()}
    rounds = [{variant: step_ms(step, counts[variant]) for variant, step in variants.items()} for _ in range(ROUNDS)]
    samples = {variant: [round(times[variant], 3) for times in rounds] for variant in variants}
    truth = {
        "about": program.__doc__,
        "torch": torch.__version__,
        "gpu": torch.cuda.get_device_name(),
        "traced_steps": program.traced_steps,
        "variants": {name: {"step_ms": statistics.median(ms), "step_ms_samples": ms} for name, ms in samples.items()},
        "pairs": program.pairs,
    }
    (folder / "truth.json").write_text(json.dumps(truth, indent=1) + "\n")
    trace(variants["before"], folder / "before.pt.trace.json.gz", program.traced_steps)
    if program.stacks:
        config = torch._C._profiler._ExperimentalConfig(enable_cuda_sync_events=True)
        options = {"with_stack": True, "record_shapes": True, "experimental_config": config}
        trace(variants["before"], folder / "before.stack.pt.trace.json.gz", 3, **options)


def capture(name, folder):
    program = PROGRAMS[name]
    step = build(program)["before"]
    with tempfile.TemporaryDirectory() as scratch:
        with syncscope.capture(scratch, steps=program.traced_steps) as recording:
            for _ in range(20):
                step()
                recording.step()
        store(gzip.decompress(recording.path.read_bytes()), folder / "before.recorded.pt.trace.json.gz")


def main():
    output, *names = sys.argv[1:]
    for name in names or PROGRAMS:
        folder = Path(output, name)
        folder.mkdir(parents=True, exist_ok=True)
        for task in (time_and_trace, capture):
            # This process has not touched the GPU, so each child starts with no CUDA state.
            child = multiprocessing.get_context("fork").Process(target=task, args=(name, folder))
            child.start()
            child.join(90)
            child.kill()
            print(f"{name} {task.__name__}: exit {child.exitcode}", flush=True)


if __name__ == "__main__":
    main()
