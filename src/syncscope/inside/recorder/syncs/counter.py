"""Counts the syncs at each site over a whole run, at a few microseconds each."""

import _thread
import random
import traceback
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

from syncscope.inside.recorder.paths import PortablePaths
from syncscope.inside.recorder.stored_frames import Frame, FrameTable
from syncscope.inside.recorder.whole_run.step_log import StepLog

_Key = tuple[object, ...]  # The file, first line and instruction of each frame

_DEEPEST_KEY = 8
_DEEPEST_STACK = 200
_MOST_SITES, _MOST_KEYS, _MOST_THREADS = 512, 4096, 16
_LATEST_STEPS = 32

# Where counting every sync would take more than this share of the time, a random share of the steps is counted.
_MOST_COST_SHARE, _SYNC_COST_NS = 0.0015, 5_000
_SHORTEST_STEP_NS = 10_000_000
_ALWAYS_COUNTED_STEPS = 128


@dataclass(eq=False)
class Site:
    stack: tuple[Frame, ...]
    depth: int
    count: int = 0
    steps: int = 0
    latest: deque[int] = field(default_factory=lambda: deque(maxlen=_LATEST_STEPS))
    blocked_ns: int = 0
    blocked_samples: int = 0


class SyncCounter:
    """A site is a line of the user's code, with the library's lines beneath it. Only whole steps count."""

    def __init__(self, paths: PortablePaths) -> None:
        self.wants_warnings = False
        self.counted_steps = 0
        self.sites: dict[tuple[Frame, ...], Site] = {}
        self._paths = paths
        self._is_users: dict[str, bool | None] = {}  # None for the recorder's own files
        self._by_key: dict[_Key, Site] = {}
        self._threads = {_thread.get_ident()}
        self._total = 0
        self._random = random.Random().random
        self._counts: dict[Site, int] = {}
        self._waits: dict[_Key, tuple[int, int]] = {}

    def begin_step(self, *, may_count: bool, must_count: bool, log: StepLog) -> None:
        self.wants_warnings = may_count and (must_count or self._can_afford(log))
        self._counts, self._waits = {}, {}

    def end_step(self, step: int, *, was_timed: bool) -> None:
        if self.wants_warnings:
            self.counted_steps += 1
            for site, count in tuple(self._counts.items()):
                self._total += count
                site.count += count
                site.steps += 1
                site.latest.append(step)
        if was_timed and self._waits:
            for key, (time, count) in tuple(self._waits.items()):
                if waited := self._by_key.get(key):
                    waited.blocked_ns += time
                    waited.blocked_samples += count

    def synced(self, kind: str, frame: FrameType, start: int, end: int) -> None:
        key = self._key(frame)
        if site := self._by_key.get(key) or self._new_site(key, frame):
            self._counts[site] = self._counts.get(site, 0) + 1
            if end > start:
                self._waited(key, end - start)

    def sampled(self, frames: Mapping[int, FrameType], elapsed_ns: int) -> None:
        """A warning does not say when its wait began. A thread that a sample finds at the same instruction waits."""
        for thread in tuple(self._threads):
            frame = frames.get(thread)
            if frame is not None and self._paths[frame.f_code.co_filename]:  # Else in a wrapper, which has a clock
                self._waited(self._key(frame), elapsed_ns)

    def stored(self, table: FrameTable) -> dict[str, Any]:
        syncs = [
            {**vars(site), "stack": table.numbers(site.stack), "latest": list(site.latest)}
            for site in tuple(self.sites.values())
            if site.count
        ]
        return {"counted_steps": self.counted_steps, "syncs": syncs}

    def _can_afford(self, log: StepLog) -> bool:
        if self.counted_steps < _ALWAYS_COUNTED_STEPS or self._total <= self.counted_steps:
            return True
        affordable = _MOST_COST_SHARE * max(log.mean_ns, _SHORTEST_STEP_NS) / _SYNC_COST_NS
        return self._random() * self._total < affordable * self.counted_steps

    def _waited(self, key: _Key, time: int) -> None:
        if len(self._waits) < _MOST_KEYS:
            total, count = self._waits.get(key, (0, 0))
            self._waits[key] = (total + time, count + 1)

    def _key(self, frame: FrameType | None) -> _Key:
        """Up to the user's frame. Line numbers are slow to work out."""
        key: _Key = ()
        while frame is not None and len(key) < _DEEPEST_KEY:
            code = frame.f_code
            file = code.co_filename
            if file not in self._is_users:
                self._is_users[file] = self._paths.is_users(file) if self._paths[file] else None
            if (is_users := self._is_users[file]) is not None:
                key += ((file, code.co_firstlineno, frame.f_lasti),)
                if is_users:
                    break
            frame = frame.f_back
        return key

    def _new_site(self, key: _Key, frame: FrameType) -> Site | None:
        if len(self.sites) >= _MOST_SITES or len(self._by_key) >= _MOST_KEYS:
            return None
        if len(self._threads) < _MOST_THREADS:
            self._threads.add(_thread.get_ident())
        calls = (
            (call.f_code.co_filename, line or 0, call.f_code.co_name) for call, line in traceback.walk_stack(frame)
        )
        stack = tuple(call for call in calls if self._paths[call[0]])[:_DEEPEST_STACK]
        site = self._by_key[key] = self.sites.setdefault(stack[: len(key)], Site(stack[::-1], len(key)))
        return site
