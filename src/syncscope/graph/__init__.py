"""The dependency graph of a trace, as arrays."""

from functools import cached_property

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from syncscope.graph.arrays import NEVER, Timetable, pick
from syncscope.graph.loop.loader import Loader, find_loader
from syncscope.graph.loop.request_waits import find_request_waits
from syncscope.graph.loop.slow_calls import find_slow_calls
from syncscope.graph.loop.steady_steps import with_steady_state
from syncscope.graph.loop.steps import Steps, find_steps, step_number
from syncscope.graph.spans import Spans
from syncscope.graph.structure.nesting import Nesting
from syncscope.graph.structure.threads import Threads, classify_threads
from syncscope.graph.structure.trace_flaws import link_anomalies, recording_anomalies, step_anomalies
from syncscope.graph.structure.work import Work, link_work
from syncscope.graph.waiting.awaited_work import StreamWaits, Waits
from syncscope.graph.waiting.driver_lock import HeldCalls, find_held_calls
from syncscope.graph.waiting.hidden_waits import hidden_wait_anomalies
from syncscope.graph.waiting.launch_queue import LaunchQueue, measure_queue
from syncscope.graph.waiting.syncs import Syncs, find_syncs
from syncscope.trace import Anomaly, Ints, Kind, Mask, Role, Trace


class Graph(Struct, frozen=True, dict=True):
    trace: Trace
    nesting: Nesting
    work: Work
    threads: Threads
    queue: LaunchQueue
    syncs: Syncs
    stream_waits: StreamWaits
    held_calls: HeldCalls
    one_off: Spans
    slow_launches: Ints  # Those that come back, with no queue or lock to explain them
    awaiting_requests: Spans
    loader: Loader | None
    steps: Steps
    anomalies: tuple[Anomaly, ...]

    def spans(self, events: Ints) -> Spans:
        return Spans.union(self.trace.start[events], self.trace.end[events])

    def in_foreground(self, events: Ints) -> Ints:
        events = events[self.trace.on_host[events]]
        return events[self.threads.in_foreground(self.trace.lane[events])]

    @cached_property
    def steady(self) -> Spans:
        return self.steps.span(self.steps.steady)

    @cached_property
    def first_step(self) -> int:
        """The number that users see for the first step: the N of ProfilerStep#N, or 0."""
        marks = self.trace.with_role(Role.STEP)
        marks = marks[self.trace.start[marks] == self.steps.bounds[0]]
        return (step_number(self.trace.name_of(marks[0])) or 0) if len(marks) else 0

    @cached_property
    def finished(self) -> Ints:
        """For each step boundary, when all work before it was done. A host that runs ahead passes it much earlier."""
        return self.work.finished_by(self.steps.bounds)

    @cached_property
    def periods(self) -> Ints:
        """For each step, from the end of the work before it to the end of its own."""
        return np.diff(self.finished) - self.awaiting_requests.within(self.finished[:-1], self.finished[1:])

    @cached_property
    def outside_the_steps(self) -> tuple[int, int]:
        """Start-up and shutdown: how long the program uses the GPU before the first step, and after the last's work."""
        syncs = self.syncs.counted
        began = np.append(self.work.launched[self.work.linked], self.syncs.start[syncs])
        first, last = int(self.steps.bounds[0]), int(self.finished[-1])
        ended = np.append(self.work.end[self.work.launched >= self.steps.bounds[-1]], self.syncs.end[syncs])
        return first - int(began.min(initial=first)), int(ended.max(initial=last)) - last

    def within(self, steps: range) -> "Graph":
        """The same graph, with other steps taken as the steady ones."""
        return replace(self, steps=replace(self.steps, steady=steps, kinds=()))

    @cached_property
    def steady_on_gpu(self) -> Spans:
        return Spans.between(*self.finished[[self.steps.steady.start, self.steps.steady.stop]].tolist())

    @cached_property
    def loading(self) -> Spans:
        """When the step was waiting for a batch."""
        return self.spans(self.in_foreground(self.trace.with_role(Role.DATA_LOAD)))

    @cached_property
    def blocked(self) -> Spans:
        """When the step was waiting for the GPU: in a sync, for room in the queue, or behind another thread."""
        syncs = np.flatnonzero(self.threads.in_foreground(self.syncs.thread))
        calls = self.in_foreground(np.concatenate([self.work.call[self.queue.stalled], self.held_calls.call]))
        return Spans.union(self.syncs.start[syncs], self.syncs.end[syncs]) | self.spans(calls)

    @cached_property
    def compute_streams(self) -> Ints:
        """The streams that run at least a tenth of the kernel time."""
        kernels = self.trace.kind[self.work.event] == Kind.KERNEL
        time = np.bincount(self.work.stream[kernels], (self.work.end - self.work.start)[kernels])
        return np.flatnonzero((time > 0) & (time >= 0.1 * time.sum()))

    def forward_of(self, nodes: Ints) -> Ints:
        """The forward operator of each autograd node: the last before it with its sequence number."""
        if not (nodes >= 0).any():
            return nodes
        return self._forward.last_until(pick(self.trace.sequence, nodes), pick(self.trace.start, nodes, -NEVER))

    @cached_property
    def nodes_and_origins(self) -> tuple[Ints, Ints]:
        """Every autograd node, and its forward operator."""
        nodes = np.flatnonzero(self._is_node)
        return nodes, self.forward_of(nodes)

    def backward_node(self, events: Ints) -> Ints:
        """The autograd node that each event runs in."""
        return self.nesting.nearest_to(events, self._is_node)

    @cached_property
    def _is_node(self) -> Mask:
        is_node: Mask = (self.trace.role == Role.BACKWARD) & (self.trace.sequence >= 0)
        return is_node

    @cached_property
    def _forward(self) -> Timetable:
        trace = self.trace
        forward = np.flatnonzero(trace.sequence >= 0)
        forward = forward[self.backward_node(forward) < 0]
        return Timetable(forward, trace.sequence[forward], trace.start[forward])


def build_graph(trace: Trace) -> Graph:
    nesting, work = Nesting(trace), link_work(trace)
    threads, queue = classify_threads(trace, nesting, work), measure_queue(trace, work)
    syncs = find_syncs(trace, nesting, work, threads)
    held_calls = find_held_calls(trace, syncs, queue)
    slow = find_slow_calls(trace, nesting, work, syncs, np.concatenate([work.call[queue.stalled], held_calls.call]))
    awaiting_requests = find_request_waits(trace, nesting, threads)
    steps = find_steps(trace, nesting, work, threads, syncs)
    loader = find_loader(trace, nesting, threads, steps)
    # A step is of no other kind for having had to wait for its turn.
    not_its_own = awaiting_requests | loader.waits if loader else awaiting_requests
    steps = with_steady_state(steps, trace, work, syncs, slow.one_off, not_its_own)
    hidden_waits = hidden_wait_anomalies(trace, work, threads, syncs, steps)
    anomalies = *link_anomalies(trace, work), *step_anomalies(steps), *hidden_waits
    return Graph(
        trace=trace,
        nesting=nesting,
        work=work,
        threads=threads,
        queue=queue,
        syncs=syncs,
        stream_waits=Waits(trace, work).between_streams(),
        held_calls=held_calls,
        one_off=slow.one_off,
        slow_launches=slow.recurring_launches,
        awaiting_requests=awaiting_requests,
        loader=loader,
        steps=steps,
        anomalies=(*trace.anomalies, *anomalies, *recording_anomalies(trace)),
    )
