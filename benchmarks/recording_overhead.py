"""How much syncscope.capture slows a step, beside torch.profiler with and without stacks. Needs a GPU.

Usage: python benchmarks/recording_overhead.py [PROGRAM ...]

Each program has a process of its own. It is timed before any profiler is attached; then the three recorders take
turns. A figure is the median of all steps. Every program syncs in each step, so the host's clock is enough.
"""

import contextlib
import io
import multiprocessing
import statistics
import sys
import tempfile
import time

import torch
from sync_programs import PROGRAMS
from torch.profiler import ProfilerActivity, profile, schedule

import syncscope

ROUNDS = 12
STEPS = 8
SETTLING_STEPS = 2


def resnet50():
    """An ordinary model, with an ordinary number of Python calls for each sync."""
    import torchvision

    model, images = torchvision.models.resnet50().cuda(), torch.randn(16, 3, 224, 224, device="cuda")
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)

    def step():
        loss = model(images).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


MEASURED = {**PROGRAMS, "resnet50": resnet50}


def profiler(**options):
    plan = schedule(wait=0, warmup=1, active=SETTLING_STEPS + STEPS + 1, repeat=1)
    return profile(activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA], schedule=plan, **options)


def step_times(step, end_step):
    times = []
    for _ in range(SETTLING_STEPS + STEPS):
        start = time.perf_counter()
        step()
        end_step()
        times.append((time.perf_counter() - start) * 1e3)
    return times[SETTLING_STEPS:]


def measure(name):
    torch.set_num_threads(1)
    step = MEASURED[name]()
    step_times(step, lambda: None)
    plain = statistics.median(ms for _ in range(ROUNDS) for ms in step_times(step, lambda: None))
    with tempfile.TemporaryDirectory() as scratch, contextlib.redirect_stderr(io.StringIO()):
        recorders = {
            "profiler": profiler,
            "capture": lambda: syncscope.capture(scratch, skip=0, timed=0, steps=SETTLING_STEPS + STEPS + 1),
            "with_stack": lambda: profiler(with_stack=True),
        }
        times = {label: [] for label in recorders}
        for _ in range(ROUNDS):
            for label, recorder in recorders.items():
                with recorder() as recording:
                    times[label] += step_times(step, recording.step)
    added = [statistics.median(samples) - plain for samples in times.values()]
    print(f"| {name} | {plain:.2f} ms | " + " | ".join(f"{ms:+.2f} ms ({ms / plain:+.1%})" for ms in added) + " |")
    sys.stdout.flush()


def main():
    print(
        "| Program | Step | torch.profiler | syncscope.capture | with_stack=True |\n|---|---|---|---|---|", flush=True
    )
    for name in sys.argv[1:] or MEASURED:
        child = multiprocessing.get_context("fork").Process(target=measure, args=(name,))
        child.start()
        child.join()


if __name__ == "__main__":
    main()
