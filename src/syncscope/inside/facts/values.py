"""Describes the program's values. No content is kept but settings: numbers, switches and plain words."""

import enum
import numbers
import re
import sys
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

import torch

from syncscope.support.masking import is_secret_name, mask

_PLAIN_WORD = re.compile(r"[A-Za-z][A-Za-z_.:-]{0,23}(\d{1,2}[A-Za-z_-]{0,12})?|\d{1,2}(-[a-z]+)?|")
_SHORT = 16
_DEEPEST = 3


def type_name(kind: type) -> str:
    return kind.__qualname__ if kind.__module__ == "builtins" else f"{kind.__module__}.{kind.__qualname__}"


def dtype_name(dtype: object) -> str:
    return str(dtype).removeprefix("torch.")


def plain_fields(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: _plain(name, value) for name, value in values.items() if isinstance(name, str)}


def _plain(name: str, value: Any, *, is_item: bool = False) -> Any:
    if isinstance(value, enum.Enum | torch.dtype | torch.device):
        value = value.value if isinstance(value, enum.Enum) else dtype_name(value)
    if value is None or isinstance(value, bool):
        return value
    if not is_secret_name(name):
        if isinstance(value, numbers.Real) and abs(float(value)) < 2**63:  # JSON has no infinity and no NaN.
            return int(value) if isinstance(value, numbers.Integral) else float(value)
        if type(value) is str and _PLAIN_WORD.fullmatch(value) and mask(value) == value:
            return value
        if type(value) in (list, tuple) and len(value) <= _SHORT and not is_item:
            return [_plain(name, each, is_item=True) for each in value]
    return f"<{type_name(type(value))}>"


def described(value: Any, depth: int = 0) -> dict[str, Any]:
    found: dict[str, Any] = {"type": type_name(type(value))}
    if isinstance(value, torch.Tensor):
        found |= {"dtype": dtype_name(value.dtype), "device": value.device.type, "requires_grad": value.requires_grad}
        # Asking would start CUDA.
        found["pinned"] = value.is_cpu and torch.cuda.is_initialized() and value.is_pinned()  # type: ignore[no-untyped-call]
        return found if value.is_nested else found | {"shape": [int(size) for size in value.shape]}
    if (numpy := sys.modules.get("numpy")) and isinstance(value, numpy.ndarray | numpy.generic):
        return found | {"dtype": str(value.dtype), "shape": list(value.shape), "device": "cpu"}
    if type(value) in (list, tuple):
        found |= {"dtype": "|".join(sorted({type_name(type(each)) for each in value[:1000]})), "shape": [len(value)]}
    if depth < _DEEPEST and (items := _items(value)) and next(tensors_in(value), None) is not None:
        found["items"] = {str(key): described(each, depth + 1) for key, each in islice(items.items(), _SHORT)}
    return found


def tensors_in(value: Any, depth: int = 0) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif depth < _DEEPEST:
        for each in _items(value).values():
            yield from tensors_in(each, depth + 1)


def _items(value: Any) -> dict[Any, Any]:
    if isinstance(value, list | tuple):
        return dict(enumerate(islice(value, 4 * _SHORT)))
    # A UserDict, such as a tokenizer's batch, has its items in `data`.
    mapping = value if isinstance(value, dict) else vars(value).get("data") if isinstance(value, Mapping) else None
    return dict(islice(dict.items(mapping), 4 * _SHORT)) if isinstance(mapping, dict) else {}
