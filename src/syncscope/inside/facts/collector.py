"""Watches the first steps closely, and follows objects for as long as the recording lasts.

The close watch slows a step, so it ends before any is timed. Following costs nothing in a usual step.
"""

import os
import sys
import time
from itertools import pairwise
from statistics import median
from typing import Any

from syncscope.inside.after_import import after_import
from syncscope.inside.facts.environment import checksum, environment
from syncscope.inside.facts.events import Events
from syncscope.inside.facts.frameworks import Frameworks
from syncscope.inside.facts.hooks import Hooks, quietly
from syncscope.inside.facts.loaders import Loaders
from syncscope.inside.facts.models import Models
from syncscope.inside.facts.optimizers import Optimizers
from syncscope.inside.facts.transfers import Transfers
from syncscope.inside.facts.user_frames import UserFrames
from syncscope.inside.patching import compiled_frames
from syncscope.inside.steps import StepListener

_STEPS_AFTER = 4  # In which only memory, learning rates and the pace are looked at


class Collector(StepListener):
    def __init__(self, steps: int, settings_files: dict[str, bool]) -> None:
        self._steps, self._settings_files = steps, settings_files
        self._user_frames, self._events = UserFrames(), Events()
        self._models = Models(self._user_frames, self._events)
        self._optimizers = Optimizers(self._user_frames, self._events, self._await_optimizer)
        self._loaders = Loaders(self._user_frames, self._events)
        self._transfers = Transfers(self._user_frames, self._events, self._models, self._loaders)
        self._frameworks = Frameworks(self._user_frames)
        self._source = ""
        self._edges: list[float] = []  # The ends of the present loop's steps
        self._environment: dict[str, Any] = {}
        self._checksums: dict[str, int | None] = {}

        self._following = Hooks()
        for each in (self._models, self._optimizers, self._loaders, self._frameworks):
            each.follow(self._following)
        self._watch()
        after_import("torch._dynamo", self._yield_to_compiler)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._forked)

    @property
    def is_over(self) -> bool:
        return len(self._edges) >= self._steps + _STEPS_AFTER or not self._following.is_open

    def loop_began(self, source: str) -> None:
        self._source = source
        if self._watching.is_open:
            self._edges.clear()
            quietly(self._transfers.hear_syncs, self._on_syncs)
        self.step_ended()

    def step_ended(self) -> None:
        quietly(self._end_step)

    def follow_libraries(self) -> None:
        self._frameworks.follow(self._following)

    def close(self) -> None:
        self._end_watch()
        self._following.close()

    def stored(self) -> dict[str, Any] | None:
        facts: dict[str, Any] | None = quietly(self._stored)
        return facts

    def _watch(self) -> None:
        self._watching, self._on_tensors, self._on_syncs = Hooks(), Hooks(), Hooks()
        self._edges.clear()
        for each in (self._models, self._optimizers, self._loaders):
            each.watch(self._watching)
        self._transfers.watch(self._on_tensors)

    def _await_optimizer(self) -> None:
        """What was watched so far only prepared the training."""
        if self._source != "optimizer" and not self._watching.is_open and not compiled_frames():
            self._watch()

    def _yield_to_compiler(self) -> None:
        """torch.compile must find Tensor's methods as they are."""
        if handler := getattr(sys.modules["torch._dynamo"], "callback_handler", None):
            handler.register_start_callback(lambda *_: self._on_tensors.close())
        else:  # Early releases do not tell when they begin.
            self._following.around(sys.modules["torch"], "compile", lambda *_, **__: self._on_tensors.close())

    def _forked(self) -> None:
        if self._watching.is_open:
            quietly(self._loaders.forked)

    def _end_step(self) -> None:
        self._edges.append(time.perf_counter())
        if self._watching.is_open:
            self._events.end_step(is_first=len(self._edges) == 1)
            if len(self._edges) >= self._steps:
                self._end_watch()
                self._describe()
        else:
            self._models.begin_turn()
            self._loaders.begin_turn()
        self._optimizers.end_step()

    def _end_watch(self) -> None:
        self._on_syncs.close()
        self._on_tensors.close()
        # Compiled graphs depend on the hooks that they were traced through, and would be compiled again.
        self._watching.close(leave_in_place=bool(compiled_frames()))

    def _describe(self) -> None:
        self._models.describe()
        self._optimizers.describe()
        devices = {device for model in self._models.listed if model.calls for device in model.fields.get("devices", ())}
        device = min(devices - {"cpu", "meta"}, default="cpu")
        read = [file for file, is_only_read in tuple(self._settings_files.items()) if is_only_read]
        self._environment = environment(self._user_frames, read, device)

    def _stored(self) -> dict[str, Any]:
        if self._watching.is_open:
            self._describe()
        self._loaders.compare_all()
        lists: tuple[list[Any], ...] = (
            self._models.listed,
            self._optimizers.listed,
            self._optimizers.schedulers,
            self._loaders.listed,
            self._transfers.listed,
        )
        index_of = {each: at for listed in lists for at, each in enumerate(listed)}.get
        paces = [after - before for before, after in pairwise(self._edges[self._steps :])]
        facts = {
            "environment": self._environment,
            "models": self._models.stored(self._optimizers.trainers_of),
            "optimizers": self._optimizers.stored(),
            "schedulers": self._optimizers.stored_schedulers(),
            "loaders": self._loaders.stored(),
            "transfers": self._transfers.stored(index_of),
            "metrics": self._models.stored_metrics(),
            "frameworks": self._frameworks.stored(),
            "steps": self._events.stored(self._user_frames, index_of),
            "step_s": median(paces) if paces else None,
        }
        # Each is read once, as early as may be: the user can edit a file while the program runs.
        self._checksums |= {
            name: checksum(file) for name, file in self._user_frames.files.items() if name not in self._checksums
        }
        return facts | {"checksums": {name: each for name, each in self._checksums.items() if each is not None}}
