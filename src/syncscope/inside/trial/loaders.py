"""Follows each pass over a data loader, and cuts passes short to reach the end of an epoch."""

import functools
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sized
from itertools import islice, pairwise
from typing import Any, cast

import torch
from torch.utils.data import BatchSampler, IterableDataset, dataloader

from syncscope.inside.trial.journal import Journal

_SHORT_PASS = 8  # Batches before the last one
_MOST_SKIPPED = 3_000_000  # Samples. Drawing their indexes takes about a second.
_TELLS_ORDER = 16  # Samples


class _Pass:
    """Stands in for a sampler's iterator. It counts what was handed to workers, which is ahead of the loop."""

    def __init__(self, indexes: Iterator[Any], loader: Any, cut: int | None, journal: Journal) -> None:
        self.handed = self.skipped = 0
        self.cut = cut
        self.length = _length(loader)
        self.can_be_cut = 0 < self.length * (loader.batch_size or 1) <= _MOST_SKIPPED
        self._name = f"{self.length} batches of {loader.batch_size}"
        self._indexes = indexes
        self._first_samples: list[Any] | None = []
        self._journal = journal

    def __iter__(self) -> "_Pass":
        return self

    def __next__(self) -> Any:
        if self.can_be_cut and self.handed == self.cut and self.cut < self.length - 1:
            self.skipped = self.length - 1 - self.handed
            deque(islice(self._indexes, self.skipped), maxlen=0)
            self._journal.note("shortened", "", self.length)
        batch = next(self._indexes)
        self.handed += 1
        if self._first_samples is not None:
            self._first_samples += batch if isinstance(batch, list) else [batch]
            if len(self._first_samples) >= _TELLS_ORDER:
                if all(isinstance(each, int) for each in self._first_samples):
                    self._journal.note("shuffled", self._name, any(a > b for a, b in pairwise(self._first_samples)))
                self._first_samples = None
        return batch


class Loaders:
    def __init__(self, journal: Journal, before_pass: Callable[[], None]) -> None:
        self.worker_seed_offset = 0
        self._journal = journal
        self._is_shortening = False
        self._passes: list[weakref.ref[Any]] = []
        kind: Any = dataloader._BaseDataLoaderIter
        make, reset = kind.__init__, kind._reset

        @functools.wraps(make)
        def make_and_follow(iterator: Any, loader: Any, *args: Any, **kwargs: Any) -> None:
            before_pass()
            make(iterator, loader, *args, **kwargs)
            iterator._base_seed ^= self.worker_seed_offset
            self._passes = [each for each in self._passes if each() is not None] + [weakref.ref(iterator)]
            if not loader.num_workers:  # One with workers is reset before its first pass too.
                self._follow(iterator, loader)

        @functools.wraps(reset)
        def reset_and_follow(iterator: Any, loader: Any, *args: Any, **kwargs: Any) -> None:
            reset(iterator, loader, *args, **kwargs)
            self._follow(iterator, loader)

        kind.__init__, kind._reset = make_and_follow, reset_and_follow

    def under_way(self) -> list[dict[str, int]]:
        """For each pass that has batches left: its length, and how many the loop and the workers have got."""
        return [
            {"length": each.length, "taken": iterator._num_yielded, "handed": each.handed}
            for iterator, each in self._followed()
            if iterator._num_yielded < each.length - each.skipped and each.can_be_cut
        ]

    def shorten(self, handed: int) -> None:
        """Passes under way go from batch `handed` to their last one, and later passes do so sooner."""
        self._is_shortening = True
        for _, each in self._followed():
            each.cut = handed

    def _follow(self, iterator: Any, loader: Any) -> None:
        cut = _SHORT_PASS if self._is_shortening else None
        iterator._sampler_iter = _Pass(iterator._sampler_iter, loader, cut, self._journal)
        ahead = loader.num_workers * (loader.prefetch_factor or 0)
        workers = [loader.num_workers, loader.persistent_workers]
        self._journal.note("pass", "", {"samples": _samples(loader), "workers": workers, "ahead": ahead})

    def _followed(self) -> Iterator[tuple[Any, _Pass]]:
        for iterator in (each() for each in self._passes):
            if isinstance(followed := getattr(iterator, "_sampler_iter", None), _Pass):
                yield iterator, followed


def note_end_of_pass(journal: Journal, iterator: Any) -> None:
    """If the batch that it has just given was its last."""
    followed = getattr(iterator, "_sampler_iter", None)
    if isinstance(followed, _Pass) and iterator._num_yielded == followed.length - followed.skipped:
        journal.note("pass ended", "", torch.is_grad_enabled())


def _length(loader: Any) -> int:
    """0 where it is unknown."""
    try:
        return 0 if isinstance(loader.dataset, IterableDataset) else len(loader._index_sampler)
    except (TypeError, NotImplementedError):
        return 0


def _samples(loader: Any) -> int:
    """In a pass, or 0 where that is unknown."""
    batches = loader.batch_sampler
    if type(batches) is not BatchSampler or not (length := _length(loader)):
        return 0
    return length * batches.batch_size if batches.drop_last else len(cast(Sized, batches.sampler))
