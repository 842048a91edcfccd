"""What a collective's event says about it."""

import functools
import math
import re

import msgspec

from syncscope.read.decoding.events import DECODE_ERRORS, Args
from syncscope.read.decoding.values import to_int, to_text
from syncscope.trace import Code, CollectiveInfo

PARAMETER_RECORD = "record_param_comms"
MESSAGE_OPERATORS = ("c10d::send", "c10d::recv_")
HOST_SPAN = re.compile(r"(?:nccl|gloo|xccl|ucc|mpi):(?!:)(\w*)")
_LIBRARY_KERNEL = re.compile(r"(?:void )?(?:\w+::)*(?:[nr]ccl(?:Dev|Symk?)?(?:Kernel|_|[A-Z]\w*Kernel)|mscclKernel)")
# Those of DeepEP, vLLM, SGLang and TensorRT-LLM. A name may be mangled, so this is searched for.
_CUSTOM_KERNEL = re.compile(
    r"deep_ep.{0,40}(?:dispatch(?!_layout)|combine|notify|barrier)"
    r"|cross_device_reduce|quickreduce|mscclpp.{0,40}all_?(?:reduce|gather)"
    r"|(?:(?:one|two)_?shot|multimem|lamport)_?all_?reduce|all_?reduce_?(?:fusion_kernel|\w{0,20}(?:one|two)_?shot)"
    r"|lowPrecision\w{0,20}AllReduce|userbuffers_fp\d+_sum|moe_?all_?to_?all|moeA2A(?:Dispatch|Combine)",
    re.IGNORECASE,
)

_ELEMENT_BYTES = {
    **dict.fromkeys(["bool", "byte", "char", "unsigned char", "signed char"], 1),
    **dict.fromkeys(["half", "bfloat16", "short", "short int"], 2),
    **dict.fromkeys(["float", "int"], 4),
    **dict.fromkeys(["double", "long", "long int", "complexfloat"], 8),
    "complexdouble": 16,
}


class Operation(Code):
    """What a collective does, however it is spelt."""

    OTHER = 0
    ALL_REDUCE = 1
    REDUCE_SCATTER = 2
    REDUCE = 3
    ALL_GATHER = 4
    BROADCAST = 5
    ALL_TO_ALL = 6
    SEND = 7
    RECEIVE = 8
    SEND_OR_RECEIVE = 9  # NCCL's one kernel for sends, receives and all-to-alls
    BARRIER = 10


# The first that fits wins.
_OPERATIONS = {
    "barrier": Operation.BARRIER,
    "reducescatter": Operation.REDUCE_SCATTER,
    "allreduce|crossdevicereduce|quickreduce|userbuffers": Operation.ALL_REDUCE,
    "allgather": Operation.ALL_GATHER,
    "alltoall|deepep|moea2a": Operation.ALL_TO_ALL,
    "broadcast": Operation.BROADCAST,
    "sendrecv": Operation.SEND_OR_RECEIVE,
    "send": Operation.SEND,
    "recv": Operation.RECEIVE,
    "reduce": Operation.REDUCE,
}


@functools.lru_cache(maxsize=1024)
def operation_of(name: str) -> Operation:
    """From the name of a kernel, a span, an operator or a record's operation."""
    plain = name[:300].lower().replace("_", "")
    return next((each for pattern, each in _OPERATIONS.items() if re.search(pattern, plain)), Operation.OTHER)


def is_custom_kernel(name: str) -> bool:
    """For a collective's kernel: whether it is a serving engine's own."""
    return not _LIBRARY_KERNEL.match(name)


def is_kernel(name: str) -> bool:
    """Whether a kernel of this name moves data between ranks."""
    own_name = re.split(r"[<(]", name[:300].replace("(anonymous namespace)", "").replace("<unnamed>", ""))[0]
    # Inductor names a kernel after all the operators near it.
    return bool(_LIBRARY_KERNEL.match(name) or (_CUSTOM_KERNEL.search(own_name) and not name.startswith("triton_")))


def may_describe_collective(name: str) -> bool:
    return name == PARAMETER_RECORD or bool(HOST_SPAN.match(name) or _LIBRARY_KERNEL.match(name))


def collective_info(name: str, args: Args) -> CollectiveInfo | None:
    if args.collective is not None:
        elements = max(to_int(args.elements_in) or 0, to_int(args.elements_out) or 0)
        return CollectiveInfo(
            operation=to_text(args.collective) or None,
            group=to_text(args.group) or None,
            group_ranks=_ranks(str(args.group_ranks or "")),
            nbytes=_size(elements, to_text(args.dtype)),
            group_size=_count(args.group_size) or None,
            element_bytes=_size(1, to_text(args.dtype)),
            peer=_count(args.from_rank if args.to_rank is None else args.to_rank),
        )
    if span := HOST_SPAN.match(name):
        return CollectiveInfo(operation=span[1] or None, nbytes=_input_size(args))
    return None


def _count(value: object) -> int | None:
    number = to_int(value)
    return number if number is not None and 0 <= number < 2**24 else None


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
