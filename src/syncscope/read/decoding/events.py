"""The fields of a trace event that any dialect needs. msgspec skips the others without building them.

Values are typed Any because real files put any type anywhere; `values` converts them a column at a time.
"""

from typing import Any, Literal

import msgspec
from msgspec import Raw, Struct, field

from syncscope.read.decoding.values import Numeral

_ABSENT = Raw(b"")


class Args(Struct, frozen=True, gc=False):
    external_id: Any = field(default=0, name="External id")
    sequence: Any = field(default=-1, name="Sequence number")
    input_types: Raw = field(default=_ABSENT, name="Input type")
    input_dims: Raw = field(default=_ABSENT, name="Input Dims")
    input_values: Raw = field(default=_ABSENT, name="Concrete Inputs")
    python_id: Any = field(default=0, name="Python id")
    device: Any = None
    stream: Any = None
    correlation: Any = -1
    old_external_id: Any = field(default=0, name="external id")
    name: Any = None
    call_stack: Any = field(default=None, name="Call stack")

    # Copies
    nbytes: Any = field(default=None, name="bytes")
    size: Any = None
    kind: Any = None
    from_device: Any = field(default=None, name="fromDevice")
    in_device: Any = field(default=None, name="inDevice")
    to_device: Any = field(default=None, name="toDevice")

    # cuda_sync records
    wait_on_stream: Any = None
    record_correlation: Any = field(default=None, name="wait_on_cuda_event_record_corr_id")

    # [memory]
    memory_device: Any = field(default=-1, name="Device Id")
    allocated: Any = field(default=-1, name="Total Allocated")
    reserved: Any = field(default=-1, name="Total Reserved")

    # Collectives
    collective: Any = field(default=None, name="Collective name")
    dtype: Any = None
    elements_in: Any = field(default=None, name="In msg nelems")
    elements_out: Any = field(default=None, name="Out msg nelems")
    group: Any = field(default=None, name="Process Group Name")
    group_ranks: Any = field(default=None, name="Process Group Ranks")
    group_size: Any = field(default=None, name="Group size")
    to_rank: Any = field(default=None, name="Dst Rank")
    from_rank: Any = field(default=None, name="Src Rank")

    # XLA
    correlation_id: Any = None
    memcpy_details: Any = None
    memset_details: Any = field(default=None, name="Memset_details")
    step_num: Any = None


class Event(Struct, gc=False):
    ph: Any = None
    cat: Any = None
    name: Any = None
    pid: Any = 0
    tid: Any = 0
    ts: Any = 0
    dur: Any = 0
    args: Args = Args()


class _KinetoEvent(Event, gc=False):
    """A literal decodes to a string that exists already, which saves a fifth of the time."""

    ph: Literal["X", "M", "i", "s", "f", None] = None
    cat: Literal[
        "cpu_op", "python_function", "user_annotation", "cuda_runtime", "cuda_driver", "kernel", "gpu_memcpy",
        "gpu_memset", "gpu_user_annotation", "cuda_sync", "overhead", "cpu_instant_event", "ac2g", "fwdbwd", "Trace",
        None,
    ] = None  # fmt: skip


_decode_kineto_events = msgspec.json.Decoder(list[_KinetoEvent]).decode
_decode_any_events = msgspec.json.Decoder(list[Event]).decode
decode_event = msgspec.json.Decoder(Event, float_hook=Numeral).decode
decode_events_exactly = msgspec.json.Decoder(list[Event], float_hook=Numeral).decode

# What decoding raises on anything but valid JSON of the expected shape
DECODE_ERRORS = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)

_EVENT_FIELDS = frozenset(Event.__struct_fields__) - {"args"}
_ARGS_FIELDS = dict(zip(Args.__struct_encode_fields__, Args.__struct_fields__, strict=True))
_encode = msgspec.json.Encoder(enc_hook=str).encode


def decode_events(text: bytes) -> list[Any]:
    try:
        return _decode_kineto_events(text)
    except msgspec.ValidationError:
        return _decode_any_events(text)


def event_from(members: dict[str, Any]) -> Event:
    """The event for an object that the lenient parser read."""
    given = members["args"] if isinstance(members.get("args"), dict) else {}
    args = {_ARGS_FIELDS[key]: value for key, value in given.items() if key in _ARGS_FIELDS}
    for name in args.keys() & {"input_types", "input_dims", "input_values"}:
        args[name] = Raw(_encode(args[name]))
    return Event(args=Args(**args), **{key: members[key] for key in _EVENT_FIELDS & members.keys()})
