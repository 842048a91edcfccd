"""Finds the steps of a program that knows nothing of syncscope, and tells the listeners.

A step ends when an optimizer's step, a data loader's next or a top-level module's forward returns: outside the
annotations that torch puts around the first two, so that the steps nest properly in a trace.
"""

import functools
import gc
import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import CodeType, FrameType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary, ref

import torch
from torch.utils.data import dataloader, get_worker_info

from syncscope.inside.orders import STEP_SOURCES
from syncscope.inside.patching import (
    AnyFunction,
    GradScaler,
    compiled_frames,
    cuda,
    is_compiling,
    outside_dispatch_modes,
    patched,
    uncompiled,
)
from syncscope.inside.prospects import may_train

_TAKEOVER_CALLS = 4

_Identity = Callable[..., object]  # From a call's arguments to what made the step, or None
_Site = tuple[CodeType, int] | None


class StepListener:
    """Its methods are called on the thread that took the step, one call at a time."""

    @property
    def holds_loop(self) -> bool:
        """While true, no other loop takes over."""
        return False

    @property
    def is_settled(self) -> bool:
        """It has what it came for. Another loop must then outlast this one to take over."""
        return False

    @property
    def ends_program(self) -> bool:
        """After a few steps, so that a better loop would never get its turn."""
        return False

    @property
    def is_over(self) -> bool:
        """The hooks come off once every listener is over."""
        return False

    def loop_began(self, source: str) -> None:
        """The first step of a loop has ended. A better loop may begin later."""

    def step_ended(self) -> None:
        """A later step has."""

    def other_call_ended(self) -> None:
        """Something else returned that could have made steps."""


class _Caller(NamedTuple):
    source: str
    owner: int


class _Calls(threading.local):
    def __init__(self) -> None:
        self.running: set[str] = set()


class StepFinder:
    """Follows one optimizer, loader or module, on any thread."""

    def __init__(self, step_on: str) -> None:
        self.awaits_optimizer = False
        self.passed_over: set[_Caller] = set()  # Loaders that fed no model before the training
        self._has_called_model = False
        self._listeners: list[StepListener] = []
        self._sources = STEP_SOURCES if step_on == "auto" else (step_on,)
        self._lock = threading.RLock()
        self._calls = _Calls()
        self._running_on_main: set[str] = set()
        self._leader: _Caller | None = None
        self._leading_optimizer: tuple[ref[object], _Site] | None = None
        self._leader_rank = 0
        self._leader_calls = 0
        self._calls_since_leader: Counter[_Caller] = Counter()
        self._first_wrapper_call: FrameType | None = None
        self._wrapped: _Caller | None = None
        self._is_narrowed = self._is_closed = False
        self._captured: list[Any] | None = None  # The models that the open capture of a CUDA graph has called

        self._hooks, self._forward_hook = ExitStack(), ExitStack()
        if "optimizer" in self._sources:
            self._hook_optimizers()
        if "loader" in self._sources:
            self._hook(dataloader._BaseDataLoaderIter, "__next__", "loader", lambda iterator: iterator._dataset)
        if "forward" in self._sources:
            counted = self.counted("forward", torch.nn.Module.__call__, _model)
            self._forward_hook.enter_context(patched(torch.nn.Module, "__call__", counted))
            self._hook_graphs()

    @property
    def has_loop(self) -> bool:
        return self._leader is not None

    def listen(self, listener: StepListener) -> None:
        self._listeners.append(listener)

    def follow_earlier_optimizers(self) -> None:
        """In a notebook, an earlier cell may have made the optimizer, and torch wraps a class's step only once."""
        optimizers = [each for each in gc.get_objects() if issubclass(type(each), torch.optim.Optimizer)]
        for kind in {type(each) for each in optimizers}:
            self._hook(kind, "step", "optimizer", lambda optimizer, *_, **__: optimizer)
        for optimizer in (each for each in optimizers if "step" in vars(each)):  # A scheduler's
            self._hook(optimizer, "step", "optimizer", lambda *_, _owner=optimizer, **__: _owner)

    def close(self) -> None:
        self._is_closed = True
        self._hooks.close()
        self._forward_hook.close()

    def counted(self, source: str, method: AnyFunction, identity: _Identity) -> AnyFunction:
        """`method`, as a source of steps. Only the outermost call of each source counts."""

        @functools.wraps(method)
        @uncompiled(callees=False)
        def counted(*args: Any, **kwargs: Any) -> Any:
            if is_compiling() or source in (running := self._calls.running) or not self._is_watching(source):
                return method(*args, **kwargs)
            running.add(source)
            try:
                result = method(*args, **kwargs)
            finally:
                running.discard(source)
            self._returned(source, identity, args, kwargs)
            return result

        return counted

    def _hook(self, owner: object, name: str, source: str, identity: _Identity) -> None:
        self._hooks.enter_context(patched(owner, name, self.counted(source, getattr(owner, name), identity)))

    def _hook_graphs(self) -> None:
        """A model's call in a capture does no work. It counts when a replay starts, before any update in the graph."""
        kind = cuda.CUDAGraph
        begin, end, replay = kind.capture_begin, kind.capture_end, kind.replay
        models: WeakKeyDictionary[object, list[Any]] = WeakKeyDictionary()

        def capture_begin(graph: object, *args: Any, **kwargs: Any) -> None:
            begin(graph, *args, **kwargs)
            self._captured = models[graph] = []

        def capture_end(graph: object) -> None:
            self._captured = None
            end(graph)

        def count_and_replay(graph: object) -> None:
            for model in models.get(graph, ()) if not self._calls.running and self._is_watching("forward") else ():
                self._returned("forward", _model, (model,), {})
            replay(graph)

        for name, hook in (
            ("capture_begin", capture_begin),
            ("capture_end", capture_end),
            ("replay", count_and_replay),
        ):
            self._hooks.enter_context(patched(kind, name, uncompiled(callees=False)(hook)))

    def _hook_optimizers(self) -> None:
        """torch wraps the step of each optimizer class once, when the first instance is made."""
        wrap = torch.optim.Optimizer.profile_hook_step

        def wrap_and_count(step: AnyFunction) -> AnyFunction:
            # Its step is the true period: batches may be accumulated, or an evaluation may come first.
            if not self.awaits_optimizer and not any(each.holds_loop for each in self._listeners):
                self.awaits_optimizer, self._leader = True, None
                self._unhook_forward()
            return self.counted("optimizer", wrap(step), lambda optimizer, *_, **__: optimizer)

        self._hooks.enter_context(patched(torch.optim.Optimizer, "profile_hook_step", staticmethod(wrap_and_count)))
        # After an overflow a scaler leaves out the optimizer's step, unless that is fused. It is a step either way.
        self._hook(GradScaler, "step", "optimizer", lambda _scaler, optimizer, *_, **__: optimizer)

    @uncompiled(callees=True)
    def _is_watching(self, source: str) -> bool:
        if self._is_closed or source not in self._sources or get_worker_info() is not None:
            return False
        if threading.current_thread() is threading.main_thread():
            self._running_on_main = self._calls.running
            return True
        # Not DataParallel's replicas, nor a forward pass that autograd's threads compute again.
        return source not in self._running_on_main and torch._C._current_graph_task_id() == -1

    @uncompiled(callees=True)
    def _returned(self, source: str, identity: _Identity, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if (owner := identity(*args, **kwargs)) is None:
            return
        if source == "forward" and self._captured is not None:
            self._captured.append(owner)
            return
        with self._lock, _outside_modes(source):
            try:
                self._tell(_Caller(source, id(owner)), owner)
            finally:  # A listener may end the program.
                if all(each.is_over for each in self._listeners):
                    self._is_closed = True
                    self._hooks.close()
                    self._unhook_forward()

    def _tell(self, caller: _Caller, owner: object) -> None:
        listeners = [each for each in self._listeners if not each.is_over]
        self._has_called_model |= caller.source == "forward"
        if caller.source == "optimizer" and self._is_part_of_a_wrappers_step(caller):
            return
        if caller.source == "optimizer" and self._succeeds_the_leader():
            self._lead(caller, owner)
        if caller == self._leader:
            self._count_leader()
            for listener in listeners:
                listener.step_ended()
        elif not any(each.holds_loop for each in listeners) and self._takes_over(caller):
            self._lead(caller, owner)
            self._leader_rank, self._leader_calls = _rank(caller), 0
            self._count_leader()
            if self._leader_rank < STEP_SOURCES.index("forward"):
                self._unhook_forward()
            for listener in listeners:
                listener.loop_began(caller.source)
        else:
            for listener in listeners:
                listener.other_call_ended()
            return
        if caller.source == "forward" and not self._is_narrowed and self._is_settled:
            self._is_narrowed = True
            if self._unhook_forward():
                self._follow_only(type(owner))

    @property
    def _is_settled(self) -> bool:
        return any(each.is_settled for each in self._listeners)

    def _lead(self, caller: _Caller, owner: object) -> None:
        self._leader = caller
        is_optimizer = isinstance(owner, torch.optim.Optimizer)
        self._leading_optimizer = (ref(owner), _call_site()) if is_optimizer else None

    def _succeeds_the_leader(self) -> bool:
        """A program may make a new optimizer for each client, task or epoch, and step it on the same line."""
        if self._leading_optimizer is None or self._wrapped:
            return False
        earlier, site = self._leading_optimizer
        return earlier() is None and site == _call_site()

    def _is_part_of_a_wrappers_step(self, caller: _Caller) -> bool:
        """DeepSpeed's ZeRO, for one, steps its optimizer for each group. The wrapper's own step is followed instead."""
        if self._leader is None:
            self._first_wrapper_call = _wrapper_call()
            return False
        if caller != self._leader or self._first_wrapper_call is None:
            return caller == self._wrapped
        if self._first_wrapper_call is not _wrapper_call():
            self._first_wrapper_call = None
            return False
        wrapper, self._first_wrapper_call = self._first_wrapper_call.f_locals["self"], None
        # A scheduler may have put a step of its own on the instance.
        owner = wrapper if "step" in getattr(wrapper, "__dict__", ()) else type(wrapper)
        self._hook(owner, "step", "optimizer", lambda each=wrapper, *_, **__: wrapper if owner is wrapper else each)
        self._leader, self._wrapped = _Caller("optimizer", id(wrapper)), caller
        return True

    def _unhook_forward(self) -> bool:
        """Not once torch.compile has run: its graphs depend on the hook, and would be compiled again."""
        if compiled_frames():
            return False
        self._forward_hook.close()
        return True

    def _follow_only(self, kind: Any) -> None:
        """A wrapper round the call of every module would cost too much for a whole run."""

        # Looked up at each call, since torch.fx, for one, patches Module's too.
        @uncompiled(callees=False)
        def inherited(module: Any, /, *args: Any, **kwargs: Any) -> Any:
            base: Any = super(kind, module)
            return base.__call__(*args, **kwargs)

        call = vars(kind).get("__call__", inherited)
        self._forward_hook.enter_context(patched(kind, "__call__", self.counted("forward", call, _model)))

    def _count_leader(self) -> None:
        self._leader_calls += 1
        self._calls_since_leader.clear()

    def _takes_over(self, caller: _Caller) -> bool:
        if self.awaits_optimizer and caller.source != "optimizer":
            return False
        if self._leader is None:
            return not self._only_prepares(caller)
        if (rank := _rank(caller)) > self._leader_rank:
            return False
        if rank < self._leader_rank and not self._is_settled:
            return True
        # An encoder that ran once gives way to the decoder's loop.
        self._calls_since_leader[caller] += 1
        return self._calls_since_leader[caller] >= max(_TAKEOVER_CALLS, self._leader_calls + 1)

    def _only_prepares(self, caller: _Caller) -> bool:
        """As a pass does that computes the data's mean."""
        if caller.source != "loader" or self._has_called_model or "optimizer" not in self._sources:
            return False
        if caller not in self.passed_over and any(each.ends_program for each in self._listeners) and may_train():
            self.passed_over.add(caller)
        return caller in self.passed_over


@contextmanager
def _outside_modes(source: str) -> Iterator[None]:
    """A patch's helper watches whole steps through torch's modes. It must not take the listeners' work for theirs."""
    with ExitStack() as stack:
        if source == "forward" and torch._C._len_torch_function_stack():
            stack.enter_context(torch._C.DisableTorchFunction())
        if source == "forward" and torch._C._len_torch_dispatch_stack():
            if "cuda_graph" in getattr(watcher := sys.getprofile(), "__module__", ""):
                sys.setprofile(None)
                stack.callback(lambda: None if sys.getprofile() else sys.setprofile(watcher))
            stack.enter_context(outside_dispatch_modes())
        yield


def _rank(caller: _Caller) -> int:
    """The lower the better. A loader on another thread only fetches ahead of the loop."""
    is_prefetching = caller.source == "loader" and threading.current_thread() is not threading.main_thread()
    return len(STEP_SOURCES) if is_prefetching else STEP_SOURCES.index(caller.source)


def _call_site() -> _Site:
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_globals.get("__name__", "").partition(".")[0] in ("syncscope", "torch"):
        frame = frame.f_back
    return (frame.f_code, frame.f_lasti) if frame else None


def _wrapper_call() -> FrameType | None:
    """The outermost running `step` of something that has parameter groups, as an optimizer has."""
    frame: FrameType | None = sys._getframe()
    outermost = None
    while frame is not None:
        if frame.f_code.co_name == "step" and hasattr(frame.f_locals.get("self"), "param_groups"):
            outermost = frame
        frame = frame.f_back
    return outermost


def _model(module: torch.nn.Module, /, *_: object, **__: object) -> torch.nn.Module | None:
    """Not a loss, an activation or a transform, which may be called many times in a step."""
    return module if module._modules or module._parameters else None
