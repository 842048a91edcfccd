"""Folds a tensor into a few numbers that depend on all its values, and keep the distance between two tensors.

Each value gets a fixed random sign and is added to one of 16 sums. No random generator is used, and nothing syncs.
"""

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

_SUMS, _WIDTH = 16, 1024
_MOST_AT_ONCE = 2**24  # Values. This bounds the memory that a sketch takes.


def plain(tensor: Any) -> torch.Tensor | None:
    """This rank's values. None for a tensor that is sparse, nested, fake or traced, where indexing may fail."""
    tensor = getattr(tensor, "_local_tensor", tensor)
    is_plain = (
        type(tensor) in (torch.Tensor, torch.nn.Parameter)
        and tensor.layout == torch.strided
        and not (tensor.is_meta or tensor.is_nested or tensor.is_quantized)
        and not torch._C._functorch.is_functorch_wrapped_tensor(tensor)
        and tensor.numel() > 0
        and tensor.untyped_storage().size() > 0  # FSDP frees what it has gathered.
        and (tensor.element_size() > 1 or not tensor.is_floating_point())
    )
    return tensor.detach() if is_plain else None


def tensors_in(value: object, name: str = "") -> Iterator[tuple[str, torch.Tensor]]:
    """Each with the indexes and keys that lead to it."""
    if isinstance(value, torch.Tensor):
        if (tensor := plain(value)) is not None:
            yield name, tensor
    elif isinstance(value, Mapping | list | tuple):
        for key, each in value.items() if isinstance(value, Mapping) else enumerate(value[:16]):
            yield from tensors_in(each, f"{name}[{key!r}]")


def rounding_of(tensor: torch.Tensor) -> float:
    """The relative gap between two neighbouring values of its type."""
    return float(torch.finfo(tensor.dtype).eps) if tensor.is_floating_point() else 0.0


def sketch_each(tensors: Sequence[torch.Tensor]) -> torch.Tensor:
    """A row for each: its norm, and then its sketch. They must share a device."""
    columns, norms = [], []
    for tensor in tensors:
        values = _flat(tensor)
        values = values if values.is_floating_point() else values.float()
        columns.append(_columns(values[:: math.ceil(len(values) / _MOST_AT_ONCE)], 0))
        norms.append(torch.linalg.vector_norm(values, dtype=torch.float64 if values.is_cpu else None).double())
    return torch.cat([torch.stack(norms)[:, None], _folded(torch.stack(columns))], 1)


def sketch_rows(rows: torch.Tensor, first_row: int, most_in_a_row: int) -> torch.Tensor:
    """The count of values, their sum, the sum of their squares, and their sketch.

    These add up over the parts of a batch, so that it makes no difference how a batch is split.
    """
    while rows.dim() > 1 and rows[0].numel() > most_in_a_row:
        longest = max(range(1, rows.dim()), key=rows.size)
        rows = rows[(slice(None),) * longest + (slice(None, None, 3),)]
    values = _flat(rows).double().nan_to_num(0, 0, 0)
    count = torch.full((), len(values), dtype=torch.float64, device=values.device)
    moments = torch.stack([count, values.sum(), values.square().sum()])
    return torch.cat([moments, _folded(_columns(values, first_row * len(values) // len(rows)))])


def _flat(tensor: torch.Tensor) -> torch.Tensor:
    """In the same order whatever the memory layout. Apple's GPUs have no float64."""
    tensor = tensor.cpu() if tensor.device.type == "mps" else tensor
    return (torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor).reshape(-1)


def _columns(values: torch.Tensor, offset: int) -> torch.Tensor:
    first, before = divmod(offset, _WIDTH)
    if any(padding := (before, -(before + len(values)) % _WIDTH)):
        values = torch.nn.functional.pad(values, padding)
    rows = values.reshape(-1, _WIDTH)
    signs = _signs(1 << max(first + len(rows), _WIDTH).bit_length(), values.device)
    return (rows * signs[first : first + len(rows), None]).sum(0, dtype=torch.float64)


def _folded(columns: torch.Tensor) -> torch.Tensor:
    signs = _signs(2 * _WIDTH, columns.device)[_WIDTH:]
    return (columns * signs).reshape(*columns.shape[:-1], -1, _SUMS).sum(-2)


@functools.cache
def _signs(count: int, device: torch.device) -> torch.Tensor:
    mixed = torch.arange(1, count + 1, device=device) * 2_654_435_761 % 2**31
    mixed = (mixed ^ mixed >> 15) * 1_597_334_677 % 2**31
    return ((mixed >> 19 & 1) * 2 - 1).to(torch.int8)
