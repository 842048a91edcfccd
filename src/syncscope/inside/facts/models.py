"""The modules that are made, and the calls of those that no other module calls."""

import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.nn import Module

from syncscope.inside import generators
from syncscope.inside.facts.events import Events
from syncscope.inside.facts.hooks import Hooks, Look
from syncscope.inside.facts.memory import Keeping
from syncscope.inside.facts.origins import Origin, Register, origin_of
from syncscope.inside.facts.user_frames import Stack, UserFrames
from syncscope.inside.facts.values import described, dtype_name, tensors_in, type_name

_MOST_MODELS, _MOST_CALLS, _MOST_CHILDREN = 64, 32, 32
_LOOKS_FOR_RANDOMNESS = 3
_METRICS = {"torchmetrics.metric.Metric", "torchmetrics.collections.MetricCollection"}
_WRAPPERS = {
    "DistributedDataParallel": "ddp",
    "DataParallel": "data-parallel",
    "FullyShardedDataParallel": "fsdp",
    "FSDPModule": "fsdp",
    "OptimizedModule": "compile",
    "ScriptModule": "script",
    "CheckpointWrapper": "checkpointing",
}
_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")


@dataclass
class _Calls:
    through: str
    inputs: dict[str, Any]
    output: dict[str, Any] | None = None
    count: int = 0
    modes: set[tuple[bool, bool, str | None]] = field(default_factory=set)  # Training, gradients, autocast
    shapes: set[tuple[Any, ...]] = field(default_factory=set)
    outputs: Keeping = field(default_factory=lambda: Keeping(2))


@dataclass(eq=False)
class Model:
    origin: Origin
    is_copy: bool = False
    is_random: bool | None = None
    calls: dict[Stack, _Calls] = field(default_factory=dict)
    fields: dict[str, Any] = field(default_factory=dict)
    owner: "Model | None" = None
    parameter_ids: frozenset[int] = frozenset()


class _Thread(threading.local):
    calling: Model | None = None
    is_in_method = False


class Models:
    def __init__(self, user_frames: UserFrames, events: Events) -> None:
        self.listed: list[Model] = []
        self._user_frames, self._events = user_frames, events
        self._modules = Register[Model]()
        self._called: dict[Model, None] = {}
        self._metrics: dict[tuple[Stack, Model], None] = {}
        self._thread = _Thread()
        self._is_main_calling = False

    @property
    def calling(self) -> Model | None:
        return self._thread.calling

    @property
    def is_in_method(self) -> bool:
        """Such as `to`, whose copies are not the step's."""
        return self._thread.is_in_method

    def follow(self, hooks: Hooks) -> None:
        hooks.around(Module, "__init__", self._made)
        hooks.around(Module, "__setstate__", self._copy_made)
        hooks.around(Module, "__getstate__", self._noting("copies", every=True))
        hooks.around(Module, "load_state_dict", self._noting("resumed"))

    def watch(self, hooks: Hooks) -> None:
        hooks.around(Module, "__call__", self._call)
        hooks.around(Module, "state_dict", self._noting("saved", every=True))
        for name in ("to", "cuda"):
            hooks.around(Module, name, self._noting("moved"))

    def begin_turn(self) -> None:
        for model in self._called:
            for calls in model.calls.values():
                calls.outputs.begin_turn()

    def _entry(self, module: Module) -> Model:
        return self._modules.get(module) or self._modules.add(module, Model(Origin(type(module))))

    def _made(self, module: Module, *_: object, **__: object) -> None:
        self._modules.add(module, Model(origin_of(module, self._user_frames)))

    def _copy_made(self, module: Module, _state: object) -> None:
        where = self._user_frames.here()
        self._modules.add(module, Model(Origin(type(module), where.stack, where.through), is_copy=True))

    def _noting(self, use: str, *, every: bool = False) -> Look:
        """`every` takes in the calls for a module's parts."""

        def note(module: Module, *_: object, **__: object) -> Callable[[Any], None] | None:
            is_inner = self._thread.is_in_method
            if every or not is_inner:
                self._entry(module).origin.note(use, self._user_frames.here().stack)
            if is_inner:
                return None
            self._thread.is_in_method = True
            return lambda _: setattr(self._thread, "is_in_method", False)

        return note

    def _call(self, module: Module, /, *args: Any, **kwargs: Any) -> Callable[[Any], None] | None:
        is_main = threading.current_thread() is threading.main_thread()
        # Not DataParallel's replicas, nor a forward pass that autograd computes again.
        is_inner = self._thread.calling or (self._is_main_calling and not is_main)
        if is_inner or torch._C._current_graph_task_id() != -1 or self._events.is_crowded:
            return None
        model, where = self._entry(module), self._user_frames.here()
        calls, states = None, None
        if not _METRICS.isdisjoint(map(type_name, type(module).__mro__)):
            self._metrics[where.stack, model] = None
            self._events.add("metric", where, model, module)
        elif self._has_room(model, where.stack):
            inputs = {**{str(at): each for at, each in enumerate(args)}, **kwargs}
            if where.stack not in model.calls:
                model.calls[where.stack] = _Calls(where.through, {key: described(each) for key, each in inputs.items()})
            self._called[model] = None
            self._events.add("call", where, model, module)
            calls = model.calls[where.stack]
            calls.count += 1
            calls.modes.add((module.training, torch.is_grad_enabled(), _autocast()))
            calls.shapes.add(tuple(None if each.is_nested else each.shape for each in tensors_in(inputs)))
            calls.outputs.begin_turn()
            states = (
                generators.states_on_all_gpus() if module.training and calls.count <= _LOOKS_FOR_RANDOMNESS else None
            )

        def returned(output: object) -> None:
            self._thread.calling = None
            self._is_main_calling &= not is_main
            if calls:
                calls.output = calls.output or described(output)
                calls.outputs.follow(output)
            if states:
                model.is_random = model.is_random or bool(generators.advanced(states, generators.states_on_all_gpus()))

        self._thread.calling = model
        self._is_main_calling |= is_main
        return returned

    def _has_room(self, model: Model, stack: Stack) -> bool:
        has_place = model in self._called or len(self._called) < _MOST_MODELS
        return has_place and (stack in model.calls or len(model.calls) < _MOST_CALLS)

    def describe(self) -> None:
        """Notes what the modules are like now: they may be gone when the facts are stored."""
        alive = {model: module for module, model in self._modules.alive() if "_modules" in vars(module)}
        parents = {id(child): module for module in alive.values() for child in _children(module)}
        roots = [model for model, module in alive.items() if id(module) not in parents and _has_parameters(module)]
        wrapped = [
            self._entry(child)
            for module in alive.values()
            if _wrapper_kinds(module) - {"script", "checkpointing"} and len(module._modules) == 1
            for child in _children(module)
        ]
        self.listed = list(dict.fromkeys([*self._called, *roots[:_MOST_MODELS], *wrapped[:_MOST_MODELS]]))
        for model in self.listed:
            if (module := alive.get(model)) is not None:
                model.parameter_ids = frozenset(map(id, module.parameters()))
                model.fields = self._fields(module)
                outer = module
                while (outer := parents.get(id(outer))) is not None and outer is not module:
                    model.fields["wrappers"] = sorted({*model.fields["wrappers"], *_wrapper_kinds(outer)})
                    if "name" not in model.fields and self._entry(outer) in self.listed:
                        model.owner = self._entry(outer)
                        model.fields["name"] = next(name for name, each in outer.named_modules() if each is module)

    def _fields(self, module: Module) -> dict[str, Any]:
        parameters, modules = _parameters(module), list(module.modules())
        children = [
            {
                "name": name,
                "type": type_name(type(child)),
                "parameters": sum(each.numel() for each in _parameters(child)),
                "stack": self._user_frames.stored(self._entry(child).origin.stack),
            }
            for name, child in list(module.named_children())[:_MOST_CHILDREN]
        ]
        return {
            "parameters": sum(each.numel() for each in parameters),
            "trainable": sum(each.numel() for each in parameters if each.requires_grad),
            "dtypes": sorted({dtype_name(each.dtype) for each in parameters}),
            "devices": sorted({each.device.type for each in parameters}),
            "layers": dict(Counter(type_name(type(each)) for each in modules)),
            "children": children,
            "wrappers": sorted({kind for each in modules for kind in _wrapper_kinds(each)}),
            "has_hooks": any(vars(each).get(name) for each in modules for name in _HOOKS),
        }

    def stored(self, trainers_of: Callable[[frozenset[int]], list[int]]) -> list[dict[str, Any]]:
        return [
            {
                **model.fields,
                "origin": model.origin.stored(self._user_frames),
                "owner": self.listed.index(model.owner) if model.owner in self.listed else None,
                "calls": [self._stored_calls(model, stack) for stack in model.calls],
                "optimizers": trainers_of(model.parameter_ids),
                "is_copy": model.is_copy,
                "is_random": model.is_random,
                "moved": model.origin.stacks("moved", self._user_frames),
            }
            for model in self.listed
        ]

    def _stored_calls(self, model: Model, stack: Stack) -> dict[str, Any]:
        calls = model.calls[stack]
        training, grad_enabled, autocast = (sorted(set(each), key=str) for each in zip(*calls.modes, strict=True))
        return {
            "stack": self._user_frames.stored(stack),
            "through": calls.through,
            "holder": self._events.holder(stack, model),
            "per_step": self._events.per_step("call", model, stack),
            "training": training,
            "grad_enabled": grad_enabled,
            "autocast": autocast,
            "inputs": calls.inputs,
            "input_shapes": len(calls.shapes),
            "output": calls.output,
            "output_kept": calls.outputs.is_kept,
        }

    def stored_metrics(self) -> list[dict[str, Any]]:
        return [
            {
                "type": type_name(metric.origin.kind),
                "stack": self._user_frames.stored(stack),
                "holder": self._events.holder(stack, metric),
                "per_step": self._events.per_step("metric", metric, stack),
            }
            for stack, metric in self._metrics
        ]


def _children(module: Module) -> list[Module]:
    return [each for _, each in module._modules.items() if each is not None]


def _parameters(module: Module) -> list[torch.Tensor]:
    return [each for each in module.parameters() if not torch.nn.parameter.is_lazy(each)]


def _has_parameters(module: Module) -> bool:
    return next(module.parameters(), None) is not None


def _wrapper_kinds(module: Module) -> set[str]:
    own = vars(module)
    kinds = {_WRAPPERS[each.__name__] for each in type(module).__mro__ if each.__name__ in _WRAPPERS}
    if own.get("_compiled_call_impl") or hasattr(own.get("forward"), "_torchdynamo_orig_callable"):
        kinds.add("compile")
    return kinds | {"checkpointing"} if own.get("gradient_checkpointing") is True else kinds


def _autocast() -> str | None:
    bindings: Any = torch
    if bindings.is_autocast_enabled():
        getter = getattr(bindings, "get_autocast_dtype", None)  # From torch 2.4
        return dtype_name(getter("cuda") if getter else bindings.get_autocast_gpu_dtype())
    if hasattr(bindings, "get_autocast_dtype"):
        return dtype_name(bindings.get_autocast_dtype("cpu")) if bindings.is_autocast_enabled("cpu") else None
    return dtype_name(bindings.get_autocast_cpu_dtype()) if bindings.is_autocast_cpu_enabled() else None
