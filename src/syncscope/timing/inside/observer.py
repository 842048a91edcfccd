"""Keeps samples of what a script computes: its batches, and its losses and parameters or else its outputs.

Samples stay on their device until the trial ends. A sync here would hide the very race that an edit may have made.
"""

import contextlib
import functools
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import torch
from torch.utils.data import dataloader

from syncscope.inside.patching import AnyFunction, cuda, is_compiling, patched, uncompiled
from syncscope.timing.inside.first_pass import FirstPass
from syncscope.timing.inside.tensors import is_coarse, is_plain, sample, tensors_in

_MOST_LOSSES = 2000
_PARAMETERS_AFTER = 4  # Updates: within the warm-up, and before training has amplified the rounding
_PARAMETER_TENSORS, _PARAMETER_VALUES = 256, 128
_EARLY_STEPS = 5  # Outputs are sampled in these, and then at powers of two
_BATCHES = 8
_MODELS, _OUTPUT_TENSORS, _OUTPUT_VALUES = 4, 4, 1024

_Around = Callable[[AnyFunction, tuple[Any, ...], dict[str, Any]], Any]


@dataclass
class _Training:
    """Of one optimizer."""

    initial: list[torch.Tensor]
    latest: list[torch.Tensor] = field(default_factory=list)
    updates: int = 0


class Observer:
    def __init__(self, *, outputs_in_training: bool) -> None:
        self._step = 0
        self._running: set[str] = set()
        self._is_coarse = False
        self._losses: list[tuple[int, torch.Tensor]] = []  # Each with the number of its update
        self._updates = 0
        self._scaled: tuple[int, Any] = (0, None)
        self._trainings: dict[int, _Training] = {}
        self._batches: list[list[torch.Tensor]] = []
        self._outputs: dict[int, dict[int, dict[str, Any]]] = {}  # By step and model
        self._first_pass = FirstPass(_is_observable)

        self._hooks, self._forward_hook = contextlib.ExitStack(), contextlib.ExitStack()
        scaler = getattr(torch.amp, "GradScaler", None) or cuda.amp.GradScaler
        for hooks, owner, name, around in (
            (self._forward_hook, torch.nn.Module, "__call__", self._forward),
            (self._hooks, torch.autograd, "backward", self._backward),
            (self._hooks, dataloader._BaseDataLoaderIter, "__next__", self._next),
            (self._hooks, torch.autocast, "__enter__", self._autocast),
            (self._hooks, scaler, "scale", self._scale),
            (self._hooks, scaler, "step", self._update),  # It skips the optimizer's step, unless that is fused.
        ):
            hooks.enter_context(patched(owner, name, self._wrapped(name, getattr(owner, name), around)))
        wrap = torch.optim.Optimizer.profile_hook_step

        def wrap_and_observe(step: AnyFunction) -> AnyFunction:
            if not outputs_in_training:
                self._forward_hook.close()
            hooked = wrap(step)  # The step finder takes its hook off Module here, which must be the topmost.
            if not outputs_in_training:
                self._first_pass.begin()
            return self._wrapped("step", hooked, self._update)

        self._hooks.enter_context(patched(torch.optim.Optimizer, "profile_hook_step", staticmethod(wrap_and_observe)))

    @property
    def has_seen_work(self) -> bool:
        return bool(self._losses or self._trainings or self._outputs)

    def step(self) -> None:
        self._step += 1

    def read(self) -> dict[str, Any]:
        trainings = [each for each in self._trainings.values() if each.latest]
        return {
            "is_coarse": self._is_coarse,
            "losses": self._loss_of_each_update(),
            "batches": [[str(part.dtype), part.tolist()] for batch in self._batches for part in batch],
            "first_pass": self._first_pass.read(),
            "initial": [value for each in trainings for part in each.initial for value in part.tolist()],
            "latest": [value for each in trainings for part in each.latest for value in part.tolist()],
            "updates": max((min(each.updates, _PARAMETERS_AFTER) for each in trainings), default=0),
            "calls": [
                {
                    "step": step + 1,
                    "tokens": [value for part in call["tokens"] for value in part.tolist()],
                    "shapes": call["shapes"],
                    "outputs": [part.tolist() for part in call["outputs"]],
                }
                for step, calls in self._outputs.items()
                for call in calls.values()
            ],
        }

    def _loss_of_each_update(self) -> list[float]:
        if not self._updates:
            return [loss.item() for _, loss in self._losses]
        # Only updates whose losses are all there.
        whole = self._losses[-1][0] if len(self._losses) == _MOST_LOSSES else self._updates
        sums = dict.fromkeys((update for update, _ in self._losses if update < whole), 0.0)
        for update, loss in self._losses:
            if update < whole:
                sums[update] += loss.item()
        return list(sums.values())

    def _wrapped(self, name: str, function: AnyFunction, around: _Around) -> AnyFunction:
        """`around` sees only the outermost call."""

        @functools.wraps(function)
        @uncompiled(callees=False)
        def observed(*args: Any, **kwargs: Any) -> Any:
            if is_compiling() or name in self._running or not _is_observable():
                return function(*args, **kwargs)
            self._running.add(name)
            try:
                return around(function, args, kwargs)
            finally:
                self._running.discard(name)

        return observed

    @uncompiled(callees=False)
    def _autocast(self, enter: AnyFunction, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self._is_coarse |= bool(getattr(args[0], "_enabled", True))
        return enter(*args, **kwargs)

    @uncompiled(callees=False)
    def _scale(self, scale: AnyFunction, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        scaled = scale(*args, **kwargs)
        self._scaled = (id(scaled), args[1] if len(args) > 1 else scaled)
        return scaled

    @uncompiled(callees=False)
    def _backward(self, backward: AnyFunction, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self._keep_loss(args[0] if args else None)
        return backward(*args, **kwargs)

    @uncompiled(callees=False)
    def _update(self, step: AnyFunction, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        optimizer = self._before_update((*args, *kwargs.values()))
        result = step(*args, **kwargs)
        self._after_update(optimizer)
        return result

    @uncompiled(callees=False)
    def _forward(self, call: AnyFunction, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        step = self._step  # The call may end it.
        output = call(*args, **kwargs)
        if step < _EARLY_STEPS or step.bit_count() == 1:
            self._keep_output(step, args[0], (args[1:], kwargs), output)
        return output

    @uncompiled(callees=False)
    def _next(self, fetch: AnyFunction, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        batch = fetch(*args, **kwargs)
        self._keep_batch(batch)
        return batch

    @uncompiled(callees=True)
    def _keep_batch(self, batch: object) -> None:
        if len(self._batches) < _BATCHES:
            self._batches.append([sample(each, _OUTPUT_VALUES) for each in islice(tensors_in(batch), _OUTPUT_TENSORS)])

    @uncompiled(callees=True)
    def _keep_loss(self, loss: Any) -> None:
        (scaled, unscaled), self._scaled = self._scaled, (0, None)
        loss = unscaled if id(loss) == scaled else loss
        if len(self._losses) < _MOST_LOSSES and is_plain(loss) and loss.numel() == 1:
            self._losses.append((self._updates, loss.detach().clone()))

    @uncompiled(callees=True)
    def _before_update(self, arguments: tuple[Any, ...]) -> Any:
        self._first_pass.end()
        optimizer = next((each for each in arguments if hasattr(each, "param_groups")), None)
        if optimizer is not None and id(optimizer) not in self._trainings and len(self._trainings) < _MODELS:
            self._trainings[id(optimizer)] = _Training(self._parameters(optimizer))
        return optimizer

    @uncompiled(callees=True)
    def _after_update(self, optimizer: Any) -> None:
        self._updates += 1
        if training := self._trainings.get(id(optimizer)):
            training.updates += 1
            if training.updates <= _PARAMETERS_AFTER:
                training.latest = self._parameters(optimizer)

    @uncompiled(callees=True)
    def _keep_output(self, step: int, module: torch.nn.Module, inputs: object, output: object) -> None:
        calls = self._outputs.get(step, {})
        if id(module) in calls or len(calls) == _MODELS or not (module._modules or module._parameters):
            return
        self._is_coarse |= any(map(is_coarse, islice(module.parameters(), _PARAMETER_TENSORS)))
        tensors = list(islice(tensors_in(output), _OUTPUT_TENSORS))
        tokens = [each for each in islice(tensors_in(inputs), 1) if not each.is_floating_point()]
        self._outputs.setdefault(step, calls)[id(module)] = {
            "tokens": [sample(each, _OUTPUT_VALUES) for each in tokens],
            "shapes": [list(each.shape) for each in tensors],
            "outputs": [sample(each, _OUTPUT_VALUES) for each in tensors],
        }

    def _parameters(self, optimizer: Any) -> list[torch.Tensor]:
        tensors = [each for group in optimizer.param_groups for each in group["params"] if is_plain(each)]
        tensors = [each for each in tensors if each.requires_grad]
        chosen = tensors[:: len(tensors) // _PARAMETER_TENSORS + 1]
        self._is_coarse |= any(map(is_coarse, chosen))
        return [sample(each, _PARAMETER_VALUES) for each in chosen]


@uncompiled(callees=True)
def _is_observable() -> bool:
    on_main_thread = threading.current_thread() is threading.main_thread()
    return on_main_thread and not (cuda.is_initialized() and cuda.is_current_stream_capturing())
