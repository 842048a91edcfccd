"""What a collective's event says about it."""

import functools
import math
import re

import msgspec

from syncscope.read.events import DECODE_ERRORS, Args
from syncscope.read.values import to_int, to_text
from syncscope.trace import CollectiveInfo

PARAMETER_RECORD = "record_param_comms"
HOST_SPAN = re.compile(r"(?:nccl|gloo|xccl|ucc|mpi):(?!:)(\w*)")
KERNEL = re.compile(r"(?:void )?(?:\w+::)*(?:[nr]ccl(?:Dev|Symk?)?(?:Kernel|_|[A-Z]\w*Kernel)|mscclKernel)")

_ELEMENT_BYTES = {
    **dict.fromkeys(["bool", "byte", "char", "unsigned char", "signed char"], 1),
    **dict.fromkeys(["half", "bfloat16", "short", "short int"], 2),
    **dict.fromkeys(["float", "int"], 4),
    **dict.fromkeys(["double", "long", "long int", "complexfloat"], 8),
    "complexdouble": 16,
}


def may_describe_collective(name: str) -> bool:
    return name == PARAMETER_RECORD or bool(HOST_SPAN.match(name) or KERNEL.match(name))


def collective_info(name: str, args: Args) -> CollectiveInfo | None:
    if args.collective is not None:
        elements = max(to_int(args.elements_in) or 0, to_int(args.elements_out) or 0)
        return CollectiveInfo(
            operation=to_text(args.collective) or None,
            group=to_text(args.group) or None,
            group_ranks=_ranks(str(args.group_ranks or "")),
            nbytes=_size(elements, to_text(args.dtype)),
        )
    if span := HOST_SPAN.match(name):
        return CollectiveInfo(operation=span[1] or None, nbytes=_input_size(args))
    return None


@functools.lru_cache(maxsize=256)
def _ranks(listed: str) -> tuple[int, ...]:
    # Long lists are shortened with an ellipsis, and a part of a group would pass for a smaller group.
    return () if "..." in listed else tuple(int(rank) for rank in re.findall(r"[0-9]{1,9}", listed))


def _size(elements: int, dtype: str) -> int | None:
    dtype = dtype.lower().removeprefix("c10::")
    element_bytes = 1 if dtype.startswith("float8") else _ELEMENT_BYTES.get(dtype)
    return elements * element_bytes if element_bytes and 0 < elements < 2**56 else None


def _input_size(args: Args) -> int | None:
    try:
        shapes = msgspec.json.decode(args.input_dims, type=list[list[int]])
        dtypes = msgspec.json.decode(args.input_types, type=list[str])
    except DECODE_ERRORS:
        return None
    sizes = [_size(math.prod(shape[:64]), dtype) for shape, dtype in zip(shapes, dtypes, strict=False)]
    return sum(size or 0 for size in sizes) or None
