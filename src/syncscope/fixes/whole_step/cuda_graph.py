"""Runs a training step as a CUDA graph, with the results of the eager step. Needs torch 2.6 or later.

    @graphed
    def forward_backward(x, y):
        optimizer.zero_grad()
        loss = model(x, y)
        loss.backward()
        return loss

    loss = forward_backward(x, y)
    optimizer.step()

A graph freezes all that Python decided. So a few eager steps first show which code runs, and which values it can
read. A graph is replayed only while all of those are as they were. In any doubt the step runs eagerly.

The optimizer stays outside, and launches its update while the GPU runs the graph. So its settings, hooks and
checkpoints are those of the eager program. Set CUDA_GRAPH=0 to run every step eagerly.
"""

# ruff: noqa: B905, RUF007  (for Python 3.9)
# mypy: allow-untyped-calls
from __future__ import annotations

import builtins
import dis
import gc
import linecache
import os
import pickle
import re
import sys
import threading
import traceback
import types
import warnings
import weakref
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import cache, partial
from io import IOBase
from operator import attrgetter, getitem, is_, methodcaller
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor, cuda
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map

MAX_GRAPHS = 8  # For each function. They share one pool of memory.
MAX_MEMORY = 0.4  # The pool's share of the free memory. An eager step must still fit beside it.
MAX_IDLE_CALLS = 1000  # Then an unused graph is dropped.
MAX_CREDIT = 30  # Watched steps and captures are slow, so they cost credit, which other steps earn back.
UNWATCHED = (__name__, "syncscope")  # Code that only measures the step
STEPS: dict[tuple[types.CodeType, int], Step] = {}

_GPU = "cuda"
_REFUSED: list[object] = []
_thread = threading.local()  # Has `eagerly` and `drawn` while a step is watched, warmed up or captured
_Result = TypeVar("_Result")


def graphed(function: Callable[..., _Result]) -> Callable[..., _Result]:
    """For a function with positional arguments. Graphs belong to its code, so it may be defined inside the loop."""
    if os.environ.get("CUDA_GRAPH") == "0" or not hasattr(getattr(torch, "compiler", None), "set_stance"):
        return function
    key = function.__code__, id(function.__globals__)  # Equal code may run with other globals.
    step = STEPS.get(key) or STEPS.setdefault(key, Step(function.__name__))
    return lambda *args: step(function, args)


def eagerly(method: Callable[..., object], *args: object) -> None:
    """Steps an optimizer, a scheduler or a scaler from inside a graphed function. The graph is cut in two here."""
    if hasattr(_thread, "eagerly"):
        _thread.eagerly(method, args)
    else:
        method(*args)


def drawn(upload: Callable[[], Tensor]) -> Tensor:
    """For a lambda that draws random numbers on the host and uploads them. It runs again before each replay."""
    made: Tensor = getattr(_thread, "drawn", _call)(upload)
    return made


def fed(number: Any) -> Any:
    """A factor that changes on every step, as a tensor. One graph then serves all of its values."""
    is_on = isinstance(number, float) and cuda.is_initialized() and os.environ.get("CUDA_GRAPH") != "0"
    return torch.full((), number, device=_GPU) if is_on else number


class Step:
    """Decides for each call whether to watch it, capture it, replay it or just run it."""

    def __init__(self, name: str) -> None:
        self.name, self.reason = name, ""  # Why it was last watched in vain
        self.calls = self.replays = self.peak_bytes = 0
        self.graphs: list[_Graph] = []  # The latest used first. Some are not captured yet.
        self._code = _Code()
        self._arguments: list[Any] = []
        self._closure = _Fields(None)
        self._moving: set[tuple[int, object]] = set()
        self._latest: _Graph | None = None
        self._credit = float(MAX_CREDIT)
        self._is_off = self._has_said = False

    def __call__(self, function: Callable[..., _Result], args: tuple[Any, ...]) -> _Result:
        self.calls += 1  # The first call sets much up, so it shows nothing.
        if self._is_off or self.calls == 1 or hasattr(_thread, "eagerly") or not cuda.is_initialized():
            return function(*args)
        self._closure.target, self._arguments[:] = function, [*args, function.__defaults__, function.__kwdefaults__]
        try:
            result: _Result = self._run(lambda: function(*self._arguments[:-2]))
            return result
        finally:
            self._closure.target, self._arguments[:] = None, []

    def _run(self, run: Callable[[], Any]) -> Any:
        self._credit = min(self._credit + 1 / 1000, MAX_CREDIT)
        if self.graphs and self.calls - self.graphs[-1].last_call > MAX_IDLE_CALLS:
            self.graphs.pop()
        settings = _settings()
        for graph in self.graphs:
            if graph.settings == settings and (values := graph.values_if_valid()) is not None:
                break
        else:  # A profiler may have Python's one profiling hook.
            return self._watch(run, settings) if self._credit >= 1 and not sys.getprofile() else run()
        self.graphs.remove(graph)
        self.graphs.insert(0, graph)
        self._latest, graph.last_call = graph, self.calls
        if not graph.is_warm:
            return graph.warm_up(run)
        if not graph.parts and not self._capture(graph, run, values):
            return run()
        self.replays += 1
        self._credit += 1 / 20
        return graph.replay(values, run)

    def _watch(self, run: Callable[[], Any], settings: object) -> Any:
        """Runs the step eagerly. If it leaves Python's state as it found it, a graph can stand in for it."""
        self._credit -= 1
        self._moving |= {(id(self._arguments), at) for at in range(len(self._arguments))}
        try:
            if self._latest:
                self.reason = self._latest.state.difference() or "its inputs or torch's settings keep changing"
                self._moving |= self._latest.state.replaced(is_lasting=self._latest.replays > 100)
            state = _State([self._arguments, self._closure], self._code, self._moving)
        except Exception as error:
            self._turn_off(f"its state cannot be followed ({error})")
        if self._is_off:
            return run()
        graph = self._latest = _Graph(state, settings, self.calls)
        known = self._code.size
        result, doubts = graph.watch(run, self._code)
        self._moving |= state.replaced()
        if doubts:
            self.reason, self._credit = doubts[0], self._credit - 2
        elif self._code.size == known:  # Or else the state lacks what the new code reads.
            self._keep(graph, [each for each in self.graphs if not each.parts])
        if self._credit < 1:
            self._say_once(self.reason)
        return result

    def _capture(self, graph: _Graph, run: Callable[[], Any], values: list[Any]) -> bool:
        self._credit -= 2
        captured = [each for each in self.graphs if each.parts]
        self._keep(graph, captured)
        try:
            graph.capture(run, values, captured[0].pool if captured else cuda.graph_pool_handle())
            size = sum(each["total_size"] for each in cuda.memory_snapshot() if each["segment_pool_id"] == graph.pool)
            size += sum(each.nbytes for kept in self.graphs if kept.parts for each in kept.inputs)
            size += sum(part.outputs.spare_bytes for kept in self.graphs for part in kept.parts)
            if size > MAX_MEMORY * (size + cuda.mem_get_info()[0]):
                raise MemoryError("too little memory would be left for an eager step")
        except Exception as error:
            where = _users_line(reversed([*traceback.walk_tb(error.__traceback__)]))
            self._turn_off(f"the capture failed at {where} ({str(error).partition(chr(10))[0]})")
        if self._is_off:
            for each in (graph, *captured):
                vars(each).clear()
            cuda.empty_cache()
        elif size >> 20 > self.peak_bytes >> 20 or not self.replays:
            self.peak_bytes = size
            print(f"cuda_graph: {self.name} is captured, and its graphs hold {size >> 20} MiB", file=sys.stderr)
        return not self._is_off

    def _keep(self, graph: _Graph, rivals: list[_Graph]) -> None:
        self.graphs = [graph, *(each for each in self.graphs if each not in (graph, *rivals[MAX_GRAPHS - 1 :]))]

    def _turn_off(self, reason: str) -> None:
        self.reason, self._is_off, self.graphs, self._latest = reason, True, [], None
        self._say_once(reason)

    def _say_once(self, reason: str) -> None:
        if not self._has_said:
            print(f"cuda_graph: {self.name} runs eagerly: {reason}", file=sys.stderr)
        self._has_said = True


def _settings() -> object:
    """What torch itself holds, and a step's kernels depend on."""
    flags, precision = torch._C, getattr(torch._C, "_get_fp32_precision_getter", None)  # From torch 2.9 on
    return (
        (torch.is_grad_enabled(), torch.is_inference_mode_enabled(), torch.is_anomaly_enabled()),
        (torch.is_autocast_enabled(_GPU), torch.get_autocast_dtype(_GPU), torch.get_default_dtype()),
        precision("cuda", "matmul") if precision else flags._get_cublas_allow_tf32(),
        precision("cuda", "conv") if precision else flags._get_cudnn_allow_tf32(),
        (flags._get_cudnn_enabled(), flags._get_cudnn_deterministic(), flags._get_deterministic_algorithms()),
        (flags._get_flash_sdp_enabled(), flags._get_mem_efficient_sdp_enabled(), flags._get_cudnn_sdp_enabled()),
        (flags._len_torch_dispatch_stack(), cuda.current_device(), _global_hooks()),
    )


def _global_hooks() -> list[object]:
    return [hook for hooks in _GLOBAL_HOOKS for hook in hooks.values() if _author(hook.__module__) is not None]


_GLOBAL_HOOKS = [each for name, each in vars(torch.nn.modules.module).items() if re.match("_global.*hooks$", name)]


# ---- One graph ----


class _Part(NamedTuple):
    """The step up to its end, or up to a call of eagerly()."""

    graph: Any
    result: Any  # Or the call's arguments
    method: Callable[..., object] | None
    rebound: dict[int, Any]  # The new values of moving places
    outputs: _Outputs  # The graph's own tensors in all of that


class _Graph:
    """The step for one state. Its inputs are copied in, and its outputs are copied out."""

    def __init__(self, state: _State, settings: object, call: int) -> None:
        self.state, self.settings, self.last_call = state, settings, call
        self.is_warm, self.replays = False, 0
        self.parts: list[_Part] = []
        self.constants: list[Tensor | None] = []
        self.draws: list[tuple[Callable[[], Tensor], Tensor]] = []  # Each with the graph's copy of what it gives

    def watch(self, run: Callable[[], Any], code: _Code) -> tuple[Any, list[str]]:
        """Runs the step eagerly. Gives its result, and all that speaks against a graph."""
        state, values, known = self.state, self.state.values(), code.size
        doubts: list[str] = []
        places = values[: len(state.layouts)]
        inputs, operators = _tensors(values), _Operators(doubts, _batches(places))
        self.host = operators.host

        def call(method: Callable[..., object], args: tuple[object, ...]) -> None:
            before = state.values()
            operators.unseen(method, *args)
            is_known = id(getattr(method, "__self__", method)) in state.reached
            if not is_known or "param_groups" in code.names[""] or not all(map(is_, before, state.values())):
                doubts.append("a call of eagerly() may change what the step reads")

        with ExitStack() as stack:
            for each in filter(attrgetter("requires_grad"), inputs):
                stack.callback(each.register_hook(lambda _: doubts.append("gradients flow out of the step")).remove)
            stack.enter_context(torch.compiler.set_stance("force_eager"))  # Compiled code does not show its reads.
            for manager in (_inside(call, operators.draw), operators, _Uploads(operators.upload, operators.note)):
                stack.enter_context(manager)
            sys.setprofile(lambda *event: None if operators.is_paused else code.note(doubts, *event))
            try:
                result = run()
            finally:
                sys.setprofile(None)

        rebound = [new for old, new in zip(values, state.values()) if new is not old]
        for each in tree_leaves([result, rebound]):
            if not _is_movable(each) and not isinstance(each, _PLAIN) and id(each) not in state.reached:
                doubts.append(f"it makes a {type(each).__name__} that outlives the step")
            elif getattr(each, "grad_fn", None) and not code.has_backward:
                doubts.append("a later backward pass may need its results")
        if changed := state.difference(of_moving=False):
            doubts.append(f"{changed} inside the step")
        before, now = [*inputs, *self.host.batches], [*_tensors(values), *_batches(places)]
        if [*map(_layout, places)] != state.layouts or not all(map(is_, before, now)):
            doubts.append("it changes a list or a dict that it is given")
        if len({*map(id, self.host.batches)} - state.reached.keys()) < len(self.host.batches):
            doubts.append("it reaches a tensor on the host in two ways")
        if not operators.made or (torch.distributed.is_available() and torch.distributed.is_initialized()):
            doubts.append("it runs on the CPU, or in a job of several processes")

        # A gradient that the step sets to None first need not be copied in.
        self.fed = [at for at, each in enumerate(values) if at < len(state.layouts) or _address(each) in operators.read]
        addresses = [*map(_address, _tensors([values[at] for at in self.fed]))]
        self.changed = [at for at, each in enumerate(addresses) if each in operators.written]
        self.held = {
            at: memory for at, memory in operators.read.items() if at not in addresses or at in state.addresses
        }
        self.written, self.has_uploads = operators.written & self.held.keys(), operators.has_uploads
        if self._is_aliased(values):
            doubts.append("it changes a tensor that it reaches in two ways")
        if code.size == known and operators.trained - state.addresses - {*addresses}:
            doubts.append("it trains a tensor that Python's state does not lead to")
        return result, doubts

    def values_if_valid(self) -> list[Any] | None:
        values = self.state.values_if_unchanged()
        return None if values is None or self._is_aliased(values) else values

    def _is_aliased(self, values: list[Any]) -> bool:
        """Whether the copy of an input would miss a write to memory that it shares."""
        if not self.changed and not self.written:
            return False
        addresses = [*map(_address, _tensors([values[at] for at in self.fed]))]
        changed = {addresses[at] for at in self.changed}
        is_shared = sum(map(changed.__contains__, addresses)) > len(changed) or not self.held.keys().isdisjoint(changed)
        return is_shared or not self.written.isdisjoint(addresses)

    def warm_up(self, run: Callable[[], Any]) -> Any:
        """A real step. Libraries set up their workspaces for each stream."""

        def keep(upload: Callable[[], Tensor]) -> Tensor:
            made = upload()
            self.constants.append(made.detach().clone() if _on_gpu(made) else None)
            return made

        def call(method: Callable[..., object], args: tuple[object, ...]) -> None:
            count = len(self.constants)
            method(*args)
            del self.constants[count:]  # The capture leaves the call out, and its uploads with it.

        def draw(upload: Callable[[], Tensor]) -> Tensor:
            with torch._C.DisableTorchFunction():  # Or its upload would count twice
                return keep(upload)

        self.constants = []
        with self._on_side_stream(keep), _inside(call, draw):
            result = run()
        self.is_warm = True
        return result

    def capture(self, run: Callable[[], Any], values: list[Any], pool: Any) -> None:
        """Changes nothing, also if it fails: the GPU does none of the work, and Python's state is put back."""
        cuda.synchronize()
        cuda.empty_cache()
        self.pool, constants = pool, iter(self.constants)
        statics = [tree_map(_like, each) if at in self.fed else each for at, each in enumerate(values)]
        self.inputs = _tensors([statics[at] for at in self.fed])
        _copy(self.inputs, _tensors([values[at] for at in self.fed]))
        old = {*map(id, self.inputs), *self.state.reached}
        parts: list[_Part] = []

        def reuse(upload: Callable[[], Tensor]) -> Tensor:
            return upload() if (made := next(constants)) is None else made.clone()

        def draw(upload: Any) -> Tensor:
            cells = tuple(types.CellType(each.cell_contents) for each in upload.__closure__ or ())  # A loop may go on.
            own: Any = next(constants)
            self.draws.append((types.FunctionType(upload.__code__, upload.__globals__, closure=cells), own))
            return own.clone()  # type: ignore[no-any-return]

        def end(method: Callable[..., object] | None, result: Any) -> None:
            self.open.capture_end()
            earlier = parts[-1].rebound if parts else {}
            rebound = {at: new for at, new in enumerate(self.state.values()) if new is not statics[at] or at in earlier}
            outputs = {id(each): each for each in _tensors([result, *rebound.values()]) if id(each) not in old}
            gradients = {id(each.grad) for each in self.state.parameters}
            parts.append(_Part(self.open, result, method, rebound, _Outputs([*outputs.values()], gradients)))
            if method:
                self._begin()

        with ExitStack() as stack:
            stack.callback(self.state.restore, values)
            stack.callback(torch.set_rng_state, torch.get_rng_state())  # The host does do its work.
            self.state.put(enumerate(statics))
            for manager in (self._on_side_stream(reuse), _inside(end, draw), _undisturbed()):
                stack.enter_context(manager)
            self._begin()
            try:
                end(None, run())
            except BaseException:
                self._abandon()
                raise
            if changed := self.state.difference(of_moving=False):
                raise RuntimeError(changed)
        self.parts = parts

    def replay(self, values: list[Any], run: Callable[[], Any]) -> Any:
        draws: deque[Tensor] = deque()
        host = self.host.redo(values[: len(self.state.layouts)], self.constants)
        next(host, None)
        for upload, static in self.draws:
            draws.append(upload())
            if _layout(draws[-1]) != _layout(static):  # The eager step takes the numbers that are drawn already.
                with _inside(lambda method, args: method(*args), lambda each: draws.popleft() if draws else each()):
                    return run()
            next(host, None)
        _copy([static for _, static in self.draws], [*draws])
        self.replays += 1
        given = _tensors([values[at] for at in self.fed])
        _copy(self.inputs, given)
        for part in self.parts:
            part.graph.replay()
            statics, copies = [*self.inputs, *part.outputs.own], [*given, *part.outputs.copies()]
            _copy([given[at] for at in self.changed], [self.inputs[at] for at in self.changed])
            own = dict(zip(map(id, statics), copies))
            self.state.put((at, _swapped(own, value)) for at, value in part.rebound.items())
            result = _swapped(own, part.result)
            if part.method:
                part.method(*result)
                _copy(statics, copies)  # It may have scaled the gradients.
        return result

    def _begin(self) -> None:
        self.open = cuda.CUDAGraph()
        self.open.capture_begin(self.pool, capture_error_mode="thread_local")  # A loader's thread may pin meanwhile.

    def _abandon(self) -> None:
        try:
            self.open.capture_end()
        except RuntimeError:  # CUDA refused the capture. The allocator and the generator believe that it goes on.
            _REFUSED.append(self.open)  # The allocators may still point to it.
            with suppress(RuntimeError, AttributeError):
                torch._C._cuda_endAllocateToPool(cuda.current_device(), self.pool)
                torch._C._cuda_releasePool(cuda.current_device(), self.pool)
            self.pool = cuda.graph_pool_handle()
            self._begin()
            self.open.capture_end()

    @contextmanager
    def _on_side_stream(self, upload: Callable[[Callable[[], Tensor]], Tensor]) -> Iterator[None]:
        main, side = cuda.current_stream(), _side_stream(cuda.current_device())
        with ExitStack() as stack:
            side.wait_stream(main)
            stack.callback(main.wait_stream, side)
            self._forget_streams()
            stack.callback(self._forget_streams)
            stack.enter_context(cuda.stream(side))
            if self.has_uploads:
                stack.enter_context(torch.compiler.set_stance("force_eager"))
                stack.enter_context(_Uploads(upload))
            yield

    def _forget_streams(self) -> None:
        """A loss that the program keeps ties each parameter's gradient to its stream. Another dtype unties it."""
        for each in self.state.parameters if torch.is_grad_enabled() else ():
            data = each.data
            each.data = data.new_empty(0, dtype=torch.half if data.dtype == torch.double else torch.double)
            each.data = data


class _Spare(NamedTuple):
    tensors: list[Tensor]
    memory: list[Any]
    holders: object  # While nothing else has them


class _Outputs:
    """Allocating is slow, so the copies of small gradients are used again once the program has let go of them."""

    def __init__(self, outputs: list[Tensor], gradients: set[int]) -> None:
        small = {id(each) for each in outputs if each.nbytes <= 2**20 and not each.requires_grad} & gradients
        self._small = [each for each in outputs if id(each) in small]
        self._others = [each for each in outputs if id(each) not in small]
        self.own = [*self._small, *self._others]
        self.spare_bytes = 2 * sum(each.nbytes for each in self._small)
        self._spares: deque[_Spare] = deque()  # The latest is still each `.grad`.

    def copies(self) -> list[Tensor]:
        """A backward pass through one raises an error, and so cannot lose a gradient unnoticed."""
        spare = self._spares.popleft() if len(self._spares) == 2 else None
        if not spare or _holders(spare.tensors, spare.memory) != spare.holders:
            small = [*map(torch.empty_like, self._small)]
            memory = [*map(Tensor.untyped_storage, small)]
            spare = _Spare(small, memory, _holders(small, memory))
        self._spares.append(spare)
        copies = [*map(torch.empty_like, self._others)]
        _copy([*spare.tensors, *copies], self.own)
        refusal = partial(torch._C._functions.DelayedError, "cuda_graph: a backward pass began outside the graph", 1)
        pairs = zip(copies, self._others)
        return spare.tensors + [refusal()(copy.requires_grad_()) if own.requires_grad else copy for copy, own in pairs]


_USE_COUNT = methodcaller("_use_count")


def _holders(tensors: list[Tensor], memory: list[Any]) -> object:
    """Changes if anything else keeps one of the tensors, or a view of it, or has given it another form."""
    return (
        [*map(sys.getrefcount, tensors), *map(_USE_COUNT, tensors), *map(sys.getrefcount, memory)],
        [*map(torch._C._storage_Use_Count, map(attrgetter("_cdata"), memory)), *map(_FORM, tensors)],
    )


@cache
def _side_stream(device: int) -> Any:
    return cuda.Stream(device)


@contextmanager
def _inside(on_eagerly: Callable[..., object], on_drawn: Callable[..., Tensor]) -> Iterator[None]:
    """Libraries skip their reads from the GPU in a capture. The steps before it must take the same path."""
    is_capturing = torch.cuda.is_current_stream_capturing

    def seems_to_capture() -> bool:
        return _author(sys._getframe(1).f_globals.get("__name__")) == "" or is_capturing()

    with ExitStack() as stack:
        stack.enter_context(torch.autograd.set_multithreading_enabled(False))  # So that the backward pass is seen too
        stack.callback(vars(_thread).clear)
        _thread.eagerly, _thread.drawn = on_eagerly, on_drawn
        for module, name, stand_in in (
            (torch.cuda, "is_current_stream_capturing", seems_to_capture),
            (torch.nn.modules.transformer, "_detect_is_causal_mask", _is_said_to_be_causal),
        ):
            stack.callback(setattr, module, name, getattr(module, name))
            setattr(module, name, stand_in)
        yield


def _is_said_to_be_causal(mask: object, is_causal: bool | None = None, size: object = None) -> bool:
    """nn.Transformer reads its mask back only to choose a kernel. The mask itself gives the same result."""
    return is_causal is True


def _call(function: Callable[[], _Result]) -> _Result:
    return function()


@contextmanager
def _undisturbed() -> Iterator[None]:
    with ExitStack() as stack:
        filters: Any = warnings.filters  # After catch_warnings(), each of the step's warnings would come again.
        filters.insert(0, ignored := ("ignore", re.compile("The CUDA Graph is empty"), Warning, None, 0))
        stack.callback(filters.remove, ignored)
        if gc.isenabled():  # A finalizer may call CUDA.
            gc.disable()
            stack.callback(gc.enable)
        # What these caches hold may be freed at any time, so the graph gets its own.
        for clear in (torch.clear_autocast_cache, getattr(torch._C, "_cuda_clearCublasWorkspaces", bool)):
            clear()
            stack.callback(clear)
        yield


class _Operators(TorchDispatchMode):
    """Notes the memory that an eager step uses, and the operators that a graph cannot hold."""

    supports_higher_order_operators = True

    def __init__(self, doubts: list[str], batches: list[Tensor]) -> None:
        super().__init__()
        self.doubts, self.is_paused, self.has_uploads = doubts, False, False
        self.host = _HostWork(doubts, batches)
        self.read: dict[int | None, object] = {}  # Memory from before the step, by its address
        self.written: set[int | None] = set()
        self.trained: set[int | None] = set()
        self.made: set[int | None] = set()

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        given = [each for one in (*args, *kwargs.values()) for each in _flat(one)]
        self._noting(self.host.before_operator, op, given)
        results = _flat(result := op(*args, **kwargs))
        self._noting(self.host.note_operator, op, args, kwargs, given, results)
        self._noting(self._note, op, args, kwargs, results)
        return result

    def _noting(self, note: Callable[..., None], *args: object) -> None:
        try:
            if not self.is_paused:
                self.unseen(note, *args)
        except (RuntimeError, AttributeError):
            self.doubts.append(f"{_users_line()} is not made of plain operators on dense tensors")

    def unseen(self, function: Callable[..., _Result], *args: object) -> _Result:
        before, self.is_paused = self.is_paused, True
        try:
            return function(*args)
        finally:
            self.is_paused = before

    def note(self, name: str, given: object, result: object) -> None:
        self._noting(self.host.note_function, name, given, result)

    def upload(self, call: Any) -> Tensor:
        made: Tensor = self.unseen(call)
        self._noting(self.host.note_upload, call, made)
        if _on_gpu(made) and not self.is_paused:
            self.has_uploads = True
            self.made.add(_address(made))
            self.doubts += ["it trains a tensor that it uploads"] * made.requires_grad
        return made

    def draw(self, upload: Callable[[], Tensor]) -> Tensor:
        inner = _Operators([], [])
        made: Tensor = self.unseen(inner.follow, upload)
        self._noting(self.host.note_draw, inner.host)
        if inner.read or not _is_movable(made):
            self.doubts.append(f"the call of drawn() at {_users_line()} does more than upload a tensor")
        self.made.add(_address(made))
        return made

    def follow(self, function: Callable[[], _Result]) -> _Result:
        with self, _Uploads(_call, self.note):
            return function()

    def _note(self, op: Any, args: Any, kwargs: dict[str, Any], results: list[Tensor]) -> None:
        if op is torch.ops.aten.lift_fresh.default:  # torch.tensor() has just made its argument.
            self.made.add(_address(args[0]))
        gpu: list[Tensor] = []
        host: list[Tensor] = []
        for at, declared in enumerate(op._schema.arguments):
            for each in _flat(args[at] if at < len(args) else kwargs.get(declared.name)):
                (gpu if _on_gpu(each) else host).append(each)
                if _on_gpu(each) and _address(each) not in self.made:
                    self.read[_address(each)] = each.untyped_storage()
                    self.trained.update([_address(each)] * each.requires_grad)
                    # Batch norm writes its running statistics, and does not declare it.
                    if (declared.alias_info and declared.alias_info.is_write) or declared.name.startswith("running_"):
                        self.written.add(_address(each))
        made = [*filter(_on_gpu, results)]
        self.made |= {*map(_address, made)} - self.read.keys()
        is_copy = "copy" in op.__name__
        is_masked = op.__name__.startswith(("nonzero.", "masked_select", "_unique", "unique")) or (
            op.__name__ == "index.Tensor" and any(each.dtype == torch.bool for each in gpu[1:])
        )
        if gpu and (torch.Tag.data_dependent_output in op.tags or is_masked or (results and not made)):
            self.doubts.append(f"{_users_line()} reads a value from the GPU")
        elif made and is_copy and any(each.dim() or each.is_pinned() or "_to" in op.__name__ for each in host):
            self.doubts.append(f"{_users_line()} copies to the GPU")
        elif any(each.is_cuda and each.get_device() != cuda.current_device() for each in made):
            self.doubts.append(f"{_users_line()} runs on another GPU than the current one")


class _Upload(NamedTuple):
    number: int  # Among all of the step's
    source: Tensor
    non_blocking: bool


class _HostWork:
    """The host's operators on a batch or on random numbers, up to their upload. They run again before each replay."""

    def __init__(self, doubts: list[str], batches: list[Tensor]) -> None:
        self.doubts, self.batches = doubts, batches
        self._calls: list[Any] = []  # Operators, uploads, and None for each drawn()
        self._uploads = 0
        self._varying = {*map(_address, batches)}  # Memory with other values on each step
        self._traced = {*map(id, batches)}  # The tensors on it that a replay can make anew
        self._used: set[int | None] = set()
        self._allocated: set[int | None] = set()

    def redo(self, values: list[Any], uploaded: list[Any]) -> Iterator[None]:
        """Pauses at each drawn(), so that random numbers come in their old order."""
        now = dict(zip(map(id, self.batches), _batches(values))) if self.batches else {}
        for call in self._calls:
            if call is None:
                yield
            elif isinstance(call, _Upload):
                source = now[id(call.source)]  # Memory that is not pinned is read before the copy returns.
                uploaded[call.number].copy_(source, non_blocking=call.non_blocking or not source.is_pinned())
            else:
                op, args, kwargs, results = call
                result = op(*_swapped(now, args), **{name: _swapped(now, each) for name, each in kwargs.items()})
                now.update(zip(map(id, results), _flat(result)))

    def before_operator(self, op: Any, given: list[Tensor]) -> None:
        """The operator may overwrite the constants that it is given."""
        self._used.update(map(_address, given))
        if not any(map(_on_gpu, given)) and (self._varies(given) or _RANDOM in op.tags):
            self._keep_constants(given)

    def note_operator(self, op: Any, args: Any, kwargs: Any, given: list[Tensor], results: list[Tensor]) -> None:
        if any(map(_on_gpu, (*given, *results))):
            return self._refuse_if(self._varies(given))
        if self._varies(given) or _RANDOM in op.tags:
            is_index = op.__name__ == "index.Tensor" and all(each.dtype != torch.bool for each in given[1:])
            is_read = not is_index and not _READING.isdisjoint(op.tags)
            changed = {*map(_address, results or given)} if op._schema.is_mutable else set()
            self._refuse_if(is_read or not changed <= self._allocated)
            self._add(op, args, kwargs, results)
        if op is not torch.ops.aten.lift_fresh.default:  # That may be an array's memory.
            self._allocated |= {*map(_address, results)} - {*map(_address, given)}
        return None

    def note_upload(self, call: Any, made: Any) -> None:
        given = [each for each in tree_leaves(call.args) if isinstance(each, Tensor) and not _on_gpu(each)]
        if self._varies(given) and isinstance(made, Tensor):
            source = call.args[call.func.__name__ == "new_tensor"]
            self._refuse_if(not isinstance(source, Tensor) or source.requires_grad)
            if _on_gpu(made):
                self._calls.append(_Upload(self._uploads, source, call.keywords.get("non_blocking", False)))
            else:
                self._keep_constants(given)
                self._add(call.func, call.args, call.keywords, [made])
                self._allocated |= {_address(made)} - {*map(_address, given)}
        self._uploads += 1

    def note_draw(self, inner: _HostWork) -> None:
        self._refuse_if(not self._varying.isdisjoint(inner._used))
        self._calls.append(None)
        self._uploads += 1

    def note_function(self, name: str, given: object, result: object) -> None:
        """Some functions read a tensor with no operator."""
        if not _flat(result) and not _BLIND.fullmatch(name):
            tensors = [each for each in tree_leaves(given) if isinstance(each, Tensor) and not _on_gpu(each)]
            self._used.update(map(_address, tensors))
            self._refuse_if(self._varies(tensors))

    def _varies(self, given: list[Tensor]) -> bool:
        varying = [each for each in given if _address(each) in self._varying]
        self._refuse_if(not self._traced.issuperset(map(id, varying)))
        return bool(varying)

    def _keep_constants(self, given: list[Tensor]) -> None:
        self._calls += [(Tensor.clone, (each.clone(),), {}, [each]) for each in given if id(each) not in self._traced]

    def _add(self, op: Any, args: Any, kwargs: Any, results: list[Tensor]) -> None:
        self._calls.append((op, args, kwargs, results))
        self._traced.update(map(id, results))
        self._varying.update(map(_address, results))

    def _refuse_if(self, is_lost: bool) -> None:
        if is_lost:
            self.doubts.append(f"{_users_line()} uses the host's batch or random numbers other than by an upload")


_RANDOM = torch.Tag.nondeterministic_seeded
_READING = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
_BLIND = re.compile(r"__(get|len|setitem)__|size|dim|ndimension|numel|nelement|stride|is_(?!nonzero)\w+|get_device")


class _Uploads(TorchFunctionMode):
    """What the step uploads is computed outside the graph. Most of it follows from the state, and is a constant."""

    def __init__(self, upload: Callable[..., Tensor], note: Callable[..., None] | None = None) -> None:
        super().__init__()
        self.upload, self.note = upload, note

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, call = getattr(function, "__name__", ""), partial(function, *args, **(kwargs or {}))
        if name in ("tensor", "as_tensor", "new_tensor", "to", "cuda", "type", "type_as"):
            data = args[name == "new_tensor" :][:1]
            return self.upload(call) if data and not any(map(_on_gpu, tree_leaves(data))) else call()
        if name == "copy_" and len(args) > 1 and _on_gpu(args[0]) and _is_on_host(args[1]):
            return args[0].copy_(self.upload(partial(Tensor.to, args[1], args[0], **(kwargs or {}))))
        if name in ("__getitem__", "__setitem__") and _on_gpu(args[0]):
            index = [self._index(each, args[0].device) for each in (args[1] if type(args[1]) is tuple else args[1:2])]
            return function(args[0], tuple(index) if type(args[1]) is tuple else index[0], *args[2:])
        if function is torch.normal and len(args) == 2 and not kwargs and all(map(_on_gpu, args)):
            self.upload(partial(Tensor.new_zeros, args[0], ()))  # So that this mode is on in the capture
            mean, std = torch.broadcast_tensors(*(each.detach() for each in args))  # As torch does, without its sync
            return mean.new_empty(mean.shape).normal_().mul_(std).add_(mean)
        result = call()
        if self.note:
            self.note(name, (args, kwargs), result)
        return result

    def _index(self, index: Any, device: torch.device) -> Any:
        is_list = isinstance(index, (list, range)) and len(index) > 0 and all(type(each) is int for each in index)
        is_array = getattr(index, "ndim", 0) > 0 and not _on_gpu(index)
        return self.upload(partial(torch.as_tensor, index, device=device)) if is_list or is_array else index


# ---- What Python decided ----

_PLAIN = (type(None), bool, int, float, complex, str, bytes, range, slice, torch.dtype, torch.device)
_WRAPPERS = (tuple, frozenset, partial, property, staticmethod, classmethod, types.MethodType, types.MappingProxyType)
_STANDARD = getattr(sys, "stdlib_module_names", ())
_WORLD = {"time", "datetime", "_random", "random", "posix", "nt", "_io", "io", "_socket", "_queue"}
_EFFECTS = {"print", "input", "manual_seed", "set_state", "record", "start_new_thread", "start_joinable_thread"}
_NAMED_ATTRIBUTE = re.compile(r"""attr\([\w.]+, *["']\w+["'] *[,)]""")
_FORM = attrgetter("shape", "dtype", "requires_grad", "_backward_hooks", "_post_accumulate_grad_hooks")


class _Code:
    """The Python code that the step has run. It can read only the attributes and globals that it names."""

    def __init__(self) -> None:
        self.ran: dict[types.CodeType, str] = {}  # With its author
        self.scopes: set[tuple[types.CodeType, int]] = set()  # With the id of its globals
        self.globals: list[tuple[dict[str, Any], str, str]] = []  # With the attribute that is read at once, if any
        self.names: dict[str, set[str]] = defaultdict(set)  # Of attributes, by author
        self.open: set[object] = set()  # Types and names of objects whose attributes it picks by a computed name
        self.has_backward = False

    @property
    def size(self) -> int:
        return len(self.scopes) + len(self.open)

    def note(self, doubts: list[str], frame: types.FrameType, event: str, called: Any) -> None:
        code = frame.f_code
        if event == "call" and (code, id(frame.f_globals)) not in self.scopes:
            if (author := _author(frame.f_globals.get("__name__"))) is not None and not _measures(frame):
                self._add(frame, author)
        elif event == "c_call" and code in self.ran:
            name, owner = called.__name__, called.__module__ or _class_of(called.__self__).__module__
            self.has_backward |= name == "run_backward"
            if owner in _WORLD or name in _EFFECTS:
                doubts += [f"{_users_line()} calls {name}()"] * (not _measures(frame))
            elif name in ("getattr", "setattr", "hasattr", "vars") and not self.ran[code]:
                line = linecache.getline(code.co_filename, frame.f_lineno)
                if name == "vars" or len(_NAMED_ATTRIBUTE.findall(line)) != max(1, line.count("attr(")):
                    self._open(frame)

    def _add(self, frame: types.FrameType, author: str) -> None:
        code = frame.f_code
        self.ran[code] = author
        self.scopes.add((code, id(frame.f_globals)))
        self.names[author].update(each for each in code.co_consts if isinstance(each, str))
        if author:
            return self.names[author].update(code.co_names)
        instructions = [*dis.get_instructions(code)]
        for each, following in zip(instructions, instructions[1:]):
            if each.opname == "IMPORT_NAME":
                relative = f"{frame.f_globals.get('__package__')}.{each.argval}".rstrip(".")
                self.globals += [(sys.modules, each.argval, ""), (sys.modules, relative, "")]
            elif each.opname.endswith(("_GLOBAL", "_NAME")):
                names = frame.f_globals if each.argval in ("globals", "eval") else [each.argval]
                is_read = each.opname == "LOAD_GLOBAL" and following.opname == "LOAD_ATTR"
                field = following.argval if is_read and names is not frame.f_globals else ""
                self.globals += [(frame.f_globals, name, field) for name in names if name != "__builtins__"]
            elif each.opcode in dis.hasname:
                self.names[author].add(each.argval)
        if "__dict__" in code.co_names:
            self._open(frame)
        return None

    def _open(self, frame: types.FrameType) -> None:
        if frame.f_globals.get("__name__") != "inspect":  # It looks only at functions.
            self.open.update(frame.f_code.co_names, map(_kind, frame.f_locals.values()))


class _State:
    """A snapshot of all that the step's code can reach.

    A place is an item of a container or an attribute. Most must keep the very same object. A moving place may hold
    other tensors of the same layout on each step: it is an input of the graph, or an output. So is each gradient.
    """

    def __init__(self, roots: list[object], code: _Code, moving: set[tuple[int, object]]) -> None:
        self._code, self._is_moving = code, moving.__contains__
        self.reached: dict[int, object] = {}
        self.parameters: list[Tensor] = []
        self._tensors: list[Tensor] = []
        self._seen: set[tuple[int, object]] = set()
        self._owners: list[Any] = []  # With their keys, the places that do not move
        self._keys: list[Any] = []
        self._places: list[tuple[Any, Any]] = []
        self._probes: list[tuple[object, Callable[[], object]]] = []  # For what is compared by value
        self._sized: list[Any] = []
        self._ordered: list[Any] = []
        self._objects: list[object] = []
        self._queue: deque[tuple[object, Any]] = deque(("", each) for each in (*roots, *_global_hooks()))
        for names, name, field in code.globals:
            if name in names:
                self._global(names, name, field)
            elif not hasattr(builtins, name):
                self._probes.append((name, partial(names.__contains__, name)))
        while self._queue:
            self._visit(*self._queue.popleft())
        self.layouts = [_layout(owner[key]) for owner, key in self._places]
        self.addresses = {*map(_address, self._tensors)}
        self._fixed = [*map(getitem, self._owners, self._keys)]
        self._lacks_grad = [each.grad is None for each in self.parameters]
        self._forms, self._probed = self._describe(), [probe() for _, probe in self._probes]

    def values(self) -> list[Any]:
        """Of the moving places, and then the gradients."""
        return [*(owner[key] for owner, key in self._places), *map(attrgetter("grad"), self.parameters)]

    def values_if_unchanged(self) -> list[Any] | None:
        """This runs before every replay."""
        with suppress(LookupError):
            values, places = self.values(), len(self._places)
            if (
                [*map(_layout, values[:places])] == self.layouts
                and [each is None for each in values[places:]] == self._lacks_grad
                and all(map(is_, map(getitem, self._owners, self._keys), self._fixed))
                and self._describe() == self._forms
                and [probe() for _, probe in self._probes] == self._probed
            ):
                return values
        return None

    def put(self, values: Iterable[tuple[int, Any]]) -> None:
        places = len(self._places)
        for at, value in values:
            if at >= places:
                self.parameters[at - places].grad = value
            elif _get(*self._places[at]) is not value:
                self._places[at][0][self._places[at][1]] = value

    def restore(self, values: list[Any]) -> None:
        """A capture that failed may have stopped between a change and its undoing."""
        self.put(enumerate(values))
        for owner, key, old, _ in self._changes():
            owner[key] = old
        for each, (_, _, requires_grad, *_) in zip(self._tensors, self._forms[0]):
            if each.requires_grad != requires_grad:
                each.requires_grad_(requires_grad)

    def difference(self, *, of_moving: bool = True) -> str:
        """The first, in words."""
        names = [key for _, key, _, _ in self._changes()]
        names += [at[1] for at, old in zip(self._places, self.layouts) if of_moving and _layout(_get(*at)) != old]
        names += [key for (key, probe), old in zip(self._probes, self._probed) if probe() != old]
        if names:
            return f"`{names[0]}` changes" if isinstance(names[0], str) else "an argument or a list's item changes"
        return "a container's size or a tensor's form changes" if self._describe() != self._forms else ""

    def replaced(self, *, is_lasting: bool = False) -> set[tuple[int, object]]:
        """The places to count as moving from now on. A large tensor that lasts is worth a new capture instead."""
        return {
            _identity(owner, key)
            for owner, key, old, new in self._changes()
            if (_tensors([new]) or _layout(old) == _layout(new)) and key != "param_groups"
            if not is_lasting or sum(each.nbytes for each in _tensors([new])) < 2**20
        }

    def _changes(self) -> list[tuple[Any, Any, Any, Any]]:
        places = zip(self._owners, self._keys, self._fixed, map(_get, self._owners, self._keys))
        return [(owner, key, old, new) for owner, key, old, new in places if old is not new]

    def _describe(self) -> tuple[list[Any], ...]:
        return (
            [*map(_FORM, self._tensors)],
            [*map(Tensor.data_ptr, self._tensors), *map(len, self._sized), *map(id, map(vars, self._objects))],
            [*map(type, self._objects), *map(tuple, self._ordered)],
        )

    def _global(self, names: dict[str, Any], name: str, field: str) -> None:
        """`envs.action_space` does not depend on `envs.observations`, though the step reads `batch.observations`."""
        kind: Any = type(value := names[name])
        is_plain = kind.__getattribute__ is object.__getattribute__ and not hasattr(kind, field)
        if is_plain and field in getattr(value, "__dict__", ()) and not self._is_moving((id(names), name)):
            if (id(names), (name, ...)) not in self._seen:  # Not the bare name, which would hide a use of it whole
                self._seen.add((id(names), (name, ...)))
                self._owners.append(names)
                self._keys.append(name)
                self._objects.append(value)
            self._items(vars(value), [field])
        else:
            self._items(names, [name])

    def _items(self, owner: Any, keys: Iterable[Any]) -> None:
        for key in keys:
            if (id(owner), key) in self._seen:
                continue
            self._seen.add((id(owner), key))
            if self._is_moving(_identity(owner, key)):
                self._places.append((owner, key))
                fixed = (each for each in tree_leaves(owner[key]) if not _is_movable(each) and not _is_on_host(each))
                self._queue += ((key, each) for each in fixed)
            else:
                self._owners.append(owner)
                self._keys.append(key)
                self._queue.append((key, owner[key]))
        if len(self._keys) > 200_000:
            raise OverflowError("it can reach too many values")

    def _visit(self, key: object, value: Any) -> None:
        if type(value) in _PLAIN or id(value) in self.reached:
            return
        self.reached[id(value)] = value
        module = value.__name__ if isinstance(value, types.ModuleType) else _class_of(value).__module__
        if isinstance(value, _Fields):
            self._items(value, value.target.__code__.co_freevars)
        elif isinstance(value, types.FunctionType):
            if value.__code__ in self._code.ran:
                self._queue += [(key, _Fields(value)), (key, value.__defaults__), (key, value.__kwdefaults__)]
                self._attributes(key, value)
        elif _author(module) is None or module in ("sys", "_thread", "_abc") or isinstance(value, IOBase):
            return
        elif isinstance(value, (type, types.ModuleType)):
            if not _author(module) and module != "builtins":
                self._attributes(key, value)
        elif isinstance(value, torch.jit.ScriptModule):
            raise TypeError("TorchScript hides that of a module")
        elif isinstance(value, Iterator):
            self._probes.append((key, object))  # Its position cannot be seen, so it counts as always changed.
        else:
            self._contents(key, value)
            self._attributes(key, value)

    def _contents(self, key: object, value: Any) -> None:
        if _on_gpu(value) and value.layout != torch.strided:
            raise TypeError("it can reach a sparse tensor")
        if _on_gpu(value):
            self._tensors.append(value)
            self._queue += [(key, value._backward_hooks), (key, value._post_accumulate_grad_hooks)]
            if value.is_leaf and (value.requires_grad or value.grad is not None):
                self.parameters.append(value)
        elif isinstance(value, (dict, list, deque)):
            (self._ordered if isinstance(value, dict) and len(value) > 1 else self._sized).append(value)
            self._items(value, [*value] if isinstance(value, dict) else range(len(value)))
        elif isinstance(value, torch.optim.Optimizer):  # A scheduler changes settings that the step does not read.
            for group in value.param_groups:
                self.reached[id(group)] = group
                self._items(group, group.keys() & (self._code.names[""] | self._code.names["torch.optim"]))
        elif isinstance(value, weakref.ref):
            self._queue.append((key, value()))
        elif isinstance(value, _WRAPPERS):
            self._queue += ((key, each) for each in gc.get_referents(value))
        elif isinstance(value, set):
            self._probes.append((key, value.copy))
            self._queue += ((key, each) for each in value)
        elif callable(value) or isinstance(value, types.GetSetDescriptorType):
            self._queue.append((key, value.__self__ if "__self__" in dir(value) else None))
        elif isinstance(value, Tensor) or not (hasattr(value, "__dict__") or hasattr(value, "__slots__")):
            self._probes.append((key, partial(_fingerprint, value)))  # An array, or a generator of random numbers

    def _attributes(self, key: object, value: Any) -> None:
        classes = _class_of(value).__mro__
        authors = {"", *(_author(each.__module__) or "" for each in classes)}
        authors -= {"torch"} if isinstance(value, torch.optim.Optimizer) else set()
        is_open = _kind(value) in self._code.open or key in self._code.open
        # A class's attributes count for its objects too.
        own = [each for each in classes if _author(each.__module__) == "" and each.__module__ != "builtins"]
        for owner in [value] * isinstance(getattr(value, "__dict__", None), dict) + own:
            fields = gc.get_referents(vars(owner))[0] if isinstance(owner, type) else vars(owner)
            names = [
                name
                for name, field in fields.items()
                if any(name in self._code.names[each] for each in authors)
                or (isinstance(field, types.FunctionType) if name.startswith("__") else is_open)
                if not isinstance(field, types.FunctionType) or _author(field.__globals__.get("__name__")) is not None
            ]
            slots = [name for name in names if isinstance(fields[name], types.MemberDescriptorType)]
            self._items(_Fields(value), slots if owner is not value else ())
            self._items(fields, [name for name in names if name not in slots and name != "__dict__"])
            if (id(fields), ...) not in self._seen:  # An attribute may be added, or all may be replaced at once.
                self._seen.add((id(fields), ...))
                self._sized.append(fields)
                self._objects += [owner] * (not isinstance(owner, type))


class _Fields:
    """An object's attributes, or the variables that a function closes over, as items."""

    def __init__(self, target: Any) -> None:
        self.target = target

    def __getitem__(self, key: str) -> Any:
        try:
            return getattr(*self._find(key))
        except (AttributeError, ValueError):  # Not set
            return ...

    def __setitem__(self, key: str, value: Any) -> None:
        setattr(*self._find(key), value)

    def _find(self, key: str) -> tuple[Any, str]:
        if isinstance(self.target, types.FunctionType):
            return (self.target.__closure__ or ())[self.target.__code__.co_freevars.index(key)], "cell_contents"
        return self.target, key


def _get(owner: Any, key: Any) -> Any:
    try:
        return owner[key] if not isinstance(owner, dict) or key in owner else ...
    except LookupError:
        return ...


def _identity(owner: Any, key: object) -> tuple[int, object]:
    return id(getattr(owner.target, "__code__", owner.target) if isinstance(owner, _Fields) else owner), key


def _layout(value: Any) -> object:
    """Equal for two values if one graph serves both."""
    if _is_movable(value) or _is_on_host(value):
        return value.shape, value.stride(), value.dtype, value.device, value.requires_grad
    if isinstance(value, (*_PLAIN, types.MethodType)):
        return type(value), value
    if type(value) in (tuple, list):
        return type(value), *map(_layout, value)
    leaves, tree = tree_flatten(value)
    return id(value) if tree.is_leaf() else (tree, *map(_layout, leaves))


def _fingerprint(value: Any) -> object:
    if getattr(value, "nbytes", 0) > 2**20:
        raise OverflowError("it can reach a large array on the host")
    if isinstance(value, Tensor):
        return value.dtype, repr(value.tolist())
    if type(value).__name__ == "ndarray" and not value.dtype.hasobject:  # Much faster than pickling it
        return value.dtype, value.shape, value.tobytes()
    if isinstance(value, ContextVar):
        return id(value.get(None))
    try:
        return pickle.dumps(value)
    except TypeError:  # An extension's object may hide any state.
        if type(value).__module__ not in (*_STANDARD, "torch._C"):
            raise
    return None


def _author(module: str | None) -> str | None:
    """Whose code it is: empty for the program's and other libraries', None for what is not watched."""
    parts = (module or "").split(".")
    if module in UNWATCHED or parts[0] in UNWATCHED:
        return None
    return "torch.optim" if parts[:2] == ["torch", "optim"] else "torch" if parts[0] == "torch" else ""


def _measures(frame: Any) -> bool:
    """Whether it is the standard library at work for code that is not watched."""
    while (name := frame.f_globals.get("__name__", "")).partition(".")[0] in _STANDARD and frame.f_back:
        frame = frame.f_back
    return _author(name) is None


def _kind(value: Any) -> object:
    return value if isinstance(value, types.ModuleType) else type(value)


def _class_of(value: Any) -> type:
    return value if isinstance(value, type) else type(value)


def _users_line(frames: Iterable[tuple[types.FrameType, int]] | None = None) -> str:
    for frame, line in frames or traceback.walk_stack(sys._getframe()):
        if _author(name := frame.f_globals.get("__name__", "")) == "" and name.partition(".")[0] not in _STANDARD:
            return f"{os.path.basename(frame.f_code.co_filename)}:{line}"
    return "the step"


# ---- Tensors ----


def _on_gpu(value: Any) -> bool:
    return isinstance(value, Tensor) and value.device.type == _GPU


def _is_movable(value: Any) -> bool:
    """Whether a copy can stand in for it. One cannot for a parameter."""
    return type(value) is Tensor and _on_gpu(value) and not (value.requires_grad and value.is_leaf)


def _is_on_host(value: Any) -> bool:
    """Whether it could be a batch. A lone number is more likely a setting."""
    return type(value) is Tensor and not _on_gpu(value) and value.dim() > 0 and not value.requires_grad


def _batches(values: list[Any]) -> list[Tensor]:
    return [*filter(_is_on_host, tree_leaves(values))]


def _address(value: Tensor | None) -> int | None:
    return None if value is None or value.layout != torch.strided else value.untyped_storage().data_ptr() or id(value)


def _flat(value: Any) -> list[Tensor]:
    return [each for each in (value if isinstance(value, (list, tuple)) else [value]) if isinstance(each, Tensor)]


def _tensors(values: list[Any]) -> list[Tensor]:
    leaves: Iterable[Any] = ([each] if each is None or type(each) is Tensor else tree_leaves(each) for each in values)
    return [leaf for each in leaves for leaf in each if _is_movable(leaf)]


def _swapped(own: dict[int, Tensor], value: Any) -> Any:
    if id(value) in own or isinstance(value, (Tensor, *_PLAIN)):
        return own.get(id(value), value)
    if type(value) in (tuple, list):
        return type(value)(_swapped(own, each) for each in value)
    return tree_map(lambda each: own.get(id(each), each), value)


def _like(value: Any) -> Any:
    return value.new_empty_strided(value.shape, value.stride()) if _is_movable(value) else value


def _copy(targets: list[Tensor], sources: list[Tensor]) -> None:
    """With one launch for each dtype. That launch is slow, so a few tensors go one by one."""
    if not targets:
        return
    with torch.no_grad():
        if len(targets) <= 3:
            for target, source in zip(targets, sources):
                target.copy_(source)
            return
        for dtype in {each.dtype for each in targets}:
            torch._foreach_copy_([x for x in targets if x.dtype is dtype], [x for x in sources if x.dtype is dtype])
