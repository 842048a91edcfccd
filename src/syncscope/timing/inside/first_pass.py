"""What a trained model is given and returns before its first update.

A loss is a mean, and in 16 bits the updates are noisy, so both can miss an edit that these show plainly.
"""

import contextlib
import functools
from collections.abc import Callable
from itertools import islice
from typing import Any

import torch

from syncscope.inside.patching import compiled_frames, is_compiling, patched, uncompiled
from syncscope.timing.inside.tensors import sample, tensors_in

_TENSORS, _VALUES = 4, 1024


class FirstPass:
    """Compiled code depends on the hook being there or not, so the hook steps aside while a model runs."""

    def __init__(self, is_observable: Callable[[], bool]) -> None:
        self._is_observable = is_observable
        self._hook = contextlib.ExitStack()
        self._is_hooked = self._has_begun = False
        self._frames = 0  # Compiled before the hook was set
        self._model: int | None = None
        self._seen: dict[str, Any] = {}
        self._outputs: list[torch.Tensor] = []

    def begin(self) -> None:
        if not self._has_begun:
            self._has_begun = True
            self._set_hook()

    def end(self) -> None:
        self._lift_hook()

    def read(self) -> dict[str, Any] | None:
        return {**self._seen, "outputs": [each.tolist() for each in self._outputs]} if self._seen else None

    @uncompiled(callees=True)
    def _set_hook(self) -> None:
        call = torch.nn.Module.__call__

        @functools.wraps(call)
        @uncompiled(callees=False)
        def observed(module: torch.nn.Module, /, *args: Any, **kwargs: Any) -> Any:
            if is_compiling() or not (self._is_observable() and self._lift_hook()):
                return call(module, *args, **kwargs)
            try:
                output = call(module, *args, **kwargs)
            finally:
                self._set_hook()
            self._keep(module, (args, kwargs), output)
            return output

        self._hook.enter_context(patched(torch.nn.Module, "__call__", observed))
        self._is_hooked, self._frames = True, compiled_frames()

    @uncompiled(callees=True)
    def _lift_hook(self) -> bool:
        """Not once a function has been compiled with it. It then stays, and sees nothing."""
        was_hooked, self._is_hooked = self._is_hooked, False
        if was_hooked and compiled_frames() != self._frames:
            self._seen = {}
            return False
        if was_hooked:
            self._hook.close()
        return was_hooked

    @uncompiled(callees=True)
    def _keep(self, module: torch.nn.Module, inputs: object, output: object) -> None:
        if not torch.is_grad_enabled() or torch._C._current_graph_task_id() != -1:  # Or recomputed in a backward pass
            return
        if self._model is None and (size := sum(each.numel() for each in module.parameters() if each.requires_grad)):
            tensors = list(islice(tensors_in(output), _TENSORS))
            self._model, self._outputs = id(module), [sample(each, _VALUES) for each in tensors]
            self._seen = {"size": size, "shapes": [list(each.shape) for each in tensors], "calls": 0, "rows": 0}
        if id(module) == self._model:
            self._seen["calls"] += 1
            self._seen["rows"] += next((len(each) for each in tensors_in(inputs) if each.dim()), 0)
