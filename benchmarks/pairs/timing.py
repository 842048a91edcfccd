"""Times a step, and records it with torch.profiler."""

import gzip
import re
import tempfile
import time
from pathlib import Path

import torch
from torch.profiler import ProfilerActivity, profile, schedule


def step_ms(step, steps):
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(steps):
        step()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) * 1e3 / steps


def store(content, path):
    """Without the names of the machine and of its temporary file."""
    content = re.sub(rb'"(host_name|traceName)": *"[^"]*"', rb'"\1": ""', content)
    path.write_bytes(gzip.compress(content, 9, mtime=0))


def trace(step, path, steps, **options):
    torch.cuda.synchronize()
    plan = schedule(wait=1, warmup=2, active=steps, repeat=1)
    with profile(activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA], schedule=plan, **options) as profiler:
        for _ in range(steps + 3):
            step()
            profiler.step()
    with tempfile.TemporaryDirectory() as scratch:
        profiler.export_chrome_trace(f"{scratch}/trace.json")
        store(Path(scratch, "trace.json").read_bytes(), path)
