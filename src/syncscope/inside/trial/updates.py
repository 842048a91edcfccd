"""Notes each loss, and what each optimizer is about to do: to which parameters, with which settings and gradients."""

from functools import partial
from typing import Any

import torch

from syncscope.inside.patching import AnyFunction, GradScaler, outside_dispatch_modes, uncompiled
from syncscope.inside.trial.census import Census
from syncscope.inside.trial.hooks import Arguments, Hooks, Keywords
from syncscope.inside.trial.journal import Journal
from syncscope.inside.trial.sketches import plain, rounding_of
from syncscope.inside.trial.snapshots import Snapshots, by_device
from syncscope.inside.trial.varying import Varying

# These choose how an update is computed, and not what it is.
_NOT_SETTINGS = {"params", "param_names", "foreach", "fused", "capturable", "differentiable", "initial_lr"}


class Updates:
    def __init__(self, journal: Journal, hooks: Hooks, census: Census, snapshots: Snapshots, varying: Varying) -> None:
        self._journal, self._hooks, self._census = journal, hooks, census
        self._snapshots, self._varying = snapshots, varying
        self._sets: set[int] = set()
        self._scaled: tuple[int, Any] = (0, None)
        hooks.hook(torch.autograd, "backward", self._backward)
        hooks.hook(GradScaler, "scale", self._scale)
        # After an overflow a scaler leaves out the optimizer's step, unless that is fused.
        hooks.hook(GradScaler, "step", self._update, under_modes=True)
        # torch wraps the step of each optimizer class once, when the first instance is made.
        kind: Any = torch.optim.Optimizer
        wrap = kind.profile_hook_step
        # A patch's helper watches some steps through a mode. Their updates are real, and must be counted.
        observed = partial(hooks.wrapped, "step", around=self._update, under_modes=True)
        kind.profile_hook_step = staticmethod(lambda step: observed(wrap(step)))

    def forget(self) -> None:
        """The journal has lost the sets of parameters."""
        self._sets.clear()

    @uncompiled(callees=False)
    def _scale(self, scale: AnyFunction, args: Arguments, kwargs: Keywords) -> Any:
        scaled = scale(*args, **kwargs)
        self._scaled = (id(scaled), plain(args[1])) if self._journal.is_thorough and len(args) > 1 else (0, None)
        return scaled

    @uncompiled(callees=False)
    def _backward(self, backward: AnyFunction, args: Arguments, kwargs: Keywords) -> Any:
        if self._journal.is_thorough and args:
            self._note_loss(args[0])
        return backward(*args, **kwargs)

    @uncompiled(callees=True)
    def _note_loss(self, loss: Any) -> None:
        (scaled, unscaled), self._scaled = self._scaled, (0, None)
        loss = plain(unscaled if id(loss) == scaled else loss)
        if loss is not None and loss.numel() == 1 and not loss.is_complex():
            self._journal.note("loss", "", {"value": loss.reshape(()).clone(), "rounding": rounding_of(loss)})

    @uncompiled(callees=False)
    def _update(self, step: AnyFunction, args: Arguments, kwargs: Keywords) -> Any:
        closure = self._before_update(args, kwargs)
        if closure is None:
            return step(*args, **kwargs)

        # Lightning, for one, computes the gradients inside the step.
        @uncompiled(callees=False)
        def compute_and_note() -> Any:
            loss = closure()
            self._note_update(args[0], None)
            return loss

        if "closure" in kwargs:
            return step(*args, **kwargs | {"closure": compute_and_note})
        return step(args[0], compute_and_note, **kwargs)

    @uncompiled(callees=True)
    def _before_update(self, args: Arguments, kwargs: Keywords) -> Any:
        """The optimizer's closure, if the gradients are yet to come."""
        self._hooks.begin_work()
        optimizer = next((each for each in (*args, *kwargs.values()) if hasattr(each, "param_groups")), None)
        if optimizer is args[0] and callable(closure := kwargs.get("closure", args[1] if len(args) == 2 else None)):
            return closure
        if optimizer is not None:
            self._note_update(optimizer, None if optimizer is args[0] else _scale_on_gradients(args[0], optimizer))
        return None

    @uncompiled(callees=True)
    def _note_update(self, optimizer: Any, scale: torch.Tensor | None) -> None:
        with outside_dispatch_modes():
            self._varying.restore()
            if self._journal.is_thorough:
                self._census.refresh()
                self._snapshots.note_start()
            everything = []
            for group in optimizer.param_groups:
                if updated := [each for each in group["params"] if each.grad is not None]:
                    settings = {name: _kept(value) for name, value in group.items() if name not in _NOT_SETTINGS}
                    self._journal.note("update", "", {"set": self._set_of(updated), "settings": settings})
                    everything += updated
            if self._journal.is_thorough:
                self._note_gradients(everything, scale)

    def _note_gradients(self, parameters: list[torch.Tensor], scale: torch.Tensor | None) -> None:
        found = zip(self._census.keys_of(parameters), (plain(each.grad) for each in parameters), strict=True)
        for keys, gradients in by_device({key: gradient for key, gradient in found if gradient is not None}):
            unscale = 1 if scale is None else scale.to(gradients[0].device).reciprocal()
            norms = torch.stack([each.float() for each in torch._foreach_norm(gradients)])
            # Sorted, so that the order of the groups changes no bit.
            self._journal.note("squared gradient", "", (norms * unscale).sort().values.square().sum())
            if self._journal.takes_snapshot:
                self._snapshots.note_tensors("gradients", keys, gradients, unscale)

    def _set_of(self, parameters: list[torch.Tensor]) -> int:
        if (number := hash(tuple(map(id, parameters)))) not in self._sets:
            self._sets.add(number)
            self._journal.note("set", str(number), self._census.keys_of(parameters))
        return number


def _scale_on_gradients(scaler: Any, optimizer: Any) -> torch.Tensor | None:
    is_scaled = scaler.is_enabled() and scaler._per_optimizer_states[id(optimizer)]["stage"].name == "READY"
    return scaler._scale if is_scaled else None


def _kept(value: Any) -> Any:
    """A setting as a list of numbers, in which a tensor's value is a list of its own. None for anything else."""
    kept: list[Any] = []
    for part in value if isinstance(value, tuple | list) else [value]:
        if isinstance(part, torch.Tensor) and part.numel() == 1:
            kept.append(part.detach().reshape(1).clone())
        elif isinstance(part, int | float):
            kept.append(part)
        else:
            return None
    return kept
