"""Narrow decoders for the three sections of a Kineto trace: its operators, its Python frames, and its GPU activity.

Each field of a struct costs time for every event, even where the file leaves it out. A section's events have few of
the fields in `Args`, so its decoder builds only those. It refuses the events of any other section.
"""

import functools
from collections.abc import Iterable
from types import GenericAlias
from typing import Any, Literal

import msgspec
from msgspec import Struct, defstruct, field

from syncscope.read.decoding.events import Args

_COPY = ("nbytes", "size", "kind", "from_device", "in_device", "to_device")
_SYNC_RECORD = ("wait_on_stream", "record_correlation")
_COLLECTIVE = (
    "collective", "dtype", "elements_in", "elements_out", "group", "group_ranks", "group_size", "to_rank", "from_rank"
)  # fmt: skip
# Categories, and their arguments in the order of the file, which is the order that msgspec finds fastest
_OPERATORS = (
    ("cpu_op", "user_annotation"),
    ("external_id", "sequence", "input_values", "input_types", "input_dims", "call_stack"),
)
_FRAMES = ("python_function",), ("external_id", "python_id")
_GPU = (
    ("cuda_runtime", "cuda_driver", "kernel", "gpu_memcpy", "gpu_memset", "gpu_user_annotation", "cuda_sync",
     "overhead"),
    ("external_id", "device", "stream", "correlation", "old_external_id", *_COPY, *_SYNC_RECORD),
)  # fmt: skip
_FIELDS = {each.name: each for each in msgspec.structs.fields(Args)}


class _FlowStart(Struct, tag_field="ph", tag="s", gc=False):
    """Correlation ids and sequence numbers say the same as flows do, so none of their fields is built."""


class _FlowEnd(_FlowStart, tag="f"):
    pass


class _Section:
    def __init__(self, categories: tuple[str, ...], arguments: Iterable[str]) -> None:
        chosen = [_FIELDS[name] for name in arguments]
        args = defstruct(
            "Args",
            [(each.name, each.type, field(default=each.default, name=each.encode_name)) for each in chosen],
            namespace={name: each.default for name, each in _FIELDS.items() if each not in chosen},
            frozen=True,
            gc=False,
        )
        # A literal decodes to a string that exists already.
        fields: list[Any] = [("cat", Literal[categories]), ("name", str), ("pid", int), ("tid", int)]
        fields += [("ts", Any), ("dur", Any), ("args", args, args())]
        self._span = defstruct("Span", fields, tag_field="ph", tag="X", gc=False)
        self._decode = msgspec.json.Decoder(GenericAlias(list, self._span | _FlowStart | _FlowEnd)).decode

    def spans(self, text: bytes) -> list[Any]:
        span = self._span
        return [event for event in self._decode(text) if type(event) is span]


@functools.cache
def _sections(with_collectives: bool) -> tuple[_Section, ...]:
    more = _COLLECTIVE if with_collectives else ()
    return _Section(*_FRAMES), *(_Section(categories, own + more) for categories, own in (_OPERATORS, _GPU))


def decode_section(text: bytes, with_collectives: bool) -> list[Any] | None:
    """The spans in a list of events, or None unless they are all of one section. They read as `Event`s with no `ph`."""
    for section in _sections(with_collectives):
        try:
            return section.spans(text)
        except msgspec.ValidationError:
            continue
    return None
