"""Notes the state of the models: their tensors, their modes, and the precision that they compute in."""

import functools
from collections.abc import Iterator
from typing import Any

import torch

from syncscope.inside.patching import is_compiling, uncompiled
from syncscope.inside.trial.census import Census
from syncscope.inside.trial.journal import Journal
from syncscope.inside.trial.protocol import FLOAT32_ERROR
from syncscope.inside.trial.sketches import plain, rounding_of, sketch_each

_MODULE_SETTINGS = ("p", "momentum", "eps")
_TF32 = 2.0**-10


class Snapshots:
    def __init__(self, journal: Journal, census: Census) -> None:
        self._journal = journal
        self._census = census
        self._has_start = False
        self._modes: list[bool] = []
        self._roundings: set[tuple[float, bool, bool]] = set()
        self._hook_autocast()

    def forget(self) -> None:
        """The journal has lost what was noted."""
        self._modes, self._has_start = [], False
        self._roundings.clear()

    def note_start(self) -> None:
        if not self._has_start:
            self._has_start = True
            self.note_weights("first weights")

    def note_weights(self, kind: str = "weights") -> None:
        self._census.refresh()
        found = {key: tensor for key, each in self._census.tensors() if (tensor := plain(each)) is not None}
        for keys, tensors in by_device(found):
            self.note_tensors(kind, keys, tensors)
            self.note_rounding(max(map(rounding_of, tensors)))
            self.note_rounding(_TF32 * _uses_tf32(keys, tensors), is_of_type=False)
            self._journal.note("layout", "", all(each.is_contiguous() for each in tensors))
        settings = {
            f"{key}|{name}": value
            for key, module in self._census.modules.items()
            for name in _MODULE_SETTINGS
            if isinstance(value := getattr(module(), "__dict__", {}).get(name), int | float)
        }
        self._journal.note("module settings", "", settings)

    def note_tensors(self, kind: str, keys: list[str], tensors: list[torch.Tensor], factor: Any = 1) -> None:
        self._journal.note(kind, "", {"keys": keys, "rows": sketch_each(tensors) * factor})

    def note_modes(self) -> None:
        modes = [getattr(each(), "training", None) is True for each in self._census.modules.values()]
        if modes != self._modes:
            self._modes = modes
            self._journal.note("modes", "", dict(zip(self._census.modules, modes, strict=True)))

    @uncompiled(callees=True)
    def note_rounding(self, size: float, *, is_of_type: bool = True) -> None:
        """Training and evaluation may each have a precision of their own."""
        new = (size, torch.is_grad_enabled(), is_of_type)
        if size > FLOAT32_ERROR and self._journal.is_open and new not in self._roundings:
            self._roundings.add(new)
            self._journal.note("rounding", "", new)

    def _hook_autocast(self) -> None:
        """It is also entered for real while torch.compile traces the code inside it."""
        kind: Any = torch.autocast
        enter, is_traced = kind.__enter__, getattr(torch.compiler, "is_dynamo_compiling", is_compiling)

        @functools.wraps(enter)
        @uncompiled(callees=False)
        def note_and_enter(context: Any) -> Any:
            if not is_traced() and context._enabled:
                self.note_rounding(torch.finfo(context.fast_dtype).eps)
            return enter(context)

        kind.__enter__ = note_and_enter


def by_device(tensors: dict[str, torch.Tensor]) -> Iterator[tuple[list[str], list[torch.Tensor]]]:
    groups: dict[torch.device, list[str]] = {}
    for key, tensor in tensors.items():
        groups.setdefault(tensor.device, []).append(key)
    return ((keys, [tensors[key] for key in keys]) for keys in groups.values())


def _uses_tf32(keys: list[str], weights: list[torch.Tensor]) -> bool:
    """cuDNN uses TF32 by default, for convolutions and recurrent layers."""
    if not weights[0].is_cuda:
        return False
    trained = (each for key, each in zip(keys, weights, strict=True) if key.startswith(("weight", "original")))
    uses_cudnn = any(each.dim() > 2 for each in trained) or any(key.startswith("weight_hh") for key in keys)
    try:
        return bool(torch.backends.cuda.matmul.allow_tf32 or (uses_cudnn and torch.backends.cudnn.allow_tf32))
    except RuntimeError:  # The program has set `fp32_precision`, after which torch refuses to say.
        return True
