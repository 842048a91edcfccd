"""Stands in for `torch.cuda` in the helper, so that its logic runs on a CPU.

Like a real graph, this one replays the operators that it recorded, on the same memory and with the same numbers.
"""

from contextlib import nullcontext
from types import SimpleNamespace

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

HOST = None  # A test may name a dtype that stands for the host's memory.


def _tensors(tree):
    return [each for each in tree_leaves(tree) if isinstance(each, torch.Tensor)]


class Graph(TorchDispatchMode):
    def capture_begin(self, pool, capture_error_mode):
        self.calls, self.before, self.random = [], {}, torch.get_rng_state()
        self.__enter__()

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        given = _tensors([args, kwargs])
        if HOST and (given or kwargs.get("dtype") == HOST) and all(each.dtype == HOST for each in given):
            return op(*args, **kwargs)
        if {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & {*op.tags} and "index" not in str(op):
            raise RuntimeError("called a synchronizing CUDA operation")
        memory = {each.untyped_storage().data_ptr(): each.untyped_storage() for each in _tensors([args, kwargs])}
        self.before |= {at: (each, each.clone()) for at, each in memory.items() if at not in self.before}
        given = tree_map_only(torch.Tensor, torch.Tensor.detach, (args, kwargs))
        result = op(*args, **kwargs)
        if op.namespace == "aten":
            made = [each.detach() for each in _tensors(result)]
            self.calls.append(
                (op, *given, [None if each.untyped_storage().data_ptr() in memory else each for each in made])
            )
        return result

    def capture_end(self):
        self.__exit__(None, None, None)
        torch.set_rng_state(self.random)
        for memory, old in self.before.values():
            memory.copy_(old)

    def replay(self):
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            for op, args, kwargs, made in self.calls:
                if torch.Tag.inplace_view not in op.tags:
                    for old, new in zip(made, _tensors(op(*args, **kwargs)), strict=True):
                        if old is not None:
                            old.copy_(new)


def _nothing(*_):
    return 0


_STREAM = SimpleNamespace(wait_stream=_nothing)
CUDA = SimpleNamespace(
    CUDAGraph=Graph,
    Stream=lambda _: _STREAM,
    current_stream=lambda: _STREAM,
    stream=nullcontext,
    is_initialized=lambda: True,
    mem_get_info=lambda: (2**30, 2**30),
    memory_snapshot=list,
    current_device=lambda: -1,
    **dict.fromkeys(["synchronize", "empty_cache", "graph_pool_handle"], _nothing),
)
