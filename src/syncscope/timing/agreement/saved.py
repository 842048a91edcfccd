"""Reads the files that a run saved into their keys, shapes and values."""

import csv
import json
import re
import struct
import zipfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

import numpy as np

from syncscope.timing.agreement.lines import is_computed
from syncscope.timing.agreement.pickles import Array, Unknown, array_of, load_archive, load_pickle, stored_array

_MOST_FILES, _MOST_LINES, _MOST_KEYS, _DEEPEST, _LARGEST_WHOLE = 100, 5000, 20_000, 24, 200_000_000
_SCRATCH = re.compile(
    r"/(\.cache|\.triton|\.nv|torchinductor\w*|torchelastic\w*|pymp-\w*|wandb)/|^/dev/|\.(lock|tmp|pid)$"
)
# An edit changes settings by design, and what it does to the random generators is judged elsewhere.
_NOT_RESULTS = re.compile(r"config|cfg|args|hparams|hyper_?param|options|rng|random_state|profil|\.trace\.", re.I)
_TEXT = {".txt", ".log", ".out", ".jsonl", ".csv", ".tsv"}
_SAFETENSORS = {
    "F64": "float64",
    "F32": "float32",
    "F16": "float16",
    "BF16": "bfloat16",
    "I64": "int64",
    "I32": "int32",
}


@dataclass(frozen=True)
class SavedFile:
    path: str  # For people
    is_empty: bool = False
    arrays: dict[str, Array] | None = None  # None for text, and for a format that is not known
    lines: list[str] = field(default_factory=list)


def read_saved(written: Mapping[Path, Path], project: Path, masked: Callable[[str], str]) -> dict[str, SavedFile]:
    """`written` has where to read each file. The keys leave out the dates, counts and scores in a file's name."""
    kept = [path for path in written if not _SCRATCH.search(str(path))]
    files: dict[str, SavedFile] = {}
    for path in sorted(kept, key=lambda path: written[path].stat().st_mtime_ns)[-_MOST_FILES:]:
        name = str(path.relative_to(project) if path.is_relative_to(project) else path)
        key = re.sub(r"\d+(\.\d+)?", "#", name)
        count = sum(each.rpartition("|")[0] == key for each in files)
        file = _read(written[path], masked(name))
        files[f"{key}|{count}"] = replace(file, lines=list(map(masked, file.lines)))
    return files


def _read(path: Path, name: str) -> SavedFile:
    size = path.stat().st_size
    if path.suffix in _TEXT:  # It may be empty only because its buffer is not yet flushed.
        return SavedFile(name, lines=[] if _NOT_RESULTS.search(path.name) else _lines(path))
    try:
        contents = None if _NOT_RESULTS.search(path.name) else _load(path, size)
        arrays = None if contents is None else dict(islice(_arrays(contents, "", 0), _MOST_KEYS))
    except Exception:  # Half written, or of another format. Unpickling can raise anything.
        arrays = None
    return SavedFile(name, not size, arrays)


def _lines(path: Path) -> list[str]:
    with path.open(encoding="utf-8", errors="replace", newline="\n") as file:
        lines = [line.rstrip("\r\n") for line in islice(file, _MOST_LINES) if line.endswith("\n")]
    if path.suffix not in (".csv", ".tsv") or not lines or "\r" in "".join(lines):
        return lines
    names, *rows = csv.reader(lines, delimiter="," if path.suffix == ".csv" else "\t")
    if not re.search("[a-df-z]", "".join(names), re.I):
        return lines
    return [
        " | ".join(f"{name} {cell}" for name, cell in sorted(zip(names, row, strict=False)) if cell) for row in rows
    ]


def _load(path: Path, size: int) -> object:
    if path.suffix == ".npy":
        return np.load(path, mmap_mode="r")
    if path.suffix == ".safetensors":
        return _safetensors(path)
    if path.suffix != ".npz" and zipfile.is_zipfile(path):
        return load_archive(path)
    if size > _LARGEST_WHOLE:
        return None
    if path.suffix == ".npz":
        with np.load(path) as arrays:
            return dict(arrays)
    if path.suffix == ".json":
        return json.loads(path.read_bytes())
    return load_pickle(path) if path.suffix in (".pkl", ".pickle", ".pt", ".pth") else None


def _safetensors(path: Path) -> dict[str, Array]:
    with path.open("rb") as file:
        (length,) = struct.unpack("<Q", file.read(8))
        header = json.loads(file.read(min(length, _LARGEST_WHOLE)))
    header.pop("__metadata__", None)
    return {
        key: stored_array(
            path, 8 + length + each["data_offsets"][0], _SAFETENSORS.get(each["dtype"], ""), each["shape"]
        )
        for key, each in header.items()
    }


def _arrays(value: object, key: str, depth: int, with_numbers: bool = True) -> Iterator[tuple[str, Array]]:
    if isinstance(value, Array):
        yield key, value if value.form[-2:] != "[]" else Array("a number", value.values)
    elif isinstance(value, np.ndarray):
        yield from _arrays(array_of(value), key, depth)
    elif isinstance(value, int | float | np.number) and not isinstance(value, bool):
        if with_numbers and is_computed(key) and not (isinstance(value, int) and value.bit_length() > 64):
            yield key, Array("a number", np.array([value], np.float64))
    elif depth < _DEEPEST and isinstance(value, Mapping | list | tuple):
        for name, part in _parts(value).items():
            if not (isinstance(name, str) and _NOT_RESULTS.search(name) and "." not in name):
                inner = f"{key}.{name}" if key else str(name)
                yield from _arrays(part, inner, depth + 1, with_numbers and not isinstance(value, Unknown))


def _parts(value: Mapping[object, object] | list[object] | tuple[object, ...]) -> Mapping[object, object]:
    """Without what depends on the order of an optimizer's parameter groups. Their settings are compared each step."""
    if not isinstance(value, Mapping):
        return dict(enumerate(value))
    if "last_epoch" in value:
        return {"last_epoch": value["last_epoch"]}
    if "param_groups" in value and isinstance(states := value.get("state"), Mapping):
        sums: dict[object, Array] = {}
        for state in states.values():
            for name, array in _arrays(state, "", 0):
                known = sums.get(label := f"{name} ({array.form})")
                sums[label] = Array(array.form, array.values + (known.values if known else 0))
        return {"state": sums}
    return value
