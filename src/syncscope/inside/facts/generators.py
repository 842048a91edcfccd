"""Which of the global random generators a piece of the program advances."""

import random
import sys

import torch

from syncscope.inside.patching import cuda

GENERATORS = ("torch", "numpy", "random")


def host_states() -> dict[str, object]:
    numpy = sys.modules.get("numpy.random")
    state = numpy.get_state(legacy=False)["state"] if numpy else {}
    return {
        "torch": torch.get_rng_state().tolist(),
        "numpy": [each.tobytes() if hasattr(each, "tobytes") else each for each in state.values()],
        "random": random.getstate(),
    }


def all_states() -> dict[str, object]:
    is_readable = cuda.is_initialized() and not cuda.is_current_stream_capturing()
    offsets = [each.get_offset() for each in cuda.default_generators] if is_readable else []
    return host_states() | {"cuda": offsets}


def advanced(before: dict[str, object], after: dict[str, object]) -> list[str]:
    return [name for name, state in before.items() if after[name] != state]
