"""Record real GPU traces together with independently measured truth.

Usage: python record.py OUTPUT_DIR MODULE [WORKLOAD ...]

A workload is a function that returns {variant name: step function}. Each one runs in
its own process, and is timed before any profiler is attached, because an attached
profiler slows later launches.
"""

import collections
import gzip
import importlib
import json
import multiprocessing
import os
import statistics
import sys
import time
import traceback
import warnings
from pathlib import Path

import torch
from torch.profiler import ProfilerActivity, profile, schedule

ACTIVITIES = [ProfilerActivity.CPU, ProfilerActivity.CUDA]


def step_ms(step, steps):
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(steps):
        step()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) * 1e3 / steps


def short_path(path):
    return path.split("site-packages/")[1] if "site-packages/" in path else os.path.basename(path)


def debug_mode_sites(step):
    """Where torch.cuda.set_sync_debug_mode warns during one step."""
    sites = collections.Counter()

    def note(message, *_args, **_kwargs):
        if "called a synchronizing" in str(message):
            frames = traceback.extract_stack()[:-1]
            frame = next(f for f in reversed(frames) if not f.filename.endswith("warnings.py"))
            sites[short_path(frame.filename), frame.lineno, frame.name] += 1

    with warnings.catch_warnings():
        warnings.simplefilter("always")
        warnings.showwarning = note
        torch.cuda.set_sync_debug_mode("warn")
        try:
            step()
        finally:
            torch.cuda.set_sync_debug_mode("default")
    return [dict(file=f, line=n, function=fn, count=c) for (f, n, fn), c in sites.items()]


def export(profiler, path):
    profiler.export_chrome_trace("trace.json")
    path.write_bytes(gzip.compress(Path("trace.json").read_bytes(), 9, mtime=0))


def trace(step, path, steps, **options):
    torch.cuda.synchronize()
    plan = schedule(wait=1, warmup=2, active=steps, repeat=1)
    with profile(activities=ACTIVITIES, schedule=plan, on_trace_ready=lambda p: export(p, path), **options) as p:
        for _ in range(steps + 3):
            step()
            p.step()


def record(module, name, output):
    workload, folder = importlib.import_module(module).WORKLOADS[name], Path(output, name)
    folder.mkdir(parents=True, exist_ok=True)
    multiprocessing.set_start_method("fork", force=True)
    torch.manual_seed(0)
    torch.set_num_threads(1)
    if getattr(workload, "records_itself", False):
        return workload(folder)
    variants = workload()
    traced_steps = getattr(workload, "traced_steps", 5)
    estimates = {}
    for name, step in variants.items():
        step_ms(step, 3)
        estimates[name] = step_ms(step, 2)
    samples = collections.defaultdict(list)
    for _ in range(5):
        for name, step in variants.items():
            samples[name].append(step_ms(step, max(6, int(300 / estimates[name]))))
    truth = {
        name: dict(
            step_ms=round(statistics.median(samples[name]), 3),
            step_ms_samples=[round(s, 3) for s in samples[name]],
            debug_mode_sites=debug_mode_sites(step),
        )
        for name, step in variants.items()
    }
    about = dict(
        about=workload.__doc__, torch=torch.__version__, gpu=torch.cuda.get_device_name(), traced_steps=traced_steps
    )
    (folder / "truth.json").write_text(json.dumps({**about, "variants": truth}, indent=1) + "\n")
    for name, t in truth.items():
        print(
            (
                f"  {name}: {t['step_ms']} ms {t['step_ms_samples']} "
                f"syncs={sum(s['count'] for s in t['debug_mode_sites'])}"
            ),
            flush=True,
        )
    for name, step in variants.items():
        trace(step, folder / f"{name}.pt.trace.json.gz", traced_steps)
    first, step = next(iter(variants.items()))
    config = torch._C._profiler._ExperimentalConfig(enable_cuda_sync_events=True)
    trace(
        step,
        folder / f"{first}.stack.pt.trace.json.gz",
        min(3, traced_steps),
        with_stack=True,
        record_shapes=True,
        experimental_config=config,
    )


def main():
    output, module, *names = sys.argv[1:]
    for name in names or importlib.import_module(module).WORKLOADS:
        print(name, flush=True)
        start = time.time()
        child = multiprocessing.get_context("spawn").Process(target=record, args=(module, name, output))
        child.start()
        child.join(200)
        child.kill()
        print(f"  exit {child.exitcode} in {time.time() - start:.0f} s", flush=True)


if __name__ == "__main__":
    main()
