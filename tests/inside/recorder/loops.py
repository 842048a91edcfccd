"""Small loops under `syncscope.capture`."""

import warnings

from programs import content_of

import syncscope
from syncscope.read import read_trace


def warn_of_sync():
    """What sync debug mode does on a GPU."""
    warnings.warn("called a synchronizing CUDA operation", stacklevel=1)


def add():
    import torch

    return torch.ones(2) + 1


def record(folder, work=add, loops=12, **options):
    with syncscope.capture(folder, **options) as recording:
        for _ in range(loops):
            work()
            recording.step()
    return recording.path


def sites_of(folder, work, **options):
    with syncscope.capture(folder, steps=None, **options) as recording:
        work()
    return read_trace(recording.path).recording.sites


def step_names(path):
    return sorted(
        event["name"] for event in content_of(path)["traceEvents"] if event["name"].startswith("ProfilerStep")
    )
