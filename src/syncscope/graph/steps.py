"""The steps of a trace, and which of them show the steady state."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from syncscope.graph.arrays import NONE, median, pick
from syncscope.graph.nesting import Nesting, named
from syncscope.graph.repetition import find_iterations
from syncscope.graph.spans import Spans
from syncscope.graph.syncs import SyncKind, Syncs
from syncscope.graph.threads import Threads
from syncscope.graph.work import LAUNCHING, Work
from syncscope.trace import Ints, Role, Trace

StepSource = Literal["annotations", "repetition", "none"]


@dataclass(frozen=True)
class Steps:
    """A trace with no steps has one, which is all of it."""

    bounds: Ints  # Each step lasts until the next begins
    source: StepSource
    steady: range  # Without warm-up, the window's edge, and steps whose GPU work is missing
    warm_up: int  # Leading steps that one-off costs slowed

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def at(self, time: Ints) -> Ints:
        """The step at each time, or -1."""
        step = np.searchsorted(self.bounds, time, side="right") - 1
        return np.where(step < len(self), step, -1)

    def count(self, time: Ints) -> Ints:
        """How many of the times fall in each step."""
        return np.bincount(self.at(time) + 1, minlength=len(self) + 1)[1:]

    def span(self, steps: range) -> Spans:
        return Spans.between(int(self.bounds[steps.start]), int(self.bounds[steps.stop]))


def find_steps(trace: Trace, nesting: Nesting, work: Work, threads: Threads, syncs: Syncs, one_off: Spans) -> Steps:
    activity = np.concatenate([trace.with_role(*LAUNCHING), nesting.operators, syncs.call[syncs.counted]])
    source: StepSource = "annotations"
    bounds = _annotated(trace, nesting, threads, activity)
    if not len(bounds):
        source, bounds = "repetition", _repeated(trace, nesting, work, threads, syncs)
    if not len(bounds):
        events = activity if len(activity) else np.arange(len(trace))
        source, bounds = "none", np.array([trace.start[events].min(), trace.end[events].max() + 1])
    # The profiler's closing sync can lie inside the last step's annotation.
    closing = syncs.start[syncs.by_profiler & (syncs.start > bounds[-2])]
    if len(closing) and closing[-1] >= trace.start[activity[trace.lane[activity] == threads.main]].max(initial=0):
        bounds[-1] = min(bounds[-1], closing[-1])
    every = Steps(bounds, source, range(len(bounds) - 1), 0)
    return _with_steady_state(every, trace, work, syncs, one_off)


def _annotated(trace: Trace, nesting: Nesting, threads: Threads, activity: Ints) -> Ints:
    marks = trace.with_role(Role.STEP)
    marks = marks[trace.lane[marks] == threads.main]
    marks = marks[~np.isin(nesting.parent[marks], marks)]
    marks = marks[np.diff(trace.start[marks], prepend=-1) > 0]
    # Leaving the profiler just after `step()` opens one more annotation, with nothing in it.
    if len(marks) > 1 and len(activity) and trace.start[activity].max() < trace.start[marks[-1]]:
        marks = marks[:-1]
    return np.append(trace.start[marks], max(trace.end[marks[-1]], trace.start[marks[-1]] + 1)) if len(marks) else NONE


def _repeated(trace: Trace, nesting: Nesting, work: Work, threads: Threads, syncs: Syncs) -> Ints:
    is_optimizer = named(trace, lambda name: name.startswith("Optimizer.step"))
    events = np.concatenate([nesting.operators, np.flatnonzero(is_optimizer)])
    events = np.sort(events[trace.lane[events] == threads.main])
    tokens = trace.name[events]
    if len(events) < 2 or trace.framework != "torch":
        rows = work.linked[threads.in_foreground(work.thread[work.linked])]
        rows = rows[np.argsort(work.call[rows], kind="stable")]
        events, tokens = work.call[rows], trace.name[work.event[rows]]
    positions = find_iterations(tokens, is_optimizer[events])
    if positions is None:
        return NONE

    # Host work before an iteration's first operator belongs to that iteration.
    last = events[positions[1:] - 1]
    ends = trace.end[last]
    following = trace.start[events[np.minimum(positions[1:], len(events) - 1)]]
    following[positions[1:] == len(events)] = trace.end.max()
    counted = np.flatnonzero(syncs.counted & (syncs.thread == threads.main))
    closing_sync = pick(counted, np.searchsorted(syncs.start[counted], following) - 1)
    ends = np.maximum(ends, np.minimum(pick(syncs.end, closing_sync), following))
    bounds = np.append(trace.start[events[positions[0]]], ends)
    if (np.diff(bounds) <= 0).any():
        return NONE

    # The layers of one forward pass repeat too. A loop has a mark of its own in each turn, or leaves nothing outside.
    steps = Steps(bounds, "repetition", range(0), 0)
    marks = np.concatenate([trace.with_role(Role.DATA_LOAD, Role.GRAPH_LAUNCH), np.flatnonzero(is_optimizer)])
    uploads = work.launched[work.linked[trace.role[work.event[work.linked]] == Role.TO_DEVICE]]
    backward = trace.start[trace.with_role(Role.BACKWARD)]
    marked = steps.count(np.concatenate([trace.start[marks], syncs.start[syncs.counted], uploads, backward])) > 0
    reads = syncs.start[syncs.counted & (syncs.kind != SyncKind.DEVICE)]
    outside = steps.at(np.concatenate([work.launched[work.linked], reads])) < 0
    return bounds if marked.mean() > 0.8 or not outside.any() else NONE


def _whole_steps(steps: Steps, trace: Trace, work: Work) -> range:
    """From the first to the last step whose GPU work is in the trace."""
    launches = trace.with_role(Role.LAUNCH, Role.GRAPH_LAUNCH)
    launched = steps.count(trace.start[launches])
    covered = steps.count(trace.start[launches[np.isin(launches, work.call)]]) / np.maximum(launched, 1)
    found = np.flatnonzero((covered >= 0.9 * covered.max()) & (launched > 0))
    whole = range(found[0], found[-1] + 1) if len(found) else range(len(steps))
    # A file that was cut off loses the launches too, from the middle of a step on.
    cut_off = any(anomaly.code == "truncated" for anomaly in trace.anomalies)
    return whole[:-1] if cut_off and len(whole) > 1 and launched[whole[-1]] < launched[whole[-2]] else whole


def _warm_up_steps(steps: Steps, whole: range, work: Work, syncs: Syncs, one_off: Spans) -> int:
    """How many of the first half are clearly slower than the second half, waiting for the GPU aside."""
    begin, end = steps.bounds[:-1], steps.bounds[1:]
    waiting = Spans.union(syncs.start[syncs.counted], syncs.end[syncs.counted]) - one_off
    working, setting_up = end - begin - waiting.within(begin, end), one_off.within(begin, end)
    gpu_time = np.bincount(steps.at(work.launched) + 1, work.end - work.start, len(steps) + 1)[1:].astype(np.int64)
    middle = whole[len(whole) // 2]
    early, late = slice(whole.start, middle), slice(middle, whole.stop)
    usual_step = median(np.maximum(end - begin, gpu_time)[late])
    slow = working[early] - median(working[late]) >= 0.5 * usual_step
    slow |= setting_up[early] - median(setting_up[late]) >= 0.05 * usual_step
    return int(np.append(slow, False).argmin())


def _with_steady_state(steps: Steps, trace: Trace, work: Work, syncs: Syncs, one_off: Spans) -> Steps:
    whole = _whole_steps(steps, trace, work)
    warm_up = _warm_up_steps(steps, whole, work, syncs, one_off)
    steady = whole[warm_up:]
    # The first step inherits a queue that the trace does not show. Keep it only for a sync that the others lack.
    sync_counts = steps.count(syncs.start[syncs.counted])
    if steady.start == 0 and len(steady) > 2 and sync_counts[0] <= sync_counts[1 : steady.stop].max():
        steady = steady[1:]
    return Steps(steps.bounds, steps.source, steady, warm_up)
