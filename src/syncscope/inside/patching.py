"""Temporary changes to other people's code, which torch.compile must not notice."""

import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, TypeVar

import torch
import torch.utils._python_dispatch

AnyFunction = Callable[..., Any]
_Function = TypeVar("_Function", bound=AnyFunction)
_ABSENT = object()
_buried: dict[int, tuple[object, object]] = {}  # Patches that ended under a later one, and what they replaced

# For the parts of torch that are private or have no annotations.
autograd: Any = torch.autograd
cuda: Any = torch.cuda
GradScaler: Any = getattr(torch.amp, "GradScaler", None) or cuda.amp.GradScaler

# True only in code that torch.compile is tracing. A wrapper must then add nothing, or it would break the graph.
is_compiling: Callable[[], bool] = getattr(torch.compiler, "is_compiling", None) or torch._utils.is_compiling


def compiled_frames() -> int:
    """How many functions torch.compile has compiled, or begun to."""
    return int(getattr(sys.modules.get("torch._dynamo.convert_frame"), "FRAME_COUNTER", 0))


def outside_dispatch_modes() -> AbstractContextManager[object]:
    dispatch: Any = torch.utils._python_dispatch
    return dispatch._disable_current_modes() if torch._C._len_torch_dispatch_stack() else nullcontext()


@contextmanager
def patched(owner: object, name: str, replacement: object) -> Iterator[None]:
    previous = vars(owner).get(name, _ABSENT)
    setattr(owner, name, replacement)
    try:
        yield
    finally:
        # If the program has patched it since, its patch stays, and calls through ours.
        if inspect.getattr_static(owner, name, None) is not replacement:
            _buried[id(replacement)] = replacement, previous
        else:
            while id(previous) in _buried:
                previous = _buried.pop(id(previous))[1]
            if previous is _ABSENT:
                delattr(owner, name)
            else:
                setattr(owner, name, previous)


def uncompiled(*, callees: bool) -> Callable[[_Function], _Function]:
    """Keep torch.compile off a function that runs between two graphs, and optionally off all that it calls.

    torch.compiler.disable would import the compiler, which takes seconds, and always covers the callees.
    """

    def hide(function: _Function) -> _Function:
        frames: Any = torch._C._dynamo.eval_frame
        if hasattr(frames, "set_code_exec_strategy"):
            action = frames._FrameAction
            strategy = frames._FrameExecStrategy(action.SKIP, action.SKIP if callees else action.DEFAULT)
            frames.set_code_exec_strategy(function.__code__, strategy)
        elif hasattr(frames, "skip_code"):
            frames.skip_code(function.__code__)
        return function

    return hide
