"""The inputs of the operators whose arithmetic follows from their shapes."""

import re

import msgspec

from syncscope.read.decoding.events import DECODE_ERRORS
from syncscope.trace import OperatorInputs

_ARITHMETIC = re.compile(
    r"aten::(?:(?:add|_scaled_|_int_|_grouped_|_scaled_grouped_)?mm|(?:add|badd)?bmm|(?:add)?mv|matmul|linear"
    r"|_addmm_activation|\w*conv(?:olution|_?(?:transpose|depthwise)?\dd)\w*|\w*attention\w*)_?$"
)
_MAX_TEXT_BYTES = 2000
_decode = msgspec.json.Decoder(list[object]).decode


def is_arithmetic(name: str) -> bool:
    return _ARITHMETIC.match(name) is not None


def operator_inputs(dims: bytes, types: bytes, values: bytes) -> OperatorInputs | None:
    """From the JSON of an operator's "Input Dims", "Input type" and "Concrete Inputs"."""
    shapes = tuple(map(_shape, _items(dims)))
    if not any(shapes):
        return None

    def words(text: bytes) -> tuple[str, ...]:
        given = [item if isinstance(item, str) else "" for item in _items(text)]
        return tuple((given + [""] * len(shapes))[: len(shapes)])

    return OperatorInputs(shapes, tuple(word.removeprefix("c10::").lower() for word in words(types)), words(values))


def _items(text: bytes) -> list[object]:
    try:
        return _decode(text) if len(text) < _MAX_TEXT_BYTES else []
    except DECODE_ERRORS:
        return []


def _shape(item: object) -> tuple[int, ...]:
    is_shape = isinstance(item, list) and all(type(size) is int and 0 <= size < 2**48 for size in item)
    return tuple(item) if isinstance(item, list) and is_shape else ()
