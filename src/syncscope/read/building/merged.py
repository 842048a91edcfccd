"""Splits a table that holds several processes, as tools that merge the ranks of a job write it."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from syncscope.read import limits
from syncscope.read.decoding.batch import Id, Label
from syncscope.read.decoding.table import Table
from syncscope.read.limits import Unreadable
from syncscope.support.lookups import look_up
from syncscope.trace import Ints

# "[TP02] 100", "[TP01-DP00] 0", "rank 3: python", "100_rank3"
_INDEX = r"(?:rank|worker|TP|DP|PP|EP)[-_ =#]?(\d{1,7})(?!\d)"
_TAG = re.compile(rf"(?<![a-z]){_INDEX}", re.IGNORECASE)
_CALLS = ("cuda_runtime", "runtime", "cuda_driver")
_ON_DEVICE = ("kernel", "gpu_memcpy", "gpu_memset", "memcpy", "memset", "cuda_sync")
_FEWEST_EVENTS, _LEAST_SHARE = 3, 0.01  # Of a process, and against the busiest
_UNTELLABLE = "it merges several processes whose GPU work cannot be told apart; name the files that it was made from"


class Process(NamedTuple):
    part: str
    rank: int | None
    table: Table


def split_processes(table: Table) -> Iterator[Process] | None:
    """None for the trace of one process."""
    calling, operating = _hosts(table, _CALLS), _hosts(table, ("cpu_op", "operator"))
    hosts = (calling & operating) or calling or operating
    if len(hosts) < 2:
        return None
    if len(hosts) > limits.MAX_PARTS:
        raise Unreadable(f"it holds more than the limit of {limits.MAX_PARTS:,} processes")
    tags = {pid: _tag(pid, table.process_names) for pid in {label.pid for label in table.labels} | table.memory.keys()}
    workers = {tags[label.pid] for label in table.labels if label.category in _ON_DEVICE}
    ranks = {tags[pid] for pid in hosts}
    if len(ranks) > 1 and () not in ranks | workers:
        # A rank that does little is a rank all the same.
        ranks |= {tags[label.pid] for label in table.labels if label.category in _CALLS} - {()}
        return _by_tag(table, tags, sorted(ranks))
    return _by_process_id(table, sorted(hosts, key=lambda pid: (isinstance(pid, str), pid)))


def _hosts(table: Table, categories: tuple[str, ...]) -> set[Id]:
    """The pids of such events, other than the odd damaged one."""
    pids = {label.pid for label in table.labels if label.category in categories}
    if len(pids) < 2:
        return pids
    counts: Counter[Id] = Counter()
    for label, count in zip(table.labels, np.bincount(table.label, minlength=len(table.labels)).tolist(), strict=True):
        counts[label.pid] += count * (label.category in categories)
    least = max(_FEWEST_EVENTS, _LEAST_SHARE * max(counts.values()))
    return {pid for pid in pids if counts[pid] >= least}


def _tag(pid: Id, process_names: Mapping[Id, str]) -> tuple[int, ...]:
    return tuple(map(int, _TAG.findall(str(pid)) or _TAG.findall(process_names.get(pid, ""))))


def _by_tag(table: Table, tags: Mapping[Id, tuple[int, ...]], ranks: list[tuple[int, ...]]) -> Iterator[Process]:
    """Where more than one index varies, the ranks are numbered in order."""
    varying = [indexes for indexes in zip(*ranks, strict=False) if len(set(indexes)) > 1]
    is_plain = len(set(varying)) == 1 and len(set(varying[0])) == len(ranks)
    position = {tag: at for at, tag in enumerate(ranks)}
    owner = table.by_label(lambda label: position.get(tags[label.pid], -1), np.int32)
    for at, tag in enumerate(ranks):
        own = table.part(owner == at, [pid for pid in table.memory if tags[pid] == tag])
        own.labels = [_with_plain_device(label) for label in own.labels]
        rank = varying[0][at] if is_plain else at
        yield Process(f"rank{rank}", rank, own)


def _with_plain_device(label: Label) -> Label:
    """Where GPU work has no `device` argument, its pid is the device."""
    digits = re.search(r"\d{1,9}", _TAG.sub("", label.pid)) if isinstance(label.pid, str) else None
    return label._replace(pid=int(digits[0])) if digits and label.category in _ON_DEVICE else label


def _by_process_id(table: Table, hosts: list[Id]) -> Iterator[Process]:
    position = {pid: at for at, pid in enumerate(hosts)}
    on_device = table.by_label(lambda label: label.category in _ON_DEVICE)
    owner = table.by_label(lambda label: position.get(label.pid, -1), np.int32)
    # Some tools give all of a rank's events one pid.
    on_device &= (owner[on_device] < 0).any() or len(np.unique(owner[on_device])) < len(hosts)
    owner[on_device] = -1
    calls = np.flatnonzero(table.by_label(lambda label: label.category in _CALLS) & (table.correlation >= 0))
    calls, work = calls[owner[calls] >= 0], np.flatnonzero(on_device)
    if len(work):
        owner[work] = _owners(table, work, calls, owner)
    # The profiler's notes have no process, and no call or work may get lost.
    strays = np.flatnonzero(owner < 0)
    owner[strays] = _neighbours(strays, owner)
    return (Process(_part(pid, at), None, table.part(owner == at, [pid])) for at, pid in enumerate(hosts))


def _part(pid: Id, position: int) -> str:
    return f"pid{pid if isinstance(pid, int) and pid >= 0 else position}"


def _owners(table: Table, work: Ints, calls: Ints, owner: Ints) -> Ints:
    """Ranks run the same code, so their correlation ids can be equal. Then only the order of the file tells."""
    if not len(calls):
        raise Unreadable(_UNTELLABLE)
    is_in_blocks = np.count_nonzero(np.diff(owner[calls])) < len(np.unique(owner[calls]))
    if (look_up(table.correlation[calls], owner[calls], table.correlation[calls]) == owner[calls]).all():
        linked = look_up(table.correlation[calls], owner[calls], table.correlation[work])
        # Work from before the window follows the rest of its stream.
        tracks = {label.track: at for at, label in enumerate(table.labels)}
        track = table.by_label(lambda label: tracks[label.track], np.int32)[work]
        return np.where(linked >= 0, linked, look_up(track[linked >= 0], linked[linked >= 0], track))
    if not is_in_blocks:
        raise Unreadable(_UNTELLABLE)
    return _neighbours(work, owner)


def _neighbours(rows: Ints, owner: Ints) -> Ints:
    """The owner of the last row before each. A trace starts with its operators."""
    known = np.flatnonzero(owner >= 0)
    before: Ints = known[(np.searchsorted(known, rows) - 1).clip(min=0)]
    return owner[before]
