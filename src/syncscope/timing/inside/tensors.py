"""Takes a few values from a script's tensors without disturbing it."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch

_STRIDE = 2_147_483_647  # A prime, so that the samples fall in every row and column


def is_coarse(parameter: torch.Tensor) -> bool:
    """Whether products with it are rounded to 16 bits or to TF32."""
    if parameter.element_size() < 4 or not parameter.is_cuda:
        return parameter.element_size() < 4
    try:
        return bool(torch.backends.cuda.matmul.allow_tf32 or (parameter.dim() > 2 and torch.backends.cudnn.allow_tf32))
    except RuntimeError:  # The script has set `fp32_precision`, after which torch refuses to say.
        return True


def is_plain(tensor: Any) -> bool:
    """Not sharded, sparse, nested, fake or under vmap, where indexing may fail or communicate."""
    return (
        type(tensor) in (torch.Tensor, torch.nn.Parameter)
        and tensor.layout == torch.strided
        and not (tensor.is_meta or tensor.is_nested or tensor.is_quantized)
        and not torch._C._functorch.is_functorch_wrapped_tensor(tensor)
        and tensor.numel() > 0
        and (tensor.element_size() > 1 or not tensor.is_floating_point())
        and not torch._C._get_tracing_state()
    )


def tensors_in(value: object) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield from [value] if is_plain(value) else []
    elif isinstance(value, Mapping | list | tuple):
        for each in value.values() if isinstance(value, Mapping) else value:
            yield from tensors_in(each)


def sample(tensor: torch.Tensor, count: int) -> torch.Tensor:
    """The same places whatever the memory layout, with no random number drawn and no copy from the host."""
    tensor = tensor.detach()
    tensor = torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor
    size = tensor.numel()
    return tensor.take(torch.arange(min(count, size), device=tensor.device) * _STRIDE % size)
