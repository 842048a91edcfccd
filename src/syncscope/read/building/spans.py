"""Makes whole spans with usable times out of a table's rows."""

from collections import Counter, defaultdict

import numpy as np

from syncscope.findings.units import counted
from syncscope.read.damage import Damage
from syncscope.read.decoding.table import Table
from syncscope.read.decoding.values import BAD_TIME
from syncscope.trace import Anomaly, Mask

_SECOND = 10**9
_HOUR = 3600 * _SECOND
_FARTHEST_FROM_MEDIAN = 48 * _HOUR

Pairs = list[tuple[int, int]]


def join_pairs(table: Table, damage: Damage) -> None:
    """Give each begin event the duration up to its end event, and drop the end events."""
    if all(label.phase == "X" for label in table.labels):
        return
    is_half = table.by_label(lambda label: label.phase != "X")
    is_end = table.by_label(lambda label: label.phase == "E")
    # Names tell apart spans that overlap without nesting, but the format lets an end event leave its name out.
    nameless = {label.track for label in table.labels if label.phase == "E" and not label.name}
    groups: defaultdict[object, int] = defaultdict(lambda: len(groups))
    group = table.by_label(lambda label: groups[label.track, "" if label.track in nameless else label.name], np.int32)
    halves = np.flatnonzero(is_half & (table.start != BAD_TIME))
    halves = halves[np.argsort(group[halves], kind="stable")]

    is_whole = ~is_half
    for rows in np.split(halves, np.flatnonzero(np.diff(group[halves])) + 1):
        times, closes = table.start[rows].tolist(), is_end[rows].tolist()
        pairs = _pairs_in_file_order(times, closes) or _pairs_in_time_order(times, closes)
        begin, end = rows[np.array(pairs, np.intp).reshape(-1, 2)].T
        table.duration[begin] = table.start[end] - table.start[begin]
        for column in (table.correlation, table.sequence, table.serial, table.amount):
            column[begin] = np.maximum(column[begin], column[end])
        table.detail[begin] = np.where(table.detail[begin], table.detail[begin], table.detail[end])
        is_whole[begin] = True

    damage.unpaired_events = int(is_half.sum() - 2 * (is_whole & is_half).sum())
    table.keep(is_whole)


def _pairs_in_file_order(times: list[int], closes: list[bool]) -> Pairs:
    """The pairs, if the file's order makes sense. Only that order can settle events that share a time."""
    pairs: Pairs = []
    opened: list[int] = []
    for index, is_end in enumerate(closes):
        if not is_end:
            if opened and times[index] < times[index - 1]:
                return []
            opened.append(index)
        elif opened and times[index - 1] <= times[index]:
            pairs.append((opened.pop(), index))
        else:
            return []
    return [] if opened else pairs


def _pairs_in_time_order(times: list[int], closes: list[bool]) -> Pairs:
    pairs: Pairs = []
    opened: list[int] = []
    early_ends: list[int] = []  # Ends sort before the begins of the same instant, which a span of no length undoes.
    for index in sorted(range(len(times)), key=lambda index: (times[index], not closes[index])):
        if closes[index]:
            if opened:
                pairs.append((opened.pop(), index))
            else:
                early_ends.append(index)
        elif early_ends and times[early_ends[-1]] == times[index]:
            pairs.append((index, early_ends.pop()))
        else:
            opened.append(index)
    return pairs


def mend_times(table: Table, may_stay_open: Mask, is_serial: Mask) -> tuple[Mask, list[Anomaly]]:
    """Mend durations in place, and tell which rows have usable times.

    Rows in `may_stay_open` can outlast the recording, so an absurd duration there means "until the end". Rows in
    `is_serial` follow one another on their thread or stream, so several of them at zero have lost their times.
    """
    start, duration = table.start, table.duration
    is_usable = start != BAD_TIME
    positive = start[start > 0]
    if len(positive):
        sample = positive[:: len(positive) // 1001 + 1]
        median = int(np.sort(sample)[len(sample) // 2])
        is_usable &= (start > median - _FARTHEST_FROM_MEDIAN) & (start < median + _FARTHEST_FROM_MEDIAN)
        first, last = (int(pick(start[is_usable & (start > 0)])) for pick in (np.min, np.max))
        # Zero is a time like any other where the clock starts with the trace.
        if first > max(last - first, 60 * _SECOND):
            is_usable &= start > 0
        elif _pile_up(table, at_zero := is_serial & (start == 0)):
            is_usable &= ~at_zero
    else:
        is_usable &= start > -_FARTHEST_FROM_MEDIAN
        first = last = 0

    is_absurd = (duration == BAD_TIME) | (duration > max(_HOUR, 10 * (last - first)))
    is_negative = (duration < 0) & ~is_absurd
    duration[is_negative] = 0
    is_open = is_absurd & may_stay_open & is_usable
    is_usable &= ~is_absurd
    if is_open.any():
        end = (start + duration)[is_usable].max(initial=last)
        duration[is_open] = np.maximum(end - start[is_open], 0)
        is_usable |= is_open

    dropped, mended = int((~is_usable).sum()), int((is_usable & (is_negative | is_open)).sum())
    parts = []
    if dropped:
        parts.append(f"Dropped {counted(dropped, 'event')} with a zero, non-finite or absurd time.")
    if mended:
        parts.append(f"Repaired {counted(mended, 'negative or absurd duration')}.")
    return is_usable, [Anomaly("bad-timestamps", " ".join(parts), lowers_confidence=True)] if parts else []


def _pile_up(table: Table, rows: Mask) -> bool:
    tracks = Counter(table.labels[label].track for label in table.label[rows][:1000].tolist())
    return max(tracks.values(), default=0) > 2
