"""Runs the rate schedulers far ahead, where no trial gets. The process is spoilt afterwards."""

import contextlib
import gc
import time
import warnings
from typing import Any

import torch

_MOST_STEPS, _SECONDS = 100_000, 0.5


def rates_ahead() -> list[dict[int, list[float]]]:
    """For each scheduler that has stepped: by its own count of steps, the rates that it will set."""
    kinds: Any = torch.optim.lr_scheduler
    found = [each for each in gc.get_objects() if issubclass(type(each), kinds.LRScheduler)]
    parts = {id(part) for each in found for part in getattr(each, "_schedulers", ())}
    found = [each for each in found if id(each) not in parts and not isinstance(each, kinds.ReduceLROnPlateau)]
    return [_run_ahead(each, _SECONDS / len(found)) for each in found if getattr(each, "last_epoch", 0) > 0]


def _run_ahead(scheduler: Any, seconds: float) -> dict[int, list[float]]:
    rates, deadline = {}, time.monotonic() + seconds
    groups = scheduler.optimizer.param_groups
    # Past the end of its schedule, a scheduler may raise anything.
    with contextlib.suppress(Exception), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        while scheduler.last_epoch < _MOST_STEPS and time.monotonic() < deadline:
            scheduler.step()
            count = scheduler.last_epoch
            if count % max(1 << count.bit_length() >> 6, 1) == 0:  # 32 points for each doubling
                rates[count] = [extreme(float(group["lr"]) for group in groups) for extreme in (min, max)]
    return rates
