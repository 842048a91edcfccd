"""Tells whether a piece of the program has drawn from the global random generators."""

import random
import sys

HOST_GENERATORS = ("torch", "numpy", "random")


def host_states() -> dict[str, int]:
    """A number for each generator, which changes with each draw. Processes in the same state get the same number."""
    on_cpu = (torch := sys.modules["torch"]).get_rng_state().view(torch.int64).tolist()
    states = {"torch": hash(tuple(on_cpu)), "random": hash(random.getstate()[1])}
    if numpy := sys.modules.get("numpy.random"):
        parts = numpy.get_state(legacy=False)["state"].values()
        states["numpy"] = hash(tuple(tuple(each.tolist()) if hasattr(each, "shape") else each for each in parts))
    return states


def generator_states() -> dict[str, int]:
    """With the current GPU's, which is the same on ranks that drew alike."""
    cuda = sys.modules["torch"].cuda
    return host_states() | ({"cuda": hash(tuple(cuda.get_rng_state().tolist()))} if cuda.is_initialized() else {})


def states_on_all_gpus() -> dict[str, int]:
    """For a model that may be on any GPU, or in the capture of a CUDA graph."""
    cuda = sys.modules["torch"].cuda
    is_readable = cuda.is_initialized() and not cuda.is_current_stream_capturing()
    return host_states() | {"cuda": sum(each.get_offset() for each in cuda.default_generators) if is_readable else 0}


def advanced(before: dict[str, int], after: dict[str, int]) -> list[str]:
    return [name for name, state in after.items() if before.get(name) != state]
