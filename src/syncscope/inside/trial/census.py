"""Finds the program's models, and gives their parts keys that are the same in both versions.

A key comes from the order in which modules were made. Wrapping a model, or grouping its parameters in another order,
changes no key. A label is for people.
"""

import functools
import gc
import re
import sys
import weakref
from collections import Counter
from collections.abc import Iterator
from types import FrameType
from typing import Any, NamedTuple

import torch
from torch.nn import Module, UninitializedBuffer, UninitializedParameter

from syncscope.inside.patching import is_compiling
from syncscope.inside.trial.journal import Journal

_WRAPPERS = re.compile(r"\.(module|_orig_mod|_fsdp_wrapped_module|_checkpoint_wrapped_module)(?=\.|$)")


class _Slot(NamedTuple):
    """Not the tensor itself, which moving or sharding a model replaces."""

    key: str
    module: "weakref.ref[Module]"
    name: str
    is_buffer: bool

    def tensor(self) -> Any:
        module = self.module()
        return None if module is None else (module._buffers if self.is_buffer else module._parameters).get(self.name)


class Census:
    def __init__(self, journal: Journal) -> None:
        self.modules: dict[str, weakref.ref[Module]] = {}
        self._journal = journal
        self._made: list[weakref.ref[Module]] = []
        self._counted = 0
        self._slots: list[_Slot] = []
        self._loose: dict[int, tuple[str, torch.Tensor]] = {}
        self._owners: dict[int, str] = {}
        self._labels: dict[str, dict[str, Any]] = {}
        for name in ("__init__", "__setstate__"):  # A deep copy is made through the second.
            self._hear_of_new_modules(name)

    def refresh(self) -> None:
        new, self._counted = self._made[self._counted :], len(self._made)
        if not any(_has_tensors(each()) for each in new):
            return
        gc.collect()  # Or a discarded model would be counted in some runs only.
        living = {id(module): module for each in self._made if hasattr(module := each(), "_modules")}
        self._made = [weakref.ref(module) for module in living.values() if module is not None]
        self._counted = len(self._made)
        self._count([module for module in living.values() if module is not None])

    def tensors(self) -> Iterator[tuple[str, Any]]:
        for slot in self._slots:
            yield slot.key, slot.tensor()
        yield from self._loose.values()

    def keys_of(self, parameters: list[torch.Tensor]) -> list[str]:
        known = {id(tensor): key for key, tensor in reversed(list(self.tensors()))}
        for parameter in parameters:
            if id(parameter) not in known:
                key = known[id(parameter)] = f"tensor {len(self._loose) + 1} of shape {list(parameter.shape)}"
                self._loose[id(parameter)] = key, parameter
                self._label(key, f"the optimized {key}", "the optimized tensors")
        return [known[id(parameter)] for parameter in parameters]

    def key_of_model(self, model: Module) -> str | None:
        """None for a loss, a metric or a transform."""
        owners = [key for module in model.modules() if (key := self._owners.get(id(module)))]
        if not owners:
            return None
        key = f"{owners[0]} and {len(owners) - 1} more"
        inner = next(module for module in model.modules() if id(module) in self._owners)
        path = next(name for name, module in model.named_modules(prefix="model") if module is inner)
        label = self._labels[owners[0]]["label"].rsplit(".", _WRAPPERS.sub("", path).count(".") + 1)[0]
        self._label(key, label, label)
        return key

    def relabel(self) -> None:
        """The journal has lost the labels."""
        for key, label in self._labels.items():
            self._journal.note("label", key, label)

    def _hear_of_new_modules(self, name: str) -> None:
        method = getattr(Module, name)

        @functools.wraps(method)
        def made(module: Module, /, *args: Any, **kwargs: Any) -> None:
            method(module, *args, **kwargs)
            if not is_compiling():
                self._made.append(weakref.ref(module))

        setattr(Module, name, made)

    def _count(self, living: list[Module]) -> None:
        children = {id(child) for module in living for child in module._modules.values()}
        models = [each for each in living if id(each) not in children and any(map(_has_parameters, each.modules()))]
        paths: dict[int, tuple[str, str]] = {}
        for model, name in zip(models, _names_of(models), strict=True):
            for path, module in model.named_modules(prefix=name):
                paths.setdefault(id(module), (_WRAPPERS.sub("", path), name))
        parts = [module for module in living if id(module) in paths]

        # With the count in the key, the modules of a class are compared only if both versions have as many.
        totals, seen = Counter(type(module).__name__ for module in parts), Counter[str]()
        self.modules, self._slots, self._owners = {}, [], {}
        for module in parts:
            path, name = paths[id(module)]
            seen[kind := type(module).__name__] += 1
            self.modules[key := f"{kind} {seen[kind]} of {totals[kind]}"] = weakref.ref(module)
            self._label(key, path, name)
            for attribute, tensor, is_buffer in _own_tensors(module):
                shape = (
                    "lazy" if isinstance(tensor, UninitializedParameter | UninitializedBuffer) else list(tensor.shape)
                )
                seen[kind := f"{attribute} of shape {shape}"] += 1
                self._slots.append(_Slot(key := f"{kind} #{seen[kind]}", weakref.ref(module), attribute, is_buffer))
                self._label(key, f"{path}.{attribute}", name, is_buffer)
                if not is_buffer:
                    self._owners.setdefault(id(module), key)

    def _label(self, key: str, label: str, model: str, is_buffer: bool = False) -> None:
        if self._labels.get(key) != (new := {"label": label, "model": model, "is_buffer": is_buffer}):
            self._labels[key] = new
            self._journal.note("label", key, new)


def _own_tensors(module: Module) -> Iterator[tuple[str, torch.Tensor, bool]]:
    """A buffer that no checkpoint holds is a cache."""
    yield from ((name, each, False) for name, each in module._parameters.items() if each is not None)
    for name, each in module._buffers.items():
        if each is not None and name not in module._non_persistent_buffers_set:
            yield name, each, True


def _has_parameters(module: Module) -> bool:
    return any(each is not None for each in module._parameters.values())


def _has_tensors(module: Module | None) -> bool:
    return module is not None and bool(vars(module).get("_parameters") or vars(module).get("_buffers"))


def _names_of(models: list[Module]) -> list[str]:
    """The variable that holds each, where a running function has one, and otherwise its class."""
    variables: dict[int, str] = {}
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if not frame.f_globals.get("__name__", "").startswith(("syncscope", "torch.")):
            variables |= {id(value): name for name, value in reversed(list(frame.f_locals.items())) if name != "self"}
        frame = frame.f_back
    names, seen = [], Counter[str]()
    for model in models:
        seen[name := variables.get(id(model), type(model).__name__)] += 1
        names.append(name if seen[name] == 1 else f"{name}#{seen[name]}")
    return names
