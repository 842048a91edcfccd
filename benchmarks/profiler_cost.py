"""What torch.profiler adds to each operator, launch and Python call on this host. Needs a GPU.

Usage: python benchmarks/profiler_cost.py

Each loop is timed before any profiler is attached, under three profiler settings, and once more afterwards.
"""

import collections
import json
import statistics
import tempfile
import time
from pathlib import Path

import torch
from torch.profiler import ProfilerActivity, profile, record_function

CALLS = 200  # Few enough that the launch queue never fills
ROUNDS = 15


def loops():
    small, square = torch.zeros(8, device="cuda"), torch.zeros(64, 64, device="cuda")
    layer, event, weight = torch.nn.Linear(64, 64).cuda(), torch.cuda.Event(), square.clone().requires_grad_()

    def nothing():
        pass

    def annotation():
        with record_function("region"):
            pass

    return {
        "Python call": nothing,
        "C call": time.time,
        "operator, no launch": lambda: small.view(8),
        "operator with a launch": lambda: small.add_(1),
        "launch, no operator": lambda: torch._C._cuda_sleep(1),
        "nn.Linear": lambda: layer(square),
        "forward and backward": lambda: (weight * 2).sum().backward(),
        "event record": event.record,
        "item": small[0].item,
        "record_function": annotation,
    }


def microseconds(call):
    samples = []
    for _ in range(ROUNDS):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(CALLS):
            call()
        samples.append((time.perf_counter() - start) * 1e6 / CALLS)
    return statistics.median(samples)


def events_per_call(profiler):
    """How many events of each kind a call left, and the median length of each API call."""
    with tempfile.TemporaryDirectory() as scratch:
        profiler.export_chrome_trace(f"{scratch}/trace.json")
        events = json.loads(Path(scratch, "trace.json").read_text())["traceEvents"]
    durations = collections.defaultdict(list)
    for event in events:
        if event.get("cat") in ("cpu_op", "python_function", "user_annotation"):
            durations[event["cat"]].append(None)
        elif event.get("cat") in ("cuda_runtime", "cuda_driver"):
            durations[event["name"]].append(event["dur"])
    return ", ".join(
        f"{len(found) / CALLS / ROUNDS:.0f} {name}" + (f" of {statistics.median(found):.2f} us" if found[0] else "")
        for name, found in durations.items()
        if len(found) >= CALLS * ROUNDS
    )


def main():
    calls = loops()
    for call in calls.values():
        microseconds(call)
    table = {name: {"never attached": microseconds(call)} for name, call in calls.items()}
    sync_records = torch._C._profiler._ExperimentalConfig(enable_cuda_sync_events=True)
    settings = {
        "default": {},
        "with_stack": {"with_stack": True},
        "sync records": {"experimental_config": sync_records},
    }
    events = {}
    for setting, options in settings.items():
        for name, call in calls.items():
            with profile(activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA], **options) as profiler:
                table[name][setting] = microseconds(call)
            if setting == "with_stack":
                events[name] = events_per_call(profiler)
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}; microseconds for each call")
    for name, call in calls.items():
        table[name]["detached"] = microseconds(call)
        print(f"{name}: " + ", ".join(f"{setting} {us:.2f}" for setting, us in table[name].items()))
        print(f"    events with stacks: {events[name]}")


if __name__ == "__main__":
    main()
