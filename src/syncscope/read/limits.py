"""What the reader refuses. docs/reference/input.md states each limit."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from syncscope.errors import FileError, SyncscopeError

MIB = 1 << 20
GIB = 1 << 30

MAX_UNPACKED_GIB = 64
MAX_UNPACKED_VARIABLE = "SYNCSCOPE_MAX_UNPACKED_GIB"
# Real traces unpack to 10-50 times their size. The ratio catches a bomb long before the size limit would.
MAX_PACKING_RATIO = 250
RATIO_APPLIES_FROM = 64 * MIB
MAX_LAYERS = 3  # Of compression
MAX_SMALL_MEMBERS = 10_000  # Of one gzip, bzip2 or xz stream, beyond one for each MEMBER_BYTES that it unpacks to
MEMBER_BYTES = 1024
MAX_DEPTH = 200
MAX_VALUE_BYTES = 32 * MIB  # One string, one event or one item of metadata
MAX_REPAIRED_VALUES = 200_000  # In one event or item of metadata that needs repair
MAX_NAME_LENGTH = 16_384  # A longer name is shortened, not refused.
MAX_NAME_BYTES = GIB  # All distinct names together
MAX_TOP_LEVEL_KEYS = 10_000
MAX_LOST_EVENTS = 1000  # More than this, and more than could be read around them, is no longer a trace.
MAX_ZIP_MEMBERS = 100_000
MAX_PARTS = 4096  # Traces in one file


class NotATrace(FileError):
    """A sound file that holds something else, as opposed to a damaged trace."""


class Unreadable(Exception):
    """Why the input cannot be read. `read_trace` adds the file's name."""


class OtherContent(Unreadable):
    """Becomes NotATrace."""


def max_unpacked_bytes() -> int:
    setting = os.environ.get(MAX_UNPACKED_VARIABLE, MAX_UNPACKED_GIB)
    try:
        return int(float(setting) * GIB)
    except (ValueError, OverflowError):
        raise SyncscopeError(f"{MAX_UNPACKED_VARIABLE} must be a number, not {setting!r}") from None


@contextmanager
def named_errors(path: str) -> Iterator[None]:
    """Turn every reason for not reading a file into a FileError that names it."""
    shown = "standard input" if path == "-" else path
    try:
        yield
    except OtherContent as error:
        raise NotATrace(shown, str(error)) from None
    except Unreadable as error:
        raise FileError(shown, str(error)) from None
    except OSError as error:
        raise FileError(shown, (error.strerror or str(error)).lower()) from None
    except MemoryError:
        raise FileError(shown, "it does not fit in memory; record fewer steps") from None
