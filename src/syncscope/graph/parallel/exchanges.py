"""What each collective exchanges: its operation, size and group, and the messages of a send or a receive."""

from collections.abc import Iterable

import numpy as np
from msgspec import Struct

from syncscope.graph import Graph
from syncscope.graph.arrays import NEVER, Timetable, pick
from syncscope.graph.parallel.collectives import Collectives
from syncscope.graph.structure.nesting import named
from syncscope.read.decoding.collectives import Operation, operation_of
from syncscope.trace import CollectiveInfo, Ints, Kind, Mask

_NOTHING = CollectiveInfo()


class Group(Struct, frozen=True):
    """A process group. Older traces do not say which, and then all collectives have the same one."""

    name: str | None
    ranks: tuple[int, ...]
    size: int | None


class Messages(Struct, frozen=True):
    """Sends and receives in the order of their calls. One kernel may serve several."""

    collective: Ints
    is_send: Mask
    peer: Ints  # Its rank in the job, not in the group; -1 where the trace does not say


class Exchanges(Struct, frozen=True):
    """By collective; -1 is unknown."""

    call: Ints  # The event with which the program asked for it
    operation: Ints
    nbytes: Ints  # Of the whole tensor, not of a shard
    element_bytes: Ints
    group: Ints
    groups: tuple[Group, ...]
    messages: Messages


def find_exchanges(graph: Graph, collectives: Collectives) -> Exchanges:
    trace = graph.trace
    requests = np.flatnonzero(named(trace, lambda name: name.startswith("c10d::")) & (trace.kind == Kind.OP))
    asked_for = _column(operation_of(trace.name_of(each)) for each in requests.tolist())
    is_message = (asked_for == Operation.SEND) | (asked_for == Operation.RECEIVE)
    call = _calls(graph, collectives, requests[~is_message])
    infos = _infos(graph, collectives, call)
    names = [trace.name_of(event) for event in collectives.event.tolist()]
    operation = _column(
        operation_of(info.operation or "") or operation_of(name) for info, name in zip(infos, names, strict=True)
    )
    # gloo carries out some operations as others.
    on_host = (collectives.work < 0) & (call != collectives.event)
    operation[on_host] = [operation_of(trace.name_of(each)) for each in call[on_host].tolist()]
    nbytes = _column(info.nbytes for info in infos)

    carrier, records = _carriers(graph, collectives, call, operation, requests[is_message])
    is_send, is_carried = asked_for[is_message] == Operation.SEND, carrier >= 0
    records = [record for record, kept in zip(records, is_carried, strict=True) if kept]
    carrier, is_send = carrier[is_carried], is_send[is_carried]
    if not len(carrier):
        carrier = np.flatnonzero((operation == Operation.SEND) | (operation == Operation.RECEIVE))
        is_send, records = operation[carrier] == Operation.SEND, [infos[at] for at in carrier]
    operation[carrier] = Operation.SEND_OR_RECEIVE
    for at, record in zip(carrier.tolist(), records, strict=True):
        if record.nbytes:
            infos[at], nbytes[at] = record, max(nbytes[at], record.nbytes)

    numbers: dict[Group, int] = {}
    group = _column(numbers.setdefault(_group(info), len(numbers)) for info in infos)
    return Exchanges(
        call=call,
        operation=operation,
        nbytes=nbytes,
        element_bytes=_column(info.element_bytes for info in infos),
        group=group,
        groups=tuple(numbers),
        messages=Messages(carrier, is_send, _column(record.peer for record in records)),
    )


def _column(values: Iterable[int | None]) -> Ints:
    return np.array([-1 if value is None else int(value) for value in values], dtype=np.int64)


def _group(info: CollectiveInfo) -> Group:
    return Group(info.group, info.group_ranks, info.group_size or len(info.group_ranks) or None)


def _calls(graph: Graph, collectives: Collectives, requests: Ints) -> Ints:
    """A kernel has its launch. gloo's spans are on other threads, and start in the order of the requests."""
    trace, call = graph.trace, pick(graph.work.call, collectives.work)
    spans = np.flatnonzero(collectives.work < 0)
    begun = collectives.issued[spans]
    if len(spans) == len(requests) and (trace.start[requests] <= begun).all():
        call[spans] = requests
    else:
        call[spans] = pick(requests, np.searchsorted(trace.start[requests], begun, side="right") - 1)
    return np.where(call >= 0, call, collectives.event)


def _infos(graph: Graph, collectives: Collectives, call: Ints) -> list[CollectiveInfo]:
    """The fullest account, of the collective's own and those of the span and the record around its launch."""
    known = graph.trace.collectives
    is_described = np.zeros(len(graph.trace), dtype=bool)
    is_described[list(known)] = True
    inner = graph.nesting.nearest_to(call, is_described)
    outer = graph.nesting.nearest_to(pick(graph.nesting.parent, inner), is_described)
    return [
        max((known.get(event, _NOTHING) for event in events), key=_fullness)
        for events in zip(collectives.event.tolist(), inner.tolist(), outer.tolist(), strict=True)
    ]


def _fullness(info: CollectiveInfo) -> tuple[bool, ...]:
    return bool(operation_of(info.operation or "")), bool(info.group or info.group_ranks), bool(info.nbytes)


def _carriers(
    graph: Graph, collectives: Collectives, call: Ints, operation: Ints, requests: Ints
) -> tuple[Ints, list[CollectiveInfo]]:
    """For each send or receive, the next such kernel that its thread launches, and the record inside the request."""
    trace = graph.trace
    if not len(requests):
        return requests, []
    kernels = np.flatnonzero((collectives.work >= 0) & (operation >= Operation.SEND) & (operation != Operation.BARRIER))
    lane, start = trace.lane[requests], trace.start[requests]
    carrier = Timetable(kernels, trace.lane[call[kernels]], trace.start[call[kernels]]).first_from(lane, start)
    described = np.array(sorted(trace.collectives), dtype=np.int64)
    record = Timetable(described, trace.lane[described], trace.start[described]).first_from(lane, start)
    record[pick(trace.start, record, NEVER) > trace.end[requests]] = -1
    return carrier, [trace.collectives.get(event, _NOTHING) for event in record.tolist()]
