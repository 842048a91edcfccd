"""How much slower a host-bound step is after a recording than before it. Needs a GPU.

Usage: python benchmarks/after_window.py [SECONDS_FOR_EACH_FIGURE]

Each figure is the median step, with the watch over the whole run still on. The last row leaves CUPTI attached.
"""

import os
import statistics
import sys
import tempfile
import time

import torch
from recording_overhead import resnet50
from watch_cost import seconds_for, tiny_kernels

import syncscope


def median_ms(step, seconds, end_step=lambda: None):
    times, deadline = [], time.monotonic() + seconds
    while time.monotonic() < deadline:
        times.append(seconds_for(step, 1, end_step))
    return statistics.median(times) * 1e3


def main(seconds, folder):
    torch.set_num_threads(1)
    programs = {"tiny kernels": tiny_kernels(1), "ResNet-50 training, batch 16": resnet50()}
    for step in programs.values():
        seconds_for(step, 10)
    before = {name: median_ms(step, seconds) for name, step in programs.items()}

    def show(row, end_step=lambda: None):
        after = {name: median_ms(step, seconds, end_step) for name, step in programs.items()}
        print(f"{row}:", "; ".join(f"{name} {ms:.2f} ms, {ms / before[name] - 1:+.1%}" for name, ms in after.items()))

    show("No window yet")
    for row in ("After window 1", "After window 2", "After window 3", "With TEARDOWN_CUPTI=0"):
        if row.startswith("With"):
            os.environ["TEARDOWN_CUPTI"] = "0"
        with syncscope.capture(folder, steps=2) as capture:
            while capture.path is None:
                seconds_for(programs["tiny kernels"], 1, capture.step)
            show(row, capture.step)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(float(sys.argv[1]) if sys.argv[1:] else 3, scratch)
