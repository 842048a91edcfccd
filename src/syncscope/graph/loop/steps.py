"""Where each step of a trace begins."""

import re
from typing import Literal

import numpy as np
from msgspec import Struct

from syncscope.graph.arrays import NONE, distinct, median, pick
from syncscope.graph.loop.repetition import find_iterations
from syncscope.graph.loop.request_waits import engine_passes
from syncscope.graph.loop.start_up import beyond_pauses, exit_calls, start_up_work, weights_upload
from syncscope.graph.loop.step_landmarks import steps_by_landmarks
from syncscope.graph.spans import Spans
from syncscope.graph.structure.nesting import Nesting, named
from syncscope.graph.structure.threads import Threads
from syncscope.graph.structure.work import LAUNCHING, Work
from syncscope.graph.waiting.syncs import SyncKind, Syncs
from syncscope.trace import Ints, Kind, Mask, Role, Trace

StepSource = Literal["annotations", "repetition", "none"]


# Operators that a model runs once for each pass, where its layers repeat the others.
_ONCE_A_PASS = ("aten::embedding", "aten::argmax", "aten::multinomial", "aten::cross_entropy_loss")
_LAYER_LABEL = re.compile(r"(?i)(block|layer)s?[._ ]?\d")
_STEP_NUMBER = re.compile(r"#(\d{1,12})$")


class StepKind(Struct, frozen=True):
    """Steps that are alike. `run` is the longest stretch of them, which stands for all."""

    name: str
    members: Ints
    run: range


class Steps(Struct, frozen=True):
    """A trace with no steps has one, which is all of it."""

    bounds: Ints  # Each step lasts until the next begins
    source: StepSource
    steady: range  # A stretch of usual steps: no warm-up, no window's edge, and none whose GPU work is missing
    warm_up: range = range(0)  # Leading steps that one-off costs slowed
    kinds: tuple[StepKind, ...] = ()  # Where there are several; the usual one first
    lost_labels: int = 0

    def __len__(self) -> int:
        return len(self.bounds) - 1

    @property
    def warm(self) -> Ints:
        """The whole steps after warm-up, of every kind."""
        return np.sort(np.concatenate([kind.members for kind in self.kinds])) if self.kinds else np.array(self.steady)

    def at(self, time: Ints) -> Ints:
        """The step at each time, or -1."""
        step = np.searchsorted(self.bounds, time, side="right") - 1
        return np.where(step < len(self), step, -1)

    def count(self, time: Ints) -> Ints:
        """How many of the times fall in each step."""
        return np.bincount(self.at(time) + 1, minlength=len(self) + 1)[1:]

    def span(self, steps: range) -> Spans:
        return Spans.between(int(self.bounds[steps.start]), int(self.bounds[steps.stop]))


def find_steps(trace: Trace, nesting: Nesting, work: Work, threads: Threads, syncs: Syncs) -> Steps:
    """All count as steady here; `steady_steps.py` narrows that down."""
    activity = np.concatenate([trace.with_role(*LAUNCHING), nesting.operators, syncs.call[syncs.counted]])
    source: StepSource = "annotations"
    bounds, lost_labels = _annotated(trace, nesting, threads, activity)
    if not len(bounds):
        source, bounds = "repetition", _repeated(trace, nesting, work, threads, syncs)
    if not len(bounds):
        bounds = steps_by_landmarks(trace, nesting, threads, activity)
    if not len(bounds):
        source, bounds = "none", _one_pass(trace, work, activity)
    # The profiler's closing sync can lie inside the last step's annotation.
    closing = syncs.start[syncs.by_profiler & (syncs.start > bounds[-2])]
    if len(closing) and closing[-1] >= trace.start[activity[trace.lane[activity] == threads.main]].max(initial=0):
        bounds[-1] = min(bounds[-1], closing[-1])
    return Steps(bounds, source, range(len(bounds) - 1), lost_labels=lost_labels)


def _one_pass(trace: Trace, work: Work, activity: Ints) -> Ints:
    """All of the trace, but for the upload of the weights and the calls at exit."""
    events = activity[~(exit_calls(trace, work, activity) & (trace.kind[activity] == Kind.API))]
    if len(uploads := weights_upload(trace, work)):
        later = events[trace.start[events] > work.launched[uploads].max()]
        later = later[(trace.role[later] != Role.STREAM_SYNC) | (trace.start[later] > work.launched.max())]
        events = later if len(later) else events
    events = events if len(events) else np.arange(len(trace))
    return np.array([trace.start[events].min(), trace.end[events].max() + 1])


def step_number(name: str) -> int | None:
    """The N of ProfilerStep#N."""
    return int(match[1]) if (match := _STEP_NUMBER.search(name)) else None


def _annotated(trace: Trace, nesting: Nesting, threads: Threads, activity: Ints) -> tuple[Ints, int]:
    marks = trace.with_role(Role.STEP) if len(trace.with_role(Role.STEP)) else engine_passes(trace)
    marks = marks[trace.lane[marks] == threads.main]
    is_mark = np.zeros(len(trace), dtype=bool)
    is_mark[marks] = True
    marks = marks[nesting.nearest_to(nesting.parent[marks], is_mark) < 0]
    marks = marks[np.diff(trace.start[marks], prepend=-1) > 0]
    # Leaving the profiler just after `step()` opens one more annotation, with nothing in it.
    if len(marks) > 1 and len(activity) and trace.start[activity].max() < trace.start[marks[-1]]:
        marks = marks[:-1]
    if not len(marks):
        return NONE, 0
    unlabelled = _unlabelled_starts(trace, marks, np.sort(trace.start[activity], kind="stable"))
    end = max(trace.end[marks[-1]], trace.start[marks[-1]] + 1)
    return np.sort(np.concatenate([trace.start[marks], unlabelled, [end]])), len(unlabelled)


def _unlabelled_starts(trace: Trace, marks: Ints, activity: Ints) -> Ints:
    """Where the numbers skip and the program went on between two labels, the steps that lost theirs."""
    start, end = trace.end[marks[:-1]], trace.start[marks[1:]]
    usual = median(trace.end[marks] - trace.start[marks])
    active = np.searchsorted(activity, end) - np.searchsorted(activity, start)
    found = [NONE]
    for at in np.flatnonzero((2 * (end - start) > usual) & (active > 0)):
        before, after = (step_number(trace.name_of(mark)) for mark in marks[at : at + 2])
        if before is not None and after is not None and 0 < (lost := after - before - 1) <= active[at]:
            found.append(start[at] + (end[at] - start[at]) // lost * np.arange(lost))
    return np.concatenate(found)


def _repeated(trace: Trace, nesting: Nesting, work: Work, threads: Threads, syncs: Syncs) -> Ints:
    is_optimizer = named(trace, lambda name: name.startswith("Optimizer.step"))
    events = np.concatenate([nesting.operators, np.flatnonzero(is_optimizer)])
    events = np.sort(events[trace.lane[events] == threads.main])
    # The operators that unpack a batch vary with its contents.
    in_loader = nesting.nearest_to(events, trace.role == Role.DATA_LOAD) >= 0
    uploads = start_up_work(trace, work)
    start_up_end = int(work.end[uploads].max(initial=-1))
    events = events[~in_loader & ~np.isin(events, nesting.outer_op[work.call[uploads]])]
    tokens = trace.name[events]
    if len(events) < 2 or not trace.profiler.runs_eagerly:
        rows = work.linked[threads.in_foreground(work.thread[work.linked])]
        rows = rows[~np.isin(rows, uploads)]
        rows = rows[np.argsort(work.call[rows], kind="stable")]
        events, tokens = work.call[rows], trace.name[work.event[rows]]
    positions = find_iterations(tokens, is_optimizer[events], _kernel_time_from(trace, work, events))
    if positions is None:
        return NONE

    # Host work before an iteration's first operator belongs to that iteration.
    last = events[positions[1:] - 1]
    ends = trace.end[last]
    following = trace.start[events[np.minimum(positions[1:], len(events) - 1)]]
    following[positions[1:] == len(events)] = trace.end.max()
    counted = np.flatnonzero(syncs.counted & (syncs.thread == threads.main))
    closing_sync = pick(counted, np.searchsorted(syncs.start[counted], following) - 1)
    if len(ends) > 1:
        # The last step ends with no more syncs than the one before it. Any others come after the loop.
        first, after = (np.searchsorted(syncs.start[counted], times[-2:]) for times in (ends, following))
        closing_sync[-1] = pick(counted, np.minimum(after[1:], first[1] + after[0] - first[0]) - 1)[0]
    ends = np.maximum(ends, np.minimum(pick(syncs.end, closing_sync), following))
    bounds = np.append(_with_its_fetch(trace, events, int(positions[0])), ends)
    if (np.diff(bounds) <= 0).any():
        return NONE

    is_loop = _is_loop(bounds, trace, nesting, work, syncs, is_optimizer, start_up_end)
    return _with_prompt(bounds, trace, work) if is_loop else NONE


def _kernel_time_from(trace: Trace, work: Work, events: Ints) -> Ints:
    """What is launched from each event until the next. It counts only where the trace may hold much start-up."""
    rows = (
        work.linked[trace.kind[work.event[work.linked]] == Kind.KERNEL] if trace.profiler.sees_whole_process else NONE
    )
    owner = np.searchsorted(trace.start[events], work.launched[rows], side="right")
    return np.bincount(owner, (work.end - work.start)[rows], len(events) + 1)[1:].astype(np.int64)


def _with_its_fetch(trace: Trace, events: Ints, first: int) -> int:
    """When the first iteration begins: with its first operator, or with the loading of its batch."""
    start, loads = int(trace.start[events[first]]), trace.with_role(Role.DATA_LOAD)
    since = trace.end[events[first - 1]] if first else 0
    return int(trace.start[loads[(trace.start[loads] >= since) & (trace.end[loads] <= start)]].min(initial=start))


def _is_loop(
    bounds: Ints, trace: Trace, nesting: Nesting, work: Work, syncs: Syncs, is_optimizer: Mask, start_up_end: int
) -> bool:
    """The layers of one forward pass repeat too.

    A loop has a mark of its own in each turn, or leaves nothing out but start-up and shutdown.
    """
    steps = Steps(bounds, "repetition", range(0))
    of_layers = np.flatnonzero(named(trace, _LAYER_LABEL.search) & trace.is_region)
    # In a loop over the model, each layer's label comes back in every turn.
    if (
        len(distinct(steps.at(trace.start[of_layers]))) > 2
        and median(np.bincount(trace.name[of_layers])[trace.name[of_layers]]) < len(steps) / 2
    ):
        return False
    once_a_pass = nesting.operators[named(trace, _ONCE_A_PASS.__contains__, nesting.operators)]
    marks = [
        trace.with_role(Role.DATA_LOAD, Role.GRAPH_LAUNCH, Role.BACKWARD),
        np.flatnonzero(is_optimizer),
        once_a_pass,
    ]
    uploads = work.launched[work.linked[trace.role[work.event[work.linked]] == Role.TO_DEVICE]]
    marked = steps.count(np.concatenate([trace.start[np.concatenate(marks)], syncs.start[syncs.counted], uploads])) > 0
    reads = syncs.start[syncs.counted & (syncs.kind != SyncKind.DEVICE)]
    times = np.concatenate([work.launched[work.linked], reads])
    outside = times[(steps.at(times) < 0) & (times > start_up_end)]
    kernels = work.launched[trace.kind[work.event] == Kind.KERNEL]
    if trace.profiler.sees_whole_process and len(kernels):
        outside = outside[outside <= kernels.max()]  # Then the results are downloaded.
    return bool(marked.mean() > 0.8 or not len(outside) or beyond_pauses(trace, work, bounds, outside).all())


def _with_prompt(bounds: Ints, trace: Trace, work: Work) -> Ints:
    """A prefill may run other operators than the turns after it. It is a step all the same."""
    step = np.searchsorted(bounds, work.launched[work.linked], side="right")
    launches = np.bincount(step, minlength=len(bounds))
    gpu_time = np.bincount(step, (work.end - work.start)[work.linked], len(bounds)).astype(np.int64)
    turn = median(launches[1 : len(bounds)])
    is_pass = 0 < turn <= 2 * launches[0] <= 4 * turn and gpu_time[0] > 2 * median(gpu_time[1 : len(bounds)])
    if not is_pass or len(trace.with_role(Role.BACKWARD)):
        return bounds
    return np.append(work.launched[work.linked].min(), bounds)
