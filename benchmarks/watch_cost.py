"""What the watch over the whole run adds to a step. Needs a GPU.

Usage: python benchmarks/watch_cost.py [SECONDS_FOR_EACH_FIGURE]

The program is the worst case: steps of about 10 ms of tiny kernels, in which the host is the limit. Blocks of steps
with and without the watch take turns, and a figure is the mean difference between neighbours, with its 95% interval.
A host's noise is larger than the whole cost, so each part is also measured by itself, many times over in each step.
Last, one window is recorded, to show what a profiler that has stopped leaves behind.
"""

import statistics
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import torch
from recording_overhead import resnet50

from syncscope.inside.recorder.recorder import Recorder
from syncscope.inside.recorder.settings import Settings
from syncscope.inside.recorder.syncs import counter
from syncscope.inside.recorder.syncs.hooks import SYNC_HOOKS
from syncscope.inside.recorder.whole_run import sampler

STEP_SECONDS = 0.010
MANY_SYNCS, FAST_SAMPLES_SECONDS = 200, 0.002


def tiny_kernels(syncs):
    layer, x = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.ReLU()).cuda(), torch.ones(8, 64, device="cuda")

    @torch.no_grad()
    def run(layers):
        for _ in range(syncs):
            for _ in range(layers):
                layer(x)
            x[0, 0].item()

    trial = 400 // syncs
    layers = max(round(trial * STEP_SECONDS / min(seconds_for(lambda: run(trial)) for _ in range(8))), 1)
    return lambda: run(layers)


def seconds_for(step, count=1, end_step=lambda: None):
    start = time.perf_counter()
    for _ in range(count):
        step()
        end_step()
    return (time.perf_counter() - start) / count


@contextmanager
def watching(folder):
    """The watch as it is after its opening steps, with no window."""
    recorder = Recorder(Settings(folder, skip=0, timed=10**9), tell=lambda _: None)
    with patch.object(sampler, "_OPENING_SAMPLES", 0), patch.object(counter, "_ALWAYS_COUNTED_STEPS", 4):
        recorder.start()
        yield recorder
        recorder.finish()


def added(step, folder, seconds, block):
    """The plain step, what the watch adds to it, and the error of that."""
    pairs, deadline = [], time.monotonic() + seconds
    with watching(folder) as recorder:
        while time.monotonic() < deadline:
            seconds_for(step, 1, recorder.step)  # Takes the watch up again
            watched = seconds_for(step, block, recorder.step)
            recorder._watch.pause()
            recorder._watch.syncs.wants_warnings = False
            SYNC_HOOKS.refresh()
            pairs.append((seconds_for(step, block), watched))
    more = [watched - plain for plain, watched in pairs]
    error = 1.96 * statistics.stdev(more) / len(more) ** 0.5
    return statistics.mean(plain for plain, _ in pairs), statistics.mean(more), error


def parts(step, folder, seconds):
    with watching(folder) as recorder:
        edge = statistics.mean((step(), seconds_for(recorder.step))[1] for _ in range(160))
    print(f"A step's edge: {edge * 1e6:.0f} µs")
    with patch.object(sampler, "_INTERVAL_SECONDS", FAST_SAMPLES_SECONDS):
        plain, more, error = added(step, folder, seconds, block=3)
    samples = (plain + more) / FAST_SAMPLES_SECONDS
    sample = (more - edge) / samples
    print(f"A sample: {sample * 1e6:.0f} ± {error / samples * 1e6:.0f} µs")
    with patch.object(counter, "_SYNC_COST_NS", 1), patch.object(sampler, "_INTERVAL_SECONDS", 1000):
        _, more, error = added(tiny_kernels(MANY_SYNCS), folder, seconds, block=3)
    sync = (more - edge) / MANY_SYNCS
    print(f"A sync: {sync * 1e6:.1f} ± {error / MANY_SYNCS * 1e6:.1f} µs")
    most_syncs = counter._MOST_COST_SHARE * STEP_SECONDS * 1e9 / counter._SYNC_COST_NS
    total = edge + sample * STEP_SECONDS / sampler._INTERVAL_SECONDS + sync * most_syncs
    print(f"Their sum for a step of 10 ms, with all the syncs that are counted: {total / STEP_SECONDS:.2%}")


def left_by_profiler(programs, folder):
    def quickest():
        return {name: min(seconds_for(step) for _ in range(40)) for name, step in programs.items()}

    before = quickest()
    recorder = Recorder(Settings(folder, steps=1, whole_run=False), tell=lambda _: None)
    recorder.start()
    seconds_for(lambda: torch.ones(1, device="cuda"), 10, recorder.step)
    for name, after in quickest().items():
        print(f"After a window, {name}: {before[name] * 1e3:.1f} ms, {after / before[name] - 1:+.0%}")


def main(seconds, folder):
    torch.set_num_threads(1)
    step = tiny_kernels(1)
    parts(step, folder, seconds / 3)
    for name, program in {"1 sync": step, "40 syncs": tiny_kernels(40)}.items():
        plain, more, error = added(program, folder, seconds, block=15)
        print(f"All together, {name} in {plain * 1e3:.1f} ms: {more / plain:+.2%} ± {error / plain:.2%}")
    left_by_profiler({"tiny kernels": step, "ResNet-50 training, batch 16": resnet50()}, folder)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(float(sys.argv[1]) if sys.argv[1:] else 60, Path(scratch))
