"""Runs the example of each piece of advice, before and after its fix.

As a script, with the kinds of some recipes as arguments, it tries them on a GPU and prints the outcomes as JSON.
"""

import contextlib
import importlib
import json
import pkgutil
import re
import sys
import traceback

import syncscope.fixes
from syncscope.fixes.recipe import Recipe

TURNS = 5
SHORT_DELAY, LONG_DELAY = 60_000_000, 400_000_000  # GPU cycles: about 30 ms and 0.2 s


def all_recipes():
    found = {}
    for module in pkgutil.walk_packages(syncscope.fixes.__path__, "syncscope.fixes."):
        if module.name.endswith(".cuda_graph"):  # The helper that a patch adds. It imports torch.
            continue
        for name, value in vars(importlib.import_module(module.name)).items():
            for key, each in value.items() if isinstance(value, dict) and name.isupper() else [("", value)]:
                if isinstance(each, Recipe):
                    found[f"{name}{key}"] = each
    return found


RECIPES = all_recipes()
EXAMPLES = {name: recipe.example for name, recipe in RECIPES.items() if recipe.example}
# tests/analysis/job/test_remedies.py runs these on two ranks.
FOR_RANKS = [name for name, example in EXAMPLES.items() if "init_device_mesh" in example.setup]


def needs_gpu(example):
    code = "\n".join([example.setup, example.once, example.before, example.after, example.finish])
    return bool(re.search(r"torch\.cuda|\.cuda\(|pin_memory", code))


class Loop:
    """One side of an example, a turn at a time."""

    def __init__(self, example, is_fixed, device):
        import torch

        self.torch, self.example, self.is_fixed, self.device = torch, example, is_fixed, device
        torch.manual_seed(0)
        self.batches = torch.randn(TURNS + 1, 256, 256)
        self.inputs = torch.randn(TURNS + 1, 256, 256).to(device)
        self.names = {"torch": torch}
        self.run(example.setup)
        self.run(example.once if is_fixed else "")

    def run(self, code):
        exec(code.replace('"cuda"', f'"{self.device}"'), self.names)

    def turn(self, step):
        # Made anew, so that behind a delayed stream it is late, and its memory is used again.
        self.names |= {"step": step, "x": self.inputs[step] * 1, "batch": self.batches[step].clone()}
        self.run(self.example.after if self.is_fixed else self.example.before)

    def result(self):
        self.run(self.example.finish if self.is_fixed else "")
        return eval(self.example.result, self.names)


@contextlib.contextmanager
def settings_restored():
    import torch

    threads = torch.get_num_threads()
    # On a crowded machine, a CPU operator with many threads can take longer than the delay.
    torch.set_num_threads(1)
    torch.distributions.Distribution.set_default_validate_args(True)  # Compiling anything turns the checks off.
    try:
        yield
    finally:
        torch.set_num_threads(threads)
        torch.set_float32_matmul_precision("highest")
        torch.backends.cudnn.benchmark = False
        torch.autograd.set_detect_anomaly(False)
        torch.use_deterministic_algorithms(False)
        torch.utils.deterministic.fill_uninitialized_memory = True
        torch.backends.cuda.enable_cudnn_sdp(True)


def result_of(example, is_fixed, device, delayed=None):
    """`delayed` is "current" or "side": that stream is kept busy before each turn."""
    import torch

    with settings_restored():
        loop = Loop(example, is_fixed, device)
        for step in range(TURNS):
            if delayed:
                with torch.cuda.stream(loop.names.get(delayed) or torch.cuda.current_stream()):
                    torch.cuda._sleep(SHORT_DELAY)
            loop.turn(step)
        return loop.result()


def assert_same(recipe, before, after):
    import torch

    if isinstance(before, list) and before and isinstance(before[0], str):
        assert before == after
        return
    # Only advice that says so may change more than the order of a sum does.
    rounds = re.search(r"(?i)round|last bits|changes the numbers", recipe.gives_up or "")
    torch.testing.assert_close(after, before, **dict.fromkeys(("rtol", "atol"), 2e-2 if rounds else 1e-4))


def blocks(example, is_fixed):
    """Whether a turn waits for a long kernel that was queued before it."""
    import torch

    with settings_restored():
        loop = Loop(example, is_fixed, "cuda")
        for step in range(3):
            loop.turn(step)
        torch.cuda.synchronize()
        torch.cuda._sleep(LONG_DELAY)
        done = torch.cuda.current_stream().record_event()
        loop.turn(3)
        waited = done.query()
        torch.cuda.synchronize()
        return waited


def try_on_gpu(name):
    recipe = RECIPES[name]
    expected = result_of(recipe.example, False, "cuda")
    for delayed in (None, "current", "side"):
        assert_same(recipe, expected, result_of(recipe.example, True, "cuda", delayed))
    return [blocks(recipe.example, is_fixed) for is_fixed in (False, True)]


if __name__ == "__main__":
    outcomes = {}
    with contextlib.redirect_stdout(sys.stderr):
        for name in sys.argv[1:]:
            try:
                outcomes[name] = try_on_gpu(name)
            except Exception:
                outcomes[name] = traceback.format_exc()
    print(json.dumps(outcomes))
