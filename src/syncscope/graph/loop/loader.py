"""A data loader with workers, as a producer with a pace of its own.

Its workers go on whatever the loop does. So a wait for a batch is no work that a fix could overlap: a faster loop
only waits longer. Workers start together and so finish together, and then every Nth batch is late:

    workers  ▒▒▒▒▒▒▒▒▒▒▒▒▒▒▒▒▒▒│▒▒▒▒▒▒▒▒▒▒▒▒▒▒▒▒▒▒│    four batches each time
    loop     1 2 3 4 wait …………… 5 6 7 8 wait ……………
"""

import numpy as np
from msgspec import Struct

from syncscope.graph.arrays import NEVER, median, pick
from syncscope.graph.long_run.stalls import Stall, find_stalls
from syncscope.graph.loop.steps import Steps
from syncscope.graph.spans import Spans
from syncscope.graph.structure.nesting import Nesting, named
from syncscope.graph.structure.threads import Threads
from syncscope.read.pytorch.recorded import MarkedRecording, facts_in
from syncscope.recorded.run_log import WatchedRun
from syncscope.trace import Ints, Mask, Role, Trace

# The most that a ready batch takes to fetch from the pinning thread, and from a worker up to its first tensor.
_FROM_THREAD_NS, _FROM_WORKER_NS = 400_000, 2_500_000
_LEAST_SHARE, _LEAST_SAMPLED_SHARE = 0.05, 0.15
_MOST_WORKERS = 64  # A rarer wait is a stall, and no burst.
_USUAL_WORKERS = 24
_PAUSE = 3  # A loop that is this much slower for a while lets the workers fill their queue and rest.
_WAITING = ("wait", "select", "poll")


class Fetches(Struct, frozen=True):
    """The loop's requests to a loader with workers, in time order."""

    events: Ints
    waited: Ints  # Beyond the time that a ready batch takes
    restarts: Mask  # The first of an epoch


class Loader(Struct, frozen=True):
    """One whose pace shows, since the loop waits for it again and again."""

    fetches: Ints
    waits: Spans
    batch_ns: float  # From one batch to the next, over all its workers
    burst: int | None  # Batches that come together, which is the number of workers
    is_guess: bool = False  # The trace has one wait, which is taken to come back once in as many batches as it has


def find_fetches(trace: Trace, nesting: Nesting, threads: Threads, steps: Steps) -> Fetches:
    events = trace.with_role(Role.DATA_LOAD)
    events = events[named(trace, lambda name: "MultiProcess" in name, events) & trace.on_host[events]]
    events = events[threads.in_foreground(trace.lane[events])]
    start, end = trace.start[events], trace.end[events]
    if not len(events):
        return Fetches(events, end - start, np.zeros(0, dtype=bool))
    operators = nesting.operators[trace.lane[nesting.operators] == threads.main]
    begun = trace.start[operators]
    receives = np.append(begun, NEVER)[np.searchsorted(begun, start)]
    waited = np.where(receives < end, receives - _FROM_WORKER_NS, end - _FROM_THREAD_NS) - start
    # A new iterator or a shuffle draws a seed, and an epoch ends with a request that gets nothing and leads to nothing.
    seeds = begun[named(trace, lambda name: name == "aten::random_", operators)]
    since = np.append(0, end[:-1])
    follows_seed = np.searchsorted(seeds, end) > np.searchsorted(seeds, since)
    step = steps.at(start)
    counts = steps.count(start)
    has_extra = pick(counts, step) > median(counts[counts > 0])
    is_first = np.append(False, has_extra[:-1]) | has_extra
    return Fetches(events, np.maximum(waited, 0), is_first | (follows_seed & (2 * follows_seed.sum() <= len(events))))


def find_loader(trace: Trace, nesting: Nesting, threads: Threads, steps: Steps) -> Loader | None:
    found = find_fetches(trace, nesting, threads, steps)
    step = steps.at(trace.start[found.events])
    trains = steps.count(trace.start[trace.with_role(Role.BACKWARD)]) > 0
    # An evaluation has a loader of its own.
    kept = (step >= 0) & (trains[step] | ~trains.any())
    if steps.source == "none" or not kept.any():
        return None
    fetches = Fetches(found.events[kept], found.waited[kept], found.restarts[kept])
    each_step = median(np.bincount(step[kept])[step[kept]])
    pace = _pace_in_run(trace, fetches, each_step) or _pace_in_trace(trace, fetches, steps)
    start = trace.start[fetches.events]
    waits = Spans.union(start, start + fetches.waited * ~fetches.restarts)
    if pace is not None:
        return Loader(fetches.events, waits, *pace)
    length = int(steps.bounds[-1] - steps.bounds[0])
    return (
        Loader(fetches.events, waits, length / len(start), None, True)
        if _is_one_burst(trace, fetches, length)
        else None
    )


def _is_one_burst(trace: Trace, fetches: Fetches, length: int) -> bool:
    """A trace with fewer steps than the loader has workers holds one wait at most. A watched run would show more."""
    waited = fetches.waited * ~fetches.restarts
    is_watched = isinstance(trace.recording, MarkedRecording) and trace.recording.run is not None
    is_alone = waited.argmax() > 0 and np.count_nonzero(waited > waited.max() / 50) == 1
    return bool(
        is_alone and len(waited) <= _USUAL_WORKERS and waited.max() > _LEAST_SAMPLED_SHARE * length and not is_watched
    )


def _pace_in_trace(trace: Trace, fetches: Fetches, steps: Steps) -> tuple[float, int | None] | None:
    """A wait ends when its batch is done, so the time from one wait's end to the next is the workers' own."""
    waited, count = fetches.waited * ~fetches.restarts, len(fetches.events)
    late = np.flatnonzero(waited > waited.max() / 50) if count > 2 else np.flatnonzero(waited)
    if count == len(late) == 1 and len(steps) == 1:
        length = int(steps.bounds[-1] - steps.bounds[0])
        return (length, None) if waited[0] > _LEAST_SHARE * length else None
    if len(late) < 2:
        return None
    batches, time = np.diff(late), np.diff(trace.end[fetches.events[late]])
    own = (time - waited[late[1:]]) // batches
    restarted = np.diff(np.cumsum(fetches.restarts)[late]) > 0
    sound = ~restarted & (own <= _PAUSE * -median(-own)) & (batches <= _MOST_WORKERS)
    if not sound.any() or waited[late[1:]][sound].sum() < _LEAST_SHARE * time[sound].sum():
        return None
    # Waits that stop were the workers' start. Those that begin late follow the batches that were made ahead.
    longest = int(batches[sound].max())
    if count - 1 - late[-1] > longest or (len(late) == 2 and late[0] > 2 * longest + 1):
        return None
    is_burst = longest > 1 and bool((batches[sound] == longest).all())
    return float(time[sound].sum() / batches[sound].sum()), longest if is_burst else None


def _pace_in_run(trace: Trace, fetches: Fetches, each_step: int) -> tuple[float, int | None] | None:
    """A few traced steps can fall between two bursts, or be so slowed by the profiler that the workers keep up."""
    run = trace.recording.run if isinstance(trace.recording, MarkedRecording) else None
    if run is None:
        return None
    stalls = [each for each in find_stalls(run) if is_late_batch(each) and not _ends_epoch(trace, fetches, each)]
    steps = sum(each.steps for each in run.stretches)
    stalls = [each for each in stalls if each.share >= _LEAST_SHARE and each.count * _MOST_WORKERS >= steps]
    if not stalls and _sampled_wait(run) < _LEAST_SAMPLED_SHARE:
        return None
    extra = sum(each.usual_ns / each.period if each.period else each.lost_ns / steps for each in stalls)
    period = stalls[0].period if stalls and each_step == 1 else None
    return (run.median_ns + extra) / each_step, period


def is_late_batch(stall: Stall) -> bool:
    return stall.kind == "data-loading" and stall.count > 1 and any(f.function == "_get_data" for f in stall.stack)


def _ends_epoch(trace: Trace, fetches: Fetches, stall: Stall) -> bool:
    if stall.in_window and fetches.restarts[fetches.waited.argmax()]:
        return True
    facts = facts_in(trace.recording)
    return facts is not None and any(each.length == stall.period is not None for each in facts.loaders)


def _sampled_wait(run: WatchedRun) -> float:
    """The share of the usual step in which the loop waits for the workers."""
    waiting = sum(
        place.usual_ns
        for place in run.places
        if any(frame.function == "_try_get_data" for frame in place.stack) and place.stack[-1].function in _WAITING
    )
    return waiting / max(sum(place.usual_ns for place in run.places), 1)
