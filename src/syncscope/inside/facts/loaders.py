"""Data loaders: how they are made and iterated, and what a batch costs."""

import mmap
import os
import struct
import threading
import time
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from statistics import mean, median
from typing import Any

from torch.utils.data import DataLoader, IterableDataset, dataloader, get_worker_info
from torch.utils.data._utils import fetch

from syncscope.inside import generators
from syncscope.inside.facts.datasets import Contents, is_in_memory
from syncscope.inside.facts.events import Events
from syncscope.inside.facts.hooks import Hooks
from syncscope.inside.facts.memory import Keeping, memory_of
from syncscope.inside.facts.origins import Origin, Register, origin_of, passed_to
from syncscope.inside.facts.user_frames import UserFrames
from syncscope.inside.facts.values import described, plain_fields, type_name

_MOST, _MOST_EPOCHS_COMPARED = 32, 4
_SETTINGS = (
    "batch_size", "num_workers", "pin_memory", "drop_last", "persistent_workers", "prefetch_factor", "sampler",
    "batch_sampler", "collate_fn", "worker_init_fn", "generator", "multiprocessing_context",
)  # fmt: skip
_MEASURED_BATCHES = 5
_MEASURE = struct.Struct("dB?")  # Seconds, a bit for each generator that was advanced, and whether the data set changed


@dataclass(eq=False)
class Loader:
    origin: Origin
    fields: dict[str, Any] = field(default_factory=dict)
    epochs: int = 0
    waits: list[float] = field(default_factory=list)
    batches: Keeping = field(default_factory=lambda: Keeping(3))
    iterator: Callable[[], Any] = lambda: None
    fingerprint: object = None
    measured: int = 0
    # Shared with the workers that are forked
    measures: mmap.mmap = field(default_factory=lambda: mmap.mmap(-1, _MEASURED_BATCHES * _MEASURE.size))


class _Thread(threading.local):
    is_fetching = False


class Loaders:
    def __init__(self, user_frames: UserFrames, events: Events) -> None:
        self.listed: list[Loader] = []
        self._user_frames, self._events = user_frames, events
        self._loaders, self._iterators = Register[Loader](), Register[Loader]()
        self._by_dataset: dict[int, Loader] = {}  # The one that was iterated last
        self._thread = _Thread()
        self._in_worker = Hooks()

    @property
    def is_fetching(self) -> bool:
        return self._thread.is_fetching

    def follow(self, hooks: Hooks) -> None:
        hooks.around(DataLoader, "__init__", partial(self._made, DataLoader.__init__))
        hooks.around(DataLoader, "__iter__", self._iterated)

    def watch(self, hooks: Hooks) -> None:
        hooks.around(dataloader._BaseDataLoaderIter, "__next__", self._fetching)
        self._measure_with(hooks)

    def forked(self) -> None:
        """Call in a forked process, whose other hooks will come off if it is a worker."""
        self._in_worker = Hooks()
        self._measure_with(self._in_worker)

    def begin_turn(self) -> None:
        for loader in self.listed:
            loader.batches.begin_turn()

    def whose(self, tensor: object) -> Loader | None:
        memory = memory_of(tensor)
        return next((each for each in self.listed if each.batches.holds(memory)), None)

    def _measure_with(self, hooks: Hooks) -> None:
        for fetcher in (fetch._MapDatasetFetcher, fetch._IterableDatasetFetcher):
            hooks.around(fetcher, "fetch", partial(self._making, os.getpid()))

    def _made(self, init: Any, loader: DataLoader[Any], /, *args: Any, **kwargs: Any) -> Callable[[Any], None] | None:
        if self._loaders.get(loader) or len(self.listed) >= _MOST:
            return None
        entry = Loader(origin_of(loader, self._user_frames, partial(passed_to, init, args, kwargs)))
        self.listed.append(self._loaders.add(loader, entry))

        def made(_: object) -> None:
            dataset = loader.dataset
            entry.fields |= {
                "settings": plain_fields({name: getattr(loader, name, None) for name in _SETTINGS}),
                "dataset": type_name(type(dataset)),
                "iterable_style": isinstance(dataset, IterableDataset),
                "in_memory": is_in_memory(dataset),
            }

        return made

    def _iterated(self, loader: DataLoader[Any]) -> Callable[[Any], None] | None:
        if (entry := self._loaders.get(loader)) is None:
            return None
        entry.origin.note("iterated", self._user_frames.here().stack)
        entry.epochs += 1
        self._by_dataset[id(loader.dataset)] = entry
        if entry.epochs <= _MOST_EPOCHS_COMPARED:
            self._compare(loader.dataset, loader.collate_fn, entry)

        def began(iterator: Any) -> None:
            earlier, entry.iterator = entry.iterator(), weakref.ref(iterator)
            self._iterators.add(iterator, entry)
            length = entry.fields["length"] = None if entry.fields["iterable_style"] else len(iterator)
            if earlier is not None and earlier is not iterator and earlier._num_yielded != length:
                entry.fields["overlapping"] = True

        return began

    def _compare(self, dataset: object, collate: object, entry: Loader) -> None:
        contents = Contents(self._user_frames, dataset, collate)
        if entry.fingerprint is not None:
            entry.fields["changes"] = entry.fields.get("changes") or contents.fingerprint != entry.fingerprint
        entry.fingerprint = contents.fingerprint
        entry.fields |= {"reads": sorted(contents.reads), "own_generator": contents.has_generator}

    def compare_all(self) -> None:
        for loader, entry in self._loaders.alive():
            if entry.epochs:
                self._compare(loader.dataset, loader.collate_fn, entry)

    def _fetching(self, iterator: object) -> Callable[[Any], None] | None:
        if (entry := self._iterators.get(iterator)) is None or self.is_fetching or self._events.is_crowded:
            return None
        loader = next((loader for loader, each in self._loaders.alive() if each is entry), None)
        self._events.add("fetch", self._user_frames.here(), entry, loader)
        entry.batches.begin_turn()
        self._thread.is_fetching = True
        began = time.perf_counter()

        def fetched(batch: object) -> None:
            self._thread.is_fetching = False
            if batch is not None:
                entry.waits.append(time.perf_counter() - began)
                entry.batches.follow(batch)
                entry.fields["batch"] = entry.fields.get("batch") or described(batch)

        return fetched

    def _making(self, process: int, fetcher: Any, _indices: object) -> Callable[[Any], None] | None:
        entry, worker = self._by_dataset.get(id(fetcher.dataset)), get_worker_info()
        if process != os.getpid():
            return None
        if entry is None or entry.measured >= _MEASURED_BATCHES or (worker and worker.id):
            self._in_worker.close()
            return None
        before = Contents(self._user_frames, fetcher.dataset, fetcher.collate_fn).fingerprint
        states, began = generators.host_states(), time.perf_counter()

        def made(_: object) -> None:
            seconds, drawn = time.perf_counter() - began, generators.advanced(states, generators.host_states())
            bits = sum(1 << generators.HOST_GENERATORS.index(name) for name in drawn)
            has_changed = Contents(self._user_frames, fetcher.dataset, fetcher.collate_fn).fingerprint != before
            _MEASURE.pack_into(entry.measures, entry.measured * _MEASURE.size, seconds, bits, has_changed)
            entry.measured += 1

        return made

    def stored(self) -> list[dict[str, Any]]:
        return [
            {
                **each.fields,
                **_measures(each),
                "origin": each.origin.stored(self._user_frames),
                "iterated": each.origin.stacks("iterated", self._user_frames),
                "epochs": each.epochs,
                "batches": len(each.waits),
                "batches_kept": each.batches.is_kept,
                "wait_s": mean(each.waits[1:]) if each.waits[1:] else None,  # The first waits for the workers to start.
            }
            for each in self.listed
        ]


def _measures(loader: Loader) -> dict[str, Any]:
    if not (rows := [row for row in _MEASURE.iter_unpack(loader.measures[:]) if row[0]]):
        return {}
    return {
        "batch_s": median(seconds for seconds, _, _ in rows[1:] or rows),
        "draws_random": [
            name for at, name in enumerate(generators.HOST_GENERATORS) if any(row[1] >> at & 1 for row in rows)
        ],
        "changes_when_read": any(row[2] for row in rows),
    }
