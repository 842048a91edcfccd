"""The Python stack at each sync.

The GPU is idle right after a sync, so each microsecond spent here lengthens the step. Lines, names, paths and text
therefore wait until the file is written.
"""

import ctypes
import sys
import threading
import traceback
import weakref
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch

from syncscope.inside.recorder.stored_frames import Frame, FrameTable, Sources
from syncscope.inside.recorder.syncs.ends import SyncEnds

_Mark = tuple[str, Any, int, int, int]  # Kind, raw stack, id of the innermost module or 0, start, end

_MODULE_CALL = torch.nn.Module._call_impl.__code__

# The engine holds its threads' warnings back, and raises them in one of these once the whole pass is over.
_RUNS_BACKWARD = {
    ("site-packages/torch/autograd/graph.py", "_engine_run_backward"),
    ("site-packages/torch/autograd/__init__.py", "backward"),
    ("site-packages/torch/autograd/__init__.py", "grad"),
}


def _stack_takers() -> tuple[Callable[..., Any], Callable[[list[Any]], list[list[Frame]]]]:
    """One function takes a raw stack, the other turns many into frames, innermost first. torch's pair is in C++."""
    native: Any = torch._C._profiler
    if not hasattr(native, "gather_traceback"):
        return (
            lambda *_: [
                (f.f_code.co_filename, line, f.f_code.co_name) for f, line in traceback.walk_stack(sys._getframe())
            ],
            list,
        )
    return native.gather_traceback, lambda stacks: [
        [(frame["filename"], frame["line"], frame["name"]) for frame in stack]
        for stack in native.symbolize_tracebacks(stacks)
    ]


class _ThreadMarks(threading.local):
    """Python runs `__init__` again on each thread that uses the object."""

    def __init__(self, threads: dict[int, tuple[set[int], list[_Mark]]]) -> None:
        native_ids, self.marks = threads.setdefault(threading.get_ident(), (set(), []))
        native_ids.add(threading.get_native_id())


class SyncStacks:
    """Marks, by thread. syncscope.graph.attribution.recorded_stacks says what each kind means."""

    wants_warnings = True

    def __init__(self) -> None:
        self._take_stack, self._read_stacks = _stack_takers()
        self._threads: dict[int, tuple[set[int], list[_Mark]]] = {}
        self._thread = _ThreadMarks(self._threads)
        self._running_modules: dict[int, list[weakref.ref[torch.nn.Module]]] = {}

    def synced(self, kind: str, frame: FrameType | None, start: int, end: int) -> None:
        module = 0
        while frame is not None and frame.f_code is not _MODULE_CALL:
            frame = frame.f_back
        if frame is not None and (module := id(frame.f_locals["self"])) not in self._running_modules:
            calls = (call for call, _ in traceback.walk_stack(frame) if call.f_code is _MODULE_CALL)
            self._running_modules[module] = [weakref.ref(call.f_locals["self"]) for call in calls]
        self._thread.marks.append((kind, self._take_stack(True, False, False), module, start, end))

    def forget_marks(self) -> None:
        for _, marks in tuple(self._threads.values()):
            marks.clear()

    def stored(self, sources: Sources, sync_ends: SyncEnds) -> dict[str, Any]:
        paths, modules = sources.paths, self._module_paths()
        site_numbers: dict[tuple[tuple[Frame, ...], str | None], int] = {}
        threads = []
        for handle, (native_ids, live_marks) in tuple(self._threads.items()):
            marks, ids, rows = tuple(live_marks), _trace_ids(handle, native_ids), []
            stacks = self._read_stacks([mark[1] for mark in marks])
            for (kind, _, module, start, end), frames in zip(marks, stacks, strict=True):
                if kind == "before":
                    kind, end = "around", sync_ends.first_after(ids, start)
                stack = tuple(frame for frame in reversed(frames) if paths[frame[0]])
                in_backward = stack and (paths[stack[-1][0]], stack[-1][2]) in _RUNS_BACKWARD
                site = site_numbers.setdefault((stack, modules.get(module)), len(site_numbers))
                rows.append(("backward" if in_backward else kind, site, start, end))
            threads.append({"ids": ids, "marks": rows})

        table = FrameTable(sources)
        sites = [{"stack": table.numbers(stack), "module": module} for stack, module in site_numbers]
        return {"frames": table.stored(), "sites": sites, "threads": threads}

    def _module_paths(self) -> dict[int, str]:
        """Each module by its name in the outermost running module that owns it: Net.encoder.layers.3."""
        names_under: dict[int, dict[int, str]] = {}
        paths: dict[int, str] = {}
        for module, running in tuple(self._running_modules.items()):
            for root in (alive for reference in reversed(running) if (alive := reference()) is not None):
                if id(root) not in names_under:
                    members = root.named_modules(prefix=type(root).__name__)
                    names_under[id(root)] = {id(member): name for name, member in members}
                if module in names_under[id(root)]:
                    paths.setdefault(module, names_under[id(root)][module])
        return paths


def _trace_ids(handle: int, native_ids: set[int]) -> list[int]:
    """Kineto names a thread that it has not met by the low half of its pthread handle, later without the sign."""
    low_half = ctypes.c_int32(handle).value
    return sorted({*native_ids, low_half, abs(low_half)})
