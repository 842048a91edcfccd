"""Notes what the loaders give, and what the models are given and give back."""

import functools
import threading
from collections import Counter
from contextlib import ExitStack
from itertools import islice
from typing import Any

import torch
from torch.nn import Module
from torch.utils.data import dataloader

from syncscope.inside.generators import generator_states
from syncscope.inside.patching import AnyFunction, compiled_frames, is_compiling, patched, uncompiled
from syncscope.inside.trial.census import Census
from syncscope.inside.trial.hooks import Arguments, Hooks, Keywords
from syncscope.inside.trial.journal import Journal
from syncscope.inside.trial.loaders import note_end_of_pass
from syncscope.inside.trial.sketches import rounding_of, sketch_rows, tensors_in
from syncscope.inside.trial.snapshots import Snapshots
from syncscope.inside.trial.varying import Varying

_MOST_TENSORS, _MOST_ROWS, _MOST_SKETCHES = 4, 1024, 256  # Of a call; of one tensor in a step; in a step
_IN_A_ROW = {"batch": 4096, "input": 4096, "output": 512}
_DRAWS_UNTIL = 2  # The step up to which it is noted where random numbers are drawn


class Calls:
    def __init__(self, journal: Journal, hooks: Hooks, census: Census, snapshots: Snapshots, varying: Varying) -> None:
        self.are_hidden = False  # The last step called no model in sight: it is compiled whole, or a graph.
        self._journal, self._hooks, self._census = journal, hooks, census
        self._snapshots, self._varying = snapshots, varying
        self._rows = Counter[tuple[str, str]]()  # All of these are of the step under way.
        self._sketches = 0
        self._model_keys: dict[int, str | None] = {}
        self._is_in_model = False
        self._states_before: dict[str, int] = {}
        self._hook: tuple[AnyFunction, ExitStack] | None = None
        self.hook_models()
        hooks.hook(dataloader._BaseDataLoaderIter, "__next__", self._next)

    def end_step(self) -> None:
        self.are_hidden = not any(self._model_keys.values())
        self._rows.clear()
        self._model_keys.clear()
        self._sketches = 0

    def hook_models(self) -> None:
        if self._hook:
            return
        call = Module.__call__

        @functools.wraps(call)
        @uncompiled(callees=False)
        def observed(module: Module, /, *args: Any, **kwargs: Any) -> Any:
            if is_compiling() or not self._is_observing():
                return call(module, *args, **kwargs)
            name = self._enter_model(module, args, kwargs)
            try:
                output = self._leave_layer(module, call(module, *args, **kwargs))
            finally:
                if name is not None:
                    self._leave_model()
            if name is not None:
                self._note_tensors("output", name, output)
            return output

        self._hook = observed, (undo := ExitStack())
        undo.enter_context(patched(Module, "__call__", observed))

    def unhook_models(self) -> None:
        """Not from under another hook, and not once compiled code depends on it."""
        if self._hook and Module.__call__ is self._hook[0] and not compiled_frames():
            self._hook[1].close()
            self._hook = None

    @uncompiled(callees=True)
    def _is_observing(self) -> bool:
        return (self._journal.is_thorough or not self._journal.is_open) and self._hooks.can_observe()

    @uncompiled(callees=True)
    def _enter_model(self, module: Module, args: Arguments, kwargs: Keywords) -> str | None:
        """The name of its series, if this is an outermost call of a model."""
        if self._is_in_model or torch._C._current_graph_task_id() != -1:
            return None
        if not self._journal.is_open and next(module.parameters(), None) is not None:
            self._hooks.begin_work()
        if not self._journal.is_thorough:
            return None
        self._census.refresh()
        if id(module) not in self._model_keys:
            self._model_keys[id(module)] = self._census.key_of_model(module)
        if (key := self._model_keys[id(module)]) is None:
            return None
        self._is_in_model = True
        self._varying.reseed(self._journal.step)
        name = f"{'training' if torch.is_grad_enabled() else 'evaluation'}|{key}"
        self._journal.note_once_a_step("call mode", name, module.training)
        self._note_tensors("input", name, dict(enumerate(args)) | kwargs)
        self._states_before = self._early_states()
        if not self.are_hidden and (disturbance := self._varying.disturbance):
            disturbance.shift(module.parameters())
        return name

    @uncompiled(callees=True)
    def _leave_model(self) -> None:
        self._is_in_model = False
        self._note_draws("model draws", self._states_before)
        if not self.are_hidden:
            self._varying.restore()

    @uncompiled(callees=True)
    def _leave_layer(self, module: Module, output: Any) -> Any:
        if not module._parameters:
            return output
        if isinstance(output, torch.Tensor):
            self._snapshots.note_rounding(rounding_of(output))
        disturbance = self._varying.disturbance
        return disturbance.blur(output) if disturbance else output

    @uncompiled(callees=False)
    def _next(self, fetch: AnyFunction, args: Arguments, kwargs: Keywords) -> Any:
        # A pass draws its order with its first batch.
        states = self._early_states() if args[0]._num_yielded else {}
        batch = fetch(*args, **kwargs)
        note_end_of_pass(self._journal, args[0])
        # Another thread fetches ahead, by as many batches as it happens to.
        if self._journal.is_thorough and threading.current_thread() is threading.main_thread():
            self._note_draws("loader draws", states)
            self._note_tensors("batch", "loader|", batch)
        return batch

    def _early_states(self) -> dict[str, int]:
        return generator_states() if self._journal.is_thorough and self._journal.step <= _DRAWS_UNTIL else {}

    def _note_draws(self, kind: str, before: dict[str, int]) -> None:
        for generator, state in generator_states().items() if before else ():
            if state != before.get(generator, state):
                self._journal.note_once_a_step(kind, generator, True)

    @uncompiled(callees=True)
    def _note_tensors(self, kind: str, source: str, value: object) -> None:
        for place, tensor in islice(tensors_in(value), _MOST_TENSORS):
            rows = tensor if tensor.dim() else tensor[None]
            name = f"{source}|{place}|{tensor.dim()} {'float' if tensor.is_floating_point() else 'whole'}"
            first = self._rows[kind, name]
            self._rows[kind, name] += len(rows)
            self._sketches += first < _MOST_ROWS
            sketch = None
            if first < _MOST_ROWS and self._sketches <= _MOST_SKETCHES:
                sketch = sketch_rows(rows[: _MOST_ROWS - first], first, _IN_A_ROW[kind])
            self._journal.note(kind, name, {"rows": len(rows), "sketch": sketch, "rounding": rounding_of(tensor)})
