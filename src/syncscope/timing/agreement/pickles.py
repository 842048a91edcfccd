"""Reads what `torch.save` and `pickle` write, with no torch, and without running anything that the file names."""

import collections
import pickle
import struct
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_SAMPLES, _STRIDE = 256, 2_147_483_647  # A prime, so that the samples fall in every row and column
_STORED_AS = {
    "Float": "float32", "Double": "float64", "Half": "float16", "BFloat16": "bfloat16", "Long": "int64", "Int": "int32",
    "Short": "int16", "Char": "int8", "Byte": "uint8", "Bool": "bool",
}  # fmt: skip
_OF_NUMPY = {"_reconstruct", "ndarray", "dtype", "scalar", "_frombuffer"}


class Array(NamedTuple):
    form: str  # Its type and shape
    values: NDArray[np.float64]  # Some of them, from the same places whatever the layout


class Unknown(dict[object, object]):
    """Stands in for an instance of any class, or the result of any function."""

    name = ""

    def __new__(cls, *arguments: object, **named: object) -> "Unknown":
        made = super().__new__(cls)
        made.update(enumerate(arguments))
        return made

    def __init__(self, *arguments: object, **named: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        self.update(state if isinstance(state, dict) else {"state": state})

    def append(self, item: object) -> None:
        self[len(self)] = item


def array_of(array: NDArray[Any]) -> Array:
    places = np.arange(min(_SAMPLES, array.size)) * _STRIDE % max(array.size, 1)
    values = array.flat[places].astype(np.float64) if array.dtype.kind in "biuf" else np.zeros(0)
    return Array(f"{array.dtype} {list(array.shape)}", values)


def stored_array(
    path: Path, start: int, kind: str, shape: Sequence[int], strides: Sequence[int] | None = None
) -> Array:
    """`start` is in bytes, and `strides` in values."""
    form, size = f"{kind} {list(shape)}", int(np.prod(shape))
    if not size or kind not in _STORED_AS.values():
        return Array(form, np.zeros(0))
    places = np.arange(min(_SAMPLES, size)) * _STRIDE % size
    if strides:
        places = np.dot(strides, np.unravel_index(places, shape))
    values: NDArray[Any] = np.memmap(path, "uint16" if kind == "bfloat16" else kind, "r", start, int(places.max()) + 1)[
        places
    ]
    values = (values.astype(np.uint32) << 16).view(np.float32) if kind == "bfloat16" else values
    return Array(form, np.array(values, np.float64))


def load_archive(path: Path) -> object:
    with zipfile.ZipFile(path) as archive, path.open("rb") as file:
        starts = {}
        for member in archive.infolist():
            file.seek(member.header_offset + 26)
            starts[member.filename] = member.header_offset + 30 + sum(struct.unpack("<HH", file.read(4)))
        name = next(name for name in starts if name.endswith("/data.pkl"))
        with archive.open(name) as contents:
            return _Unpickler(contents, path, starts, name.removesuffix(".pkl")).load()


def load_pickle(path: Path) -> object:
    with path.open("rb") as file:
        return _Unpickler(file, path, {}, "").load()


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes], path: Path, starts: dict[str, int], folder: str) -> None:
        super().__init__(file)
        self._path, self._starts, self._folder = path, starts, folder

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return collections.OrderedDict
        if (module, name) == ("_codecs", "encode") or (module.partition(".")[0] == "numpy" and name in _OF_NUMPY):
            return super().find_class(module, name)
        if (module, name) == ("torch._utils", "_rebuild_tensor_v2"):
            return self._tensor
        if (module, name) == ("torch._utils", "_rebuild_parameter"):
            return lambda tensor, *_: tensor
        return type("Unknown", (Unknown,), {"name": name})

    def persistent_load(self, saved: Any) -> Any:
        return saved

    def _tensor(self, storage: Any, offset: int, shape: Sequence[int], strides: Sequence[int], *_: object) -> Array:
        kind = _STORED_AS.get(name := storage[1].name.removesuffix("Storage"), name)
        width = 2 if kind == "bfloat16" else np.dtype(kind).itemsize if name in _STORED_AS else 0
        return stored_array(
            self._path, self._starts[f"{self._folder}/{storage[2]}"] + offset * width, kind, shape, strides
        )
