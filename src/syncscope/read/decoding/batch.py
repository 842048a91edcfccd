"""A run of decoded events as columns. This is the hot path: each pass over the events is one loop in C."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct, field
from numpy.typing import NDArray

from syncscope.read.damage import Repair
from syncscope.read.decoding.broken_json import with_bad_numbers_quoted
from syncscope.read.decoding.collectives import collective_info, may_describe_collective
from syncscope.read.decoding.events import DECODE_ERRORS, Args, Event, decode_events, decode_events_exactly
from syncscope.read.decoding.sections import decode_section
from syncscope.read.decoding.shapes import is_arithmetic
from syncscope.read.decoding.values import PrecisionLost, int_column, time_column, to_int, to_text
from syncscope.read.limits import MAX_NAME_LENGTH
from syncscope.trace import CollectiveInfo, Ints, Mask

Id = int | str
Track = tuple[Id, Id]  # pid, tid


class Label(NamedTuple):
    """What many events have in common, so that a dialect interprets it once."""

    phase: str
    category: str  # In lower case
    name: str
    pid: Id
    tid: Id

    @property
    def track(self) -> Track:
        return self.pid, self.tid


class Detail(NamedTuple):
    """Arguments that only some kinds of event have, and that take few distinct values."""

    device: int | None = None
    stream: int | None = None
    from_device: int | None = None
    in_device: int | None = None
    to_device: int | None = None
    wait_on_stream: int | None = None
    step_num: int | None = None
    kind: str = ""
    memcpy_details: str = ""
    memset_details: str = ""
    collective: CollectiveInfo | None = None
    call_stack: str = ""  # Of an operator, before torch recorded frames as events
    inputs: tuple[bytes, ...] = ()  # The JSON that `shapes.operator_inputs` takes


COLUMNS: dict[str, type[np.signedinteger]] = {
    "label": np.int32,
    "detail": np.int32,
    "start": np.int64,
    "duration": np.int64,
    "correlation": np.int64,
    "sequence": np.int64,
    "serial": np.int64,  # An operator's External id, which its API calls share, or a frame's Python id; else 0
    "amount": np.int64,  # A copy's bytes, or the correlation of the event record that a sync record waits for
}


class Batch(Struct):
    """Spans, with `label` and `detail` as indexes into the batch's own lists. Detail 0 is the empty one."""

    labels: list[Label]
    details: list[Detail] = field(default_factory=list)
    columns: dict[str, NDArray[Any]] = field(default_factory=dict)
    process_names: set[tuple[Id, str]] = field(default_factory=set)
    thread_names: set[tuple[Track, str]] = field(default_factory=set)
    memory: dict[Id, NDArray[np.int64]] = field(default_factory=dict)  # By pid: time, device, allocated, reserved
    has_shapes: bool = False
    repairs: Counter[Repair] = field(default_factory=Counter)


class _Use:
    """Plain integers, which NumPy compares faster than an enum's members."""

    IGNORED = 0
    TRACK_NAME = 1
    MEMORY = 2
    SPAN = 3  # This and all that follow become rows.
    ARITHMETIC = 4  # An operator whose inputs are kept
    KERNEL = 5
    DETAILED = 6
    COLLECTIVE = 7


_HOST_CATEGORIES = frozenset({"cpu_op", "operator", "user_annotation", "cuda_runtime", "runtime", "cuda_driver"})
_LABEL_FIELDS = attrgetter("ph", "cat", "name", "pid", "tid")
_PLACE_FIELDS = attrgetter("device", "stream")
_DETAIL_FIELDS = attrgetter(*Detail._fields[: Detail._fields.index("collective")])
_INTEGER_DETAILS = Detail._fields.index("kind")
_MAX_WORD_LENGTH = 200
_MAX_DESCRIPTIONS = 8192
_MAX_MEMO_LENGTH = 2000
_descriptions: dict[tuple[object, ...], tuple[Label, int]] = {}


class PieceDecoder:
    """For the pieces of one file."""

    def __init__(self) -> None:
        self._has_collectives = False

    def decode(self, events: memoryview) -> Batch | None:
        """The batch for events with commas between them, or None if they have other faults than bad numbers."""
        text = b"".join((b"[", events, b"]"))
        if batch := self._decode_valid(text):
            return batch
        mended, repairs = with_bad_numbers_quoted(text)
        if repairs and (batch := self._decode_valid(mended)):
            del batch.repairs[Repair.QUOTED_NUMBER]
            batch.repairs += repairs
        return batch

    def _decode_valid(self, text: bytes) -> Batch | None:
        try:
            try:
                return self._decode_section(text) or batch_of(decode_events(text), may_be_rounded=True)
            except PrecisionLost:
                return batch_of(decode_events_exactly(text))
        except DECODE_ERRORS:
            return None

    def _decode_section(self, text: bytes) -> Batch | None:
        if not (spans := decode_section(text, self._has_collectives)):
            return None
        table = _numbering()
        label = int_column([table[each.cat, each.name, each.pid, each.tid] for each in spans])
        labels, uses = zip(*[_describe(("X", *fields)) for fields in table], strict=True)
        if _Use.MEMORY in uses:
            return None
        if _Use.COLLECTIVE in uses and not self._has_collectives:
            self._has_collectives = True
            return None
        batch = Batch(list(labels))
        _add_spans(batch, spans, label, np.frombuffer(bytes(uses), np.uint8).take(label), may_be_rounded=True)
        return batch


def batch_of(events: list[Event], may_be_rounded: bool = False) -> Batch:
    label, distinct = _intern_labels(events)
    described = list(map(_describe, distinct))
    batch = Batch([label for label, _ in described])
    use = np.array([use for _, use in described], np.uint8)[label]

    _note_track_names(batch, _select(events, use == _Use.TRACK_NAME))
    _note_memory(batch, _select(events, use == _Use.MEMORY), may_be_rounded)
    is_span = use >= _Use.SPAN
    _add_spans(batch, _select(events, is_span), label[is_span], use[is_span], may_be_rounded)
    return batch


def _add_spans(batch: Batch, spans: list[Event], label: Ints, use: NDArray[np.uint8], may_be_rounded: bool) -> None:
    args = [span.args for span in spans]
    decoded, repairs = args[0].__struct_fields__ if args else (), batch.repairs
    # A section's decoder leaves out the fields that its events never have.
    correlation, sequence = np.full((2, len(spans)), -1)
    if "correlation" in decoded:
        correlation[:] = int_column([arg.correlation for arg in args], repairs)
    if "sequence" in decoded:
        sequence = int_column([arg.sequence for arg in args], repairs)
    if "python_id" in decoded:
        serial = [arg.python_id or arg.external_id or arg.old_external_id for arg in args]
    else:
        serial = [arg.external_id or arg.old_external_id for arg in args]
    batch.columns = {
        "label": label.astype(np.int32),
        "start": time_column([span.ts for span in spans], repairs, may_be_rounded),
        "duration": time_column([span.dur for span in spans], repairs),
        "correlation": correlation,
        "sequence": sequence,
        "serial": int_column(serial, repairs),
        "detail": np.zeros(len(spans), np.int32),
        "amount": np.full(len(spans), -1, np.int64),
    }
    batch.details = [Detail()]
    if use.max(initial=0) >= _Use.KERNEL:
        _add_details(batch, args, use)
    if "call_stack" in decoded and any([arg.call_stack for arg in args]):  # noqa: C419
        _add_call_stacks(batch, args, use <= _Use.ARITHMETIC)
    batch.has_shapes = "input_dims" in decoded and any(map(attrgetter("input_dims"), args))
    if batch.has_shapes:
        _add_inputs(batch, args, use == _Use.ARITHMETIC)


def _select(items: list[Any], mask: Mask) -> list[Any]:
    return [items[row] for row in mask.nonzero()[0].tolist()]


def _numbering() -> defaultdict[Any, int]:
    """Gives each new key the next number."""
    return defaultdict(itertools.count().__next__)


def _intern_labels(events: list[Event]) -> tuple[NDArray[np.int32], list[Any]]:
    """As `intern`, spelled out: the interpreter reads a slot faster than attrgetter does."""
    table = _numbering()
    try:
        index = [table[each.ph, each.cat, each.name, each.pid, each.tid] for each in events]
    except TypeError:
        return intern(_LABEL_FIELDS, events)
    return int_column(index).astype(np.int32), list(table)


def intern(fields_of: Callable[[Any], tuple[Any, ...]], items: list[Any]) -> tuple[NDArray[np.int32], list[Any]]:
    """For each item, the index of its fields among the distinct ones, and those."""

    def index(keys: Iterable[Hashable]) -> tuple[NDArray[np.int32], list[Any]]:
        table = _numbering()
        return np.fromiter(map(table.__getitem__, keys), np.int32, len(items)), list(table)

    try:
        return index(map(fields_of, items))
    except TypeError:
        return index(tuple(None if isinstance(v, list | dict) else v for v in fields_of(item)) for item in items)


def _word(value: object) -> str:
    return to_text(value)[:_MAX_WORD_LENGTH]


def _identifier(value: object) -> Id:
    number = to_int(value)
    return _word(value) if number is None else number


def _describe(fields: tuple[object, ...]) -> tuple[Label, int]:
    """Most labels recur in every batch. The memo outlives the file, so it keeps only a few, and only short ones."""
    if known := _descriptions.get(fields):
        return known
    phase, category, name, pid, tid = fields
    name = to_text(name)[:MAX_NAME_LENGTH]
    label = Label(_word(phase), _word(category).lower(), name, _identifier(pid), _identifier(tid))
    described = label, _use_of(label)
    if len(_descriptions) >= _MAX_DESCRIPTIONS:
        _descriptions.clear()
    if sum([len(value) for value in fields if isinstance(value, str)]) < _MAX_MEMO_LENGTH:
        _descriptions[fields] = described
    return described


def _use_of(label: Label) -> int:
    if label.phase == "M":
        return _Use.TRACK_NAME if label.name in ("process_name", "thread_name") else _Use.IGNORED
    if label.name == "[memory]":
        return _Use.MEMORY
    if label.phase not in ("X", "B", "E"):
        return _Use.IGNORED
    if label.category == "python_function" or label.name.startswith("$"):
        return _Use.SPAN
    if label.category and may_describe_collective(label.name):
        return _Use.COLLECTIVE
    if label.category in _HOST_CATEGORIES:
        if "Memcpy" in label.name:
            return _Use.DETAILED
        return _Use.ARITHMETIC if is_arithmetic(label.name[:100]) else _Use.SPAN
    return _Use.KERNEL if label.category == "kernel" else _Use.DETAILED


def _note_track_names(batch: Batch, events: list[Event]) -> None:
    for event in events:
        pid, name = _identifier(event.pid), _word(event.args.name).strip()
        if event.name == "process_name":
            batch.process_names.add((pid, name))
        else:
            batch.thread_names.add(((pid, _identifier(event.tid)), name))


def _note_memory(batch: Batch, events: list[Event], may_be_rounded: bool) -> None:
    if not events:
        return
    time = time_column([event.ts for event in events], Counter(), may_be_rounded)
    totals = (list(map(attrgetter(f"args.{name}"), events)) for name in ("memory_device", "allocated", "reserved"))
    samples = np.column_stack([time, *map(int_column, totals)])
    is_of_device = (samples[:, 1] >= 0) & (samples[:, 2] >= 0)
    process, pids = intern(lambda event: (_identifier(event.pid),), events)
    batch.memory = {pid: samples[is_of_device & (process == index)] for index, (pid,) in enumerate(pids)}


def _add_inputs(batch: Batch, args: list[Args], is_wanted: Mask) -> None:
    detail, details, table = batch.columns["detail"], batch.details, _numbering()
    index = [
        table[old, bytes(arg.input_dims), bytes(arg.input_types), bytes(arg.input_values)]
        for old, arg in zip(detail[is_wanted].tolist(), _select(args, is_wanted), strict=True)
    ]
    detail[is_wanted] = int_column(index) + len(details)
    details += [Detail(call_stack=details[key[0]].call_stack, inputs=key[1:]) for key in table]


def _detail(fields: tuple[Any, ...]) -> Detail:
    converted: list[Any] = [*map(to_int, fields[:_INTEGER_DETAILS]), *map(_word, fields[_INTEGER_DETAILS:])]
    return Detail(*converted)


def _add_details(batch: Batch, args: list[Args], use: NDArray[np.uint8]) -> None:
    columns, details = batch.columns, batch.details
    detail, amount = columns["detail"], columns["amount"]

    is_detailed = use >= _Use.DETAILED
    detailed = _select(args, is_detailed)
    is_kernel = use == _Use.KERNEL
    for mask, chosen, fields_of in [
        (is_kernel, _select(args, is_kernel), _PLACE_FIELDS),
        (is_detailed, detailed, _DETAIL_FIELDS),
    ]:
        index, distinct = intern(fields_of, chosen)
        detail[mask] = index + len(details)
        details += map(_detail, distinct)

    if detailed:
        amount[is_detailed] = int_column([arg.nbytes or arg.size or arg.record_correlation or -1 for arg in detailed])
        # XLA writes every argument as a string, so these quotes are no fault.
        has_id = np.array([arg.correlation_id is not None for arg in detailed])
        ids = int_column([arg.correlation_id for arg in _select(detailed, has_id)])
        columns["correlation"][np.flatnonzero(is_detailed)[has_id]] = ids

    for row in np.flatnonzero(use == _Use.COLLECTIVE).tolist():
        if info := collective_info(batch.labels[columns["label"][row]].name, args[row]):
            details.append(details[detail[row]]._replace(collective=info))
            detail[row] = len(details) - 1


def _add_call_stacks(batch: Batch, args: list[Args], is_plain: Mask) -> None:
    index, stacks = intern(lambda arg: (to_text(arg.call_stack)[:MAX_NAME_LENGTH],), _select(args, is_plain))
    batch.columns["detail"][is_plain] = index + len(batch.details)
    batch.details += [Detail(call_stack=stack) for (stack,) in stacks]
