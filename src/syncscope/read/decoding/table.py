"""All of a file's spans as columns, before any dialect has given them a meaning."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from msgspec import Struct
from msgspec.structs import replace
from numpy.typing import DTypeLike, NDArray

from syncscope.read import limits
from syncscope.read.damage import Damage
from syncscope.read.decoding.batch import COLUMNS, Batch, Detail, Id, Label, Track
from syncscope.read.limits import Unreadable
from syncscope.trace import Mask

_LABEL_OVERHEAD_BYTES = 300


class Table(Struct):
    """`batch.COLUMNS` describes the columns, and `Batch` the memory samples."""

    labels: list[Label]
    details: list[Detail]
    process_names: dict[Id, str]
    thread_names: dict[Track, str]
    memory: dict[Id, NDArray[np.int64]]
    has_shapes: bool

    label: NDArray[np.int32]
    detail: NDArray[np.int32]
    start: NDArray[np.int64]
    duration: NDArray[np.int64]
    correlation: NDArray[np.int64]
    sequence: NDArray[np.int64]
    serial: NDArray[np.int64]
    amount: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.label)

    def by_label(self, value_of: Callable[[Label], object], dtype: DTypeLike = bool) -> NDArray[Any]:
        """A column of values that follow from each row's label."""
        return np.array([value_of(label) for label in self.labels], dtype).take(self.label)

    def by_detail(self, value_of: Callable[[Detail], object], dtype: DTypeLike = bool) -> NDArray[Any]:
        return np.array([value_of(detail) for detail in self.details], dtype).take(self.detail)

    def part(self, rows: Mask, pids: Iterable[Id] = ()) -> "Table":
        """A table of these rows, with only their labels, and the memory samples of these processes."""
        columns: dict[str, Any] = {name: getattr(self, name)[rows] for name in COLUMNS}
        used, label = np.unique(columns["label"], return_inverse=True)
        columns["label"] = label.astype(np.int32)
        labels = [self.labels[index] for index in used.tolist()]
        memory = {pid: self.memory[pid] for pid in pids if pid in self.memory}
        return replace(self, labels=labels, memory=memory, **columns)

    def keep(self, rows: Mask) -> None:
        if not rows.all():
            for name in COLUMNS:
                setattr(self, name, getattr(self, name)[rows])


def collect(batches: Iterable[Batch], damage: Damage) -> Table:
    labels: dict[Label, int] = {}
    details: dict[Detail, int] = {Detail(): 0}
    # A bytearray grows in place, where joining the pieces at the end would need the memory twice.
    columns = {name: bytearray() for name in COLUMNS}
    process_names: set[tuple[Id, str]] = set()
    thread_names: set[tuple[Track, str]] = set()
    memory: defaultdict[Id, bytearray] = defaultdict(bytearray)
    has_shapes = False
    name_bytes = 0

    for batch in batches:
        label_index = [0] * len(batch.labels)
        for local in np.bincount(batch.columns["label"], minlength=1).nonzero()[0].tolist():
            label = batch.labels[local]
            if (index := labels.get(label)) is None:
                index = labels[label] = len(labels)
                name_bytes += len(label.name) + _LABEL_OVERHEAD_BYTES
            label_index[local] = index
        known = len(details)
        detail_index = [details.setdefault(detail, len(details)) for detail in batch.details]
        name_bytes += sum(map(_weight, itertools.islice(reversed(details), len(details) - known)))
        if name_bytes > limits.MAX_NAME_BYTES:
            raise Unreadable(f"its event names take more than the limit of {limits.MAX_NAME_BYTES / limits.GIB:g} GiB")
        renumbered = {
            name: np.array(index, np.int32).take(batch.columns[name])
            for name, index in [("label", label_index), ("detail", detail_index)]
        }
        for name, column in (batch.columns | renumbered).items():
            columns[name] += column.data

        process_names |= batch.process_names
        thread_names |= batch.thread_names
        for pid, samples in batch.memory.items():
            memory[pid] += samples.tobytes()
        has_shapes |= batch.has_shapes
        damage.repairs += batch.repairs

    arrays: dict[str, Any] = {name: np.frombuffer(columns[name], dtype) for name, dtype in COLUMNS.items()}
    return Table(
        list(labels),
        list(details),
        _best_names(process_names),
        _best_names(thread_names),
        {pid: np.frombuffer(samples, np.int64).reshape(-1, 4) for pid, samples in memory.items()},
        has_shapes,
        **arrays,
    )


def _weight(detail: Detail) -> int:
    return len(detail.call_stack) + sum(map(len, detail.inputs))


def _best_names(named: set[tuple[Any, str]]) -> dict[Any, str]:
    """Kineto can name a thread twice, once after its process: "pt_autograd_0" says more than "python"."""
    choices = defaultdict(list)
    for owner, name in named:
        choices[owner].append(("python" in name, name))
    return {owner: min(names)[1] for owner, names in choices.items()}
