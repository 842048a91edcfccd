"""Optimizers and their schedulers, and the rest of an update: the backward pass, clipping and gradient scaling."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch.optim import Optimizer as TorchOptimizer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau
from torch.optim.optimizer import register_optimizer_step_post_hook

from syncscope.inside.facts.events import Events
from syncscope.inside.facts.hooks import Hooks, Look, quietly
from syncscope.inside.facts.origins import Origin, Register, origin_of, passed_to
from syncscope.inside.facts.user_frames import UserFrames
from syncscope.inside.facts.values import dtype_name, plain_fields, type_name
from syncscope.inside.patching import GradScaler, is_compiling, uncompiled

_MOST = 32
_SCALER_EVENTS = {"scale": "scale", "unscale_": "unscale", "step": "scaler_step", "update": "scaler_update"}


@dataclass(eq=False)
class Optimizer:
    origin: Origin
    fields: dict[str, Any] = field(default_factory=dict)
    parameter_ids: frozenset[int] = frozenset()
    groups: list[dict[str, Any]] | None = None  # As of its latest step
    changing: set[str] = field(default_factory=set)


@dataclass(eq=False)
class Scheduler:
    origin: Origin
    optimizer: Optimizer | None = None


class Optimizers:
    def __init__(self, user_frames: UserFrames, events: Events, on_new: Callable[[], None]) -> None:
        self.listed: list[Optimizer] = []
        self.schedulers: list[Scheduler] = []
        self._user_frames, self._events, self._on_new = user_frames, events, on_new
        self._optimizers, self._schedulers = Register[Optimizer](), Register[Scheduler]()
        self._running: set[str] = set()  # Kinds of event, so that only the outermost call counts

    def follow(self, hooks: Hooks) -> None:
        for kind in vars(torch.optim).values():
            if isinstance(kind, type) and issubclass(kind, TorchOptimizer) and "__init__" in vars(kind):
                hooks.around(kind, "__init__", partial(self._made, kind.__init__))
        for kind in vars(torch.optim.lr_scheduler).values():
            if (
                isinstance(kind, type)
                and issubclass(kind, LRScheduler | ReduceLROnPlateau)
                and "__init__" in vars(kind)
            ):
                hooks.around(kind, "__init__", partial(self._scheduler_made, kind.__init__))
        for name, use in {"state_dict": "saved", "load_state_dict": "resumed", "__getstate__": "copies"}.items():
            hooks.around(TorchOptimizer, name, partial(self._used, use))
        for name, use in {"state_dict": "saved", "load_state_dict": "resumed"}.items():
            hooks.around(LRScheduler, name, partial(self._used, use))

    def watch(self, hooks: Hooks) -> None:
        @uncompiled(callees=True)
        def stepped(optimizer: TorchOptimizer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
            if not is_compiling() and hooks.is_open:
                quietly(self._stepped, optimizer, any(map(callable, (*args[1:], *kwargs.values()))))

        hooks.undo.callback(register_optimizer_step_post_hook(stepped).remove)
        hooks.around(torch.autograd, "backward", self._event("backward"))
        for owner in (TorchOptimizer, torch.nn.Module):
            hooks.around(owner, "zero_grad", self._event("zero_grad"))
        for name in ("clip_grad_norm_", "clip_grad_value_"):
            hooks.around(torch.nn.utils, name, self._event("clip"))
        for name, kind in _SCALER_EVENTS.items():
            hooks.around(GradScaler, name, self._event(kind))
        for each in vars(torch.optim.lr_scheduler).values():
            if isinstance(each, type) and "step" in vars(each) and each.__module__ == LRScheduler.__module__:
                hooks.around(each, "step", self._event("scheduler"))

    def _made(self, init: Any, optimizer: TorchOptimizer, /, *args: Any, **kwargs: Any) -> Callable[[Any], None] | None:
        if self._optimizers.get(optimizer) or len(self.listed) >= _MOST:
            return None
        entry = Optimizer(origin_of(optimizer, self._user_frames, partial(passed_to, init, args, kwargs)))
        self.listed.append(self._optimizers.add(optimizer, entry))
        self._on_new()

        def made(_: object) -> None:
            _describe(optimizer, entry)
            entry.fields["devices_when_made"] = entry.fields["devices"]

        return made

    def _scheduler_made(self, init: Any, scheduler: Any, /, *args: Any, **kwargs: Any) -> Callable[[Any], None] | None:
        if self._schedulers.get(scheduler) or len(self.schedulers) >= _MOST:
            return None
        entry = Scheduler(origin_of(scheduler, self._user_frames, partial(passed_to, init, args, kwargs)))
        self.schedulers.append(self._schedulers.add(scheduler, entry))
        self._running.add("scheduler")  # It takes a step as it is made.

        def made(_: object) -> None:
            self._running.discard("scheduler")
            entry.optimizer = self._entry(scheduler.optimizer)

        return made

    def _entry(self, optimizer: object) -> Optimizer | None:
        """Also that of the optimizer inside a library's wrapper."""
        inner = getattr(optimizer, "__dict__", {}).get("optimizer")
        return self._optimizers.get(optimizer) or self._optimizers.get(inner)

    def _used(self, use: str, owner: object, *_: object, **__: object) -> None:
        if entry := self._entry(owner) if isinstance(owner, TorchOptimizer) else self._schedulers.get(owner):
            entry.origin.note(use, self._user_frames.here().stack)

    def _event(self, kind: str) -> Look:
        def note(*args: Any, **kwargs: Any) -> Callable[[Any], None] | None:
            if kind in self._running or (kind == "unscale" and "scaler_step" in self._running):
                return None
            first = args[0] if args else None
            subject: Optimizer | Scheduler | None = None
            if kind == "scheduler":
                subject = self._schedulers.get(first)
            elif kind in ("zero_grad", "unscale", "scaler_step"):
                subject = self._entry(first if kind == "zero_grad" else kwargs.get("optimizer") or args[1])
            if kind == "scaler_step" and isinstance(subject, Optimizer):
                subject.fields["scaled"] = args[0].is_enabled()
            self._events.add(kind, self._user_frames.here(), subject, first)
            self._running.add(kind)
            return lambda _: self._running.discard(kind)

        return note

    def _stepped(self, optimizer: TorchOptimizer, has_closure: bool) -> None:
        if (entry := self._optimizers.get(optimizer)) is None:
            return
        self._events.add("optimizer", self._user_frames.here(), entry, optimizer)
        gradients = (each.grad for group in optimizer.param_groups for each in group["params"])
        entry.fields["sparse_gradients"] = any(each is not None and each.is_sparse for each in gradients)
        entry.fields["closure"] = has_closure
        self._note_groups(optimizer, entry)

    def _note_groups(self, optimizer: TorchOptimizer, entry: Optimizer) -> None:
        groups = [plain_fields({**group, "params": len(group["params"])}) for group in optimizer.param_groups]
        for old, new in zip(entry.groups or (), groups, strict=False):
            entry.changing |= {key for key in old if old[key] != new.get(key)}
        entry.groups = groups

    def end_step(self) -> None:
        for optimizer, entry in self._optimizers.alive():
            self._note_groups(optimizer, entry)

    def describe(self) -> None:
        for optimizer, entry in self._optimizers.alive():
            _describe(optimizer, entry)

    def trainers_of(self, parameter_ids: frozenset[int]) -> list[int]:
        return [at for at, each in enumerate(self.listed) if not each.parameter_ids.isdisjoint(parameter_ids)]

    def stored(self) -> list[dict[str, Any]]:
        return [
            {
                **each.fields,
                "origin": each.origin.stored(self._user_frames),
                "changing": sorted(each.changing),
                "backwards_per_step": self._events.per_step("backward"),
            }
            for each in self.listed
        ]

    def stored_schedulers(self) -> list[dict[str, Any]]:
        return [
            {
                "origin": each.origin.stored(self._user_frames),
                "optimizer": self.listed.index(each.optimizer) if each.optimizer else None,
            }
            for each in self.schedulers
        ]


def _describe(optimizer: TorchOptimizer, entry: Optimizer) -> None:
    parameters = [each for group in optimizer.param_groups for each in group["params"]]
    entry.parameter_ids = frozenset(map(id, parameters))
    entry.fields |= {
        "defaults": plain_fields(optimizer.defaults),
        "devices": sorted({each.device.type for each in parameters}),
        "dtypes": sorted({dtype_name(each.dtype) for each in parameters}),
        "parameter_types": sorted({type_name(type(each)) for each in parameters}),
        "tensors": len(parameters),
    }
