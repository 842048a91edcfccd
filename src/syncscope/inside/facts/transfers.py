"""Reads of tensors, copies between devices, and other syncs, with the values that they are about."""

import ast
import inspect
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from types import FrameType, MethodType, ModuleType
from typing import Any

import torch

from syncscope.inside.devices import gpu_in_use
from syncscope.inside.facts.events import Events
from syncscope.inside.facts.expressions import UNKNOWN, Expression
from syncscope.inside.facts.hooks import Hooks, quietly
from syncscope.inside.facts.loaders import Loader, Loaders
from syncscope.inside.facts.models import Model, Models
from syncscope.inside.facts.user_frames import Stack, UserFrames, Where
from syncscope.inside.facts.values import described
from syncscope.inside.patching import cuda
from syncscope.inside.recorder.syncs.hooks import SYNC_HOOKS

_MOST, _MOST_VALUES, _LOOKS_AT_NAMES = 200, 8, 4
_CONVERSIONS = ("float", "int", "bool", "index")
_READS = {"item": "item", "tolist": "tolist", "numpy": "numpy", "__format__": "format", "__repr__": "repr"}
_NUMBER_READS = ("item", "float", "int", "tolist")


@dataclass(eq=False)
class Transfer:
    stack: Stack
    fields: dict[str, Any]
    model: Model | None
    loader: Loader | None = None
    count: int = 0
    values: dict[tuple[Any, ...], dict[str, Any]] = field(default_factory=dict)


class _Thread(threading.local):
    is_in_transfer = False
    converting: Stack | None = None  # Its sync comes after it was noted.


class Transfers:
    wants_warnings = True

    def __init__(self, user_frames: UserFrames, events: Events, models: Models, loaders: Loaders) -> None:
        self._user_frames, self._events, self._models, self._loaders = user_frames, events, models, loaders
        self._transfers: dict[tuple[Stack, str, str], Transfer] = {}
        self._thread = _Thread()

    @property
    def listed(self) -> list[Transfer]:
        return list(self._transfers.values())

    def watch(self, hooks: Hooks) -> None:
        for operation in _CONVERSIONS:
            hooks.before_conversion(f"__{operation}__", partial(self._conversion, operation))
        for name, operation in _READS.items():
            hooks.around_tensors(name, partial(self._read, operation))
        for name in ("to", "cuda", "cpu"):
            hooks.around_tensors(name, partial(self._copy, name))

    def hear_syncs(self, hooks: Hooks) -> None:
        hooks.undo.close()  # Those of an earlier loop
        if cuda.is_initialized() and SYNC_HOOKS.is_quiet:
            hooks.undo.enter_context(SYNC_HOOKS.heard_by(self))

    def synced(self, kind: str, frame: FrameType, start: int, end: int) -> None:
        quietly(self._sync)

    @property
    def _is_of_interest(self) -> bool:
        return not (self._thread.is_in_transfer or self._models.is_in_method or self._events.is_crowded)

    def _conversion(self, operation: str, tensor: torch.Tensor) -> None:
        if self._is_of_interest and (where := self._where(tensor.is_cpu)):
            self._thread.converting = where.stack
            self._note(operation, where, tensor)

    def _read(self, operation: str, tensor: torch.Tensor, *_: object, **__: object) -> Callable[[Any], None] | None:
        if not self._is_of_interest:
            return None
        if where := self._where(tensor.is_cpu):
            self._note(operation, where, tensor)
        return self._begin()

    def _copy(self, operation: str, tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Callable[[Any], None] | None:
        target = operation if operation != "to" else _target((*args, kwargs.get("device"), kwargs.get("other")))
        if target is None or not self._is_of_interest:
            return None
        where = self._user_frames.here(past_torch=False)
        loader = self._loaders.whose(tensor)
        if loader or target != tensor.device.type or not (where.through or self._loaders.is_fetching):
            non_blocking = bool(kwargs.get("non_blocking")) or any(each is True for each in args)
            if transfer := self._note(operation, where, tensor, target=target, non_blocking=non_blocking):
                transfer.loader = transfer.loader or loader
        return self._begin()

    def _sync(self) -> None:
        if not self._is_of_interest:
            return
        where, converting, self._thread.converting = (
            self._user_frames.here(past_torch=False),
            self._thread.converting,
            None,
        )
        if where.stack == converting:
            return
        expression = Expression(where.frame) if where.frame and not where.through else None
        call = expression.node if expression else None
        for operation in ("tensor", "as_tensor"):
            if expression and isinstance(call, ast.Call) and expression.value(call.func) is getattr(torch, operation):
                self._note(operation, where, expression.value(call.args[0]) if call.args else UNKNOWN, target="cuda")
                return
        self._note("sync", where, UNKNOWN)

    def _where(self, is_on_cpu: bool) -> Where | None:
        """None for what a library or a data set reads on the CPU."""
        if is_on_cpu and self._loaders.is_fetching:
            return None
        where = self._user_frames.here(past_torch=False)
        return None if is_on_cpu and where.through else where

    def _begin(self) -> Callable[[Any], None]:
        self._thread.is_in_transfer = True
        return lambda _: setattr(self._thread, "is_in_transfer", False)

    def _note(self, operation: str, where: Where, value: object, **fields: Any) -> Transfer | None:
        key = where.stack, operation, where.through
        if key not in self._transfers:
            if len(self._transfers) >= _MOST:
                return None
            fields |= {"operation": operation, "through": where.through, "default_stream": True, "names": {}}
            self._transfers[key] = Transfer(where.stack, fields, self._models.calling)
        transfer = self._transfers[key]
        transfer.count += 1
        self._events.add("transfer", where, transfer)
        if value is not UNKNOWN and len(transfer.values) < _MOST_VALUES:
            found = described(value)
            transfer.values.setdefault(tuple(map(found.get, ("type", "dtype", "device", "pinned"))), found)
        if (gpu := gpu_in_use()) is not None and cuda.current_stream(gpu) != cuda.default_stream(gpu):
            transfer.fields["default_stream"] = False
        if where.frame and transfer.count <= _LOOKS_AT_NAMES:
            expression = Expression(where.frame)
            names = {name: each for name, each in expression.names() if _is_data(each)}
            transfer.fields["names"] = {name: described(each) for name, each in names.items()} | transfer.fields[
                "names"
            ]
            if operation in _NUMBER_READS and not where.through and (receiver := expression.receiver()):
                transfer.fields["goes_to"] = self._callee(*receiver)
        return transfer

    def _callee(self, callee: Any, argument: int | str) -> dict[str, Any]:
        function = callee.__func__ if isinstance(callee, MethodType) else callee
        home = getattr(function, "__objclass__", function)
        named = function if hasattr(function, "__qualname__") else type(function)
        found: dict[str, Any] = {"name": f"{getattr(home, '__module__', None) or 'builtins'}.{named.__qualname__}"}
        if inspect.isfunction(function):
            code = function.__code__
            parameters = code.co_varnames[isinstance(callee, MethodType) : code.co_argcount]
            found["parameter"] = argument if isinstance(argument, str) else dict(enumerate(parameters)).get(argument)
            found["place"] = (
                self._user_frames.first_line(code) if self._user_frames.is_users(code.co_filename) else None
            )
        return found

    def stored(self, index_of: Callable[[object], int | None]) -> list[dict[str, Any]]:
        return [
            {
                **each.fields,
                "stack": self._user_frames.stored(each.stack),
                "values": list(each.values.values()),
                "loader": index_of(each.loader),
                "model": index_of(each.model),
                "per_step": self._events.per_step("transfer", each),
            }
            for each in self.listed
        ]


def _target(arguments: tuple[Any, ...]) -> str | None:
    """The kind of device that `to` was given."""
    for each in arguments:
        if isinstance(each, torch.Tensor | torch.device):
            return each.device.type if isinstance(each, torch.Tensor) else each.type
        if type(each) in (str, int):
            return each.partition(":")[0] if isinstance(each, str) else "cuda"
    return None


def _is_data(value: object) -> bool:
    return not (isinstance(value, ModuleType | type) or inspect.isroutine(value))
