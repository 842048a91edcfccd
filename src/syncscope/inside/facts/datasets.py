"""What a data set holds and reads, which its workers would each have a copy of."""

import dis
import functools
import random
import sys
import zlib
from collections.abc import Iterator
from itertools import islice
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import torch
from torch.utils.data import Subset, TensorDataset

from syncscope.inside.facts.expressions import attributes_of
from syncscope.inside.facts.user_frames import UserFrames

_SAMPLED, _MOST_PARTS, _DEEPEST, _MOST_BYTES = 64, 2000, 5, 1 << 16
_ATOMS = (bool, int, float, str, bytes, type(None))
_FETCHING = ("__getitem__", "__getitems__", "__iter__", "__next__", "__len__", "__call__")
_HIDDEN = ("__", "_abc_")
_CODE = (type, ModuleType, FunctionType, MethodType, type(len))


def is_in_memory(dataset: object) -> bool:
    while type(dataset) is Subset:
        dataset = dataset.dataset
    return type(dataset) in (TensorDataset, torch.Tensor, list, tuple)


class Contents:
    """A sample of all that can be reached from the data set and the collate function. It holds none of that."""

    def __init__(self, user_frames: UserFrames, *roots: object) -> None:
        self.reads: set[str] = set()
        self.has_generator = False
        self._user_frames = user_frames
        self._seen: set[int] = set()
        self.fingerprint = [self._print(each, 0) for each in roots]

    def _print(self, value: Any, depth: int) -> object:
        if type(value) in _ATOMS:
            return (len(value), hash(value)) if isinstance(value, str | bytes) else repr(value)
        if id(value) in self._seen or depth > _DEEPEST or len(self._seen) > _MOST_PARTS:
            return None
        self._seen.add(id(value))
        if isinstance(value, torch.Tensor):
            return id(value), 0 if value.is_inference() else value._version
        if (numpy := sys.modules.get("numpy")) and isinstance(value, numpy.ndarray):
            is_cheap = type(value) is numpy.ndarray and value.size and not value.dtype.hasobject
            sample = value.flat[:: max(1, value.nbytes // _MOST_BYTES)].tobytes() if is_cheap else b""
            return id(value), value.shape, zlib.crc32(sample)
        if isinstance(value, _generator_types()):
            self.has_generator = True
            return id(value)
        size = next((kind.__len__(value) for kind in (list, tuple, dict, set) if isinstance(value, kind)), None)  # type: ignore[arg-type]
        return type(value), size, [self._print(each, depth + 1) for each in self._parts(value)]

    def _parts(self, value: Any) -> Iterator[object]:
        if type(value) in (list, tuple):
            yield from value[:: max(1, len(value) // _SAMPLED)]
        elif isinstance(value, dict):
            yield from islice(dict.values(value), _SAMPLED)
        elif isinstance(value, MethodType):
            yield value.__self__
        elif isinstance(value, FunctionType):
            yield from self._named_by(value)
        elif not isinstance(value, _CODE):
            yield from islice(attributes_of(value).values(), _SAMPLED)
            for kind in type(value).__mro__[:-1]:
                # Under a launcher that runs the script itself, `__main__` may have no file.
                if kind.__module__ == "__main__" or self._is_users_module(sys.modules.get(kind.__module__)):
                    members = tuple(vars(kind).items())
                    yield from (each for name, each in members if name in _FETCHING or not name.startswith(_HIDDEN))

    def _named_by(self, function: FunctionType) -> Iterator[object]:
        code = function.__code__
        if not self._user_frames.is_users(code.co_filename):
            return
        cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
        named = {name: function.__globals__[name] for name in _loaded(code, "GLOBAL") if name in function.__globals__}
        for name, value in (named | {name: cell.cell_contents for name, cell in cells}).items():
            members = {name: value}
            if self._is_users_module(value):
                own = vars(value)
                members = {f"{name}.{each}": own[each] for each in _loaded(code, "ATTR", "METHOD") if each in own}
            self.reads |= {key for key, each in members.items() if not isinstance(each, _CODE)}
            yield from members.values()

    def _is_users_module(self, value: object) -> bool:
        return isinstance(value, ModuleType) and self._user_frames.is_users(vars(value).get("__file__") or "<none>")


@functools.lru_cache(maxsize=1024)
def _loaded(code: CodeType, *kinds: str) -> list[str]:
    """The names that the code, or any inside it, loads in these ways."""
    operations = {f"LOAD_{kind}" for kind in kinds}
    own = [each.argval for each in dis.get_instructions(code) if each.opname in operations]
    inner = [name for each in code.co_consts if isinstance(each, CodeType) for name in _loaded(each, *kinds)]
    return [name for name in (*own, *inner) if not name.startswith("__")]


def _generator_types() -> tuple[type, ...]:
    numpy = sys.modules.get("numpy.random")
    return (random.Random, torch.Generator, *((numpy.Generator, numpy.RandomState) if numpy else ()))
