"""JSON values of any type to integers and nanoseconds, a column at a time where the types allow it."""

import re
import struct
from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from syncscope.read.damage import Repair

BAD_TIME = np.iinfo(np.int64).min
_MAX_MICROSECONDS = 4.6e15  # The year 2115. The sum of two such times still fits int64 nanoseconds.
_EXACT_BELOW = 2.0**43  # Microseconds up to which a double tells nanoseconds apart
_DECIMAL = re.compile(r"([-+]?)(\d{0,30})(?:\.(\d*))?(?:[eE]([-+]?\d{1,2}))?", re.ASCII)
_GROUPED = re.compile(r"-?\d{1,3}(?:[.,]\d{3}){1,6}", re.ASCII)


class Numeral(str):
    """A number as the file spells it, where the file has no quotes around it."""


def to_int(value: object) -> int | None:
    """The integer that a value stands for, if it fits int64."""
    if isinstance(value, str):
        if _GROUPED.fullmatch(value):
            value = value.replace(",", "").replace(".", "")
        try:
            value = int(value) if value.strip().lstrip("-").isdigit() else float(value)
        except ValueError:
            return None
    if isinstance(value, int | float) and abs(value) < 2**63 and value == int(value):
        return int(value)
    return None


def to_text(value: object) -> str:
    return str(value) if isinstance(value, str | int | float) else ""


def to_nanoseconds(microseconds: object) -> int:
    text = to_text(microseconds).strip()
    if "," in text:
        is_decimal_comma = text.count(",") == 1 and text.rfind(".") < text.find(",")
        text = text.replace(".", "").replace(",", ".") if is_decimal_comma else text.replace(",", "")
    parts = _DECIMAL.fullmatch(text)
    if parts is None or not (parts[2] or parts[3]):
        return BAD_TIME
    fraction = (parts[3] or "")[:30]
    digits, shift = int(parts[2] + fraction), int(parts[4] or 0) + 3 - len(fraction)
    nanoseconds: int = digits * 10**shift if shift >= 0 else (digits + 10**-shift // 2) // 10**-shift
    if nanoseconds >= _MAX_MICROSECONDS * 1000:
        return BAD_TIME
    return -nanoseconds if parts[1] == "-" else nanoseconds


def _packed(values: list[Any], code: str) -> NDArray[Any]:
    """Read-only. `struct` is faster than `array` and NumPy, and unlike NumPy it refuses a string or None."""
    return np.frombuffer(struct.Struct(f"{len(values)}{code}").pack(*values), code)


def int_column(values: list[Any], repairs: Counter[Repair] | None = None) -> NDArray[np.int64]:
    """The values as integers, with -1 for each that is none."""
    try:
        return _packed(values, "q")
    except struct.error:
        numbers = [to_int(value) for value in values]
    if repairs is not None:
        for value, number in zip(values, numbers, strict=True):
            if type(value) is str and number is not None:
                repairs[Repair.QUOTED_NUMBER] += 1
            elif type(value) in (int, float) and number is None:
                repairs[Repair.NON_FINITE] += 1
    return np.array([-1 if number is None else number for number in numbers], np.int64)


class PrecisionLost(Exception):
    """A time has more digits than the double that it was decoded to."""


def time_column(values: list[Any], repairs: Counter[Repair], may_be_rounded: bool = False) -> NDArray[np.int64]:
    """Microseconds as exact nanoseconds, with BAD_TIME for each value that is no time."""
    try:
        microseconds = _packed(values, "d")
    except (struct.error, OverflowError):
        if may_be_rounded and any(type(value) is float and abs(value) >= _EXACT_BELOW for value in values):
            raise PrecisionLost from None
        repairs[Repair.QUOTED_NUMBER] += sum(type(value) is str for value in values)
        return np.array([to_nanoseconds(value) for value in values], np.int64)
    magnitude = np.abs(microseconds)
    largest = magnitude.max(initial=0)
    if may_be_rounded and largest >= _EXACT_BELOW and float in set(map(type, values)):
        raise PrecisionLost
    if largest < _MAX_MICROSECONDS:
        return _nanoseconds(microseconds)
    is_usable = magnitude < _MAX_MICROSECONDS
    return np.where(is_usable, _nanoseconds(np.where(is_usable, microseconds, 0)), BAD_TIME)


def _nanoseconds(microseconds: NDArray[np.float64]) -> NDArray[np.int64]:
    # Multiplying the whole value by 1000 would round it again.
    whole = microseconds.astype(np.int64)
    return whole * 1000 + np.floor((microseconds - whole) * 1000 + 0.5).astype(np.int64)
