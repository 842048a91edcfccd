"""Writes tiny Kineto traces from a script of what the host does. Times are in milliseconds.

The simulated GPU runs each stream in order and starts work the moment it can, and calls cost 5 µs, so that a test's
expected figures can be worked out by hand.
"""

import itertools
import json
from collections import defaultdict
from contextlib import contextmanager, nullcontext

from syncscope.analysis.study import study_file

CALL = 0.005
MAIN, AUTOGRAD = 100, 101
COMPUTE = 7


class Program:
    def __init__(self, queue_depth=1024, sync_records=False, **metadata):
        self.events, self.metadata = [], metadata
        self.queue_depth, self.sync_records = queue_depth, sync_records
        self.now, self.thread = 1.0, MAIN
        self.ends = defaultdict(list)  # By (device, stream)
        self.not_before = defaultdict(float)
        self.ids, self.step_numbers = itertools.count(1), itertools.count()

    def _add(self, category, name, start, end, pid=1000, tid=None, **args):
        times = {"ts": round(start * 1000, 3), "dur": round((end - start) * 1000, 3)}
        self.events.append(
            {"ph": "X", "cat": category, "name": name, "pid": pid, "tid": tid or self.thread, **times, "args": args}
        )

    @contextmanager
    def span(self, category, name, **args):
        start = self.now
        self.now += 0.0002
        yield
        self.now += 0.0002
        self._add(category, name, start, self.now, **args)

    def op(self, name, **args):
        return self.span("cpu_op", name, **args) if name else nullcontext()

    def region(self, name):
        return self.span("user_annotation", name)

    def frame(self, name):
        return self.span("python_function", name)

    def steps(self, count=5):
        for index in range(count):
            with self.region(f"ProfilerStep#{next(self.step_numbers)}"):
                yield index

    @contextmanager
    def on_thread(self, thread):
        """The current thread sleeps meanwhile."""
        before, self.thread = self.thread, thread
        self.now += 0.02
        yield
        self.now += 0.02
        self.thread = before

    def host(self, ms):
        self.now += ms

    def call(self, name, until=0.0):
        correlation, start = next(self.ids), self.now
        self.now = max(self.now, until) + CALL
        self._add("cuda_runtime", name, start, self.now, correlation=correlation)
        return correlation

    def free_at(self, stream=COMPUTE, device=0):
        return max([*self.ends[device, stream][-1:], self.not_before[device, stream]])

    def _work(self, category, name, api, ms, stream, device, blocks=False, **args):
        ends = self.ends[device, stream]
        room = ends[-self.queue_depth] if len(ends) >= self.queue_depth else 0
        start = max(max(self.now, room) + CALL, self.free_at(stream, device))
        correlation = self.call(api, start + ms if blocks else room)
        ends.append(start + ms)
        self._add(
            category,
            name,
            start,
            start + ms,
            device,
            stream,
            device=device,
            stream=stream,
            correlation=correlation,
            **args,
        )

    def kernel(self, ms, name="kernel", op="aten::mm", stream=COMPUTE, device=0, api="cudaLaunchKernel", **options):
        with self.op(op):
            self._work("kernel", name, api, ms, stream, device, **options)

    def copy(self, name, nbytes=4, ms=0.002, stream=COMPUTE, device=0, api="cudaMemcpyAsync", **options):
        self._work("gpu_memcpy", f"Memcpy {name}", api, ms, stream, device, bytes=nbytes, **options)

    def _record(self, name, correlation, stream, **args):
        if self.sync_records:
            facts = {"cuda_sync_kind": name, "correlation": correlation, "stream": stream, "device": 0}
            self._add("cuda_sync", name, self.now - CALL, self.now, 0, abs(stream), **facts, **args)

    def stream_sync(self, stream=COMPUTE, device=0, api="cudaStreamSynchronize"):
        self._record("Stream Sync", self.call(api, self.free_at(stream, device)), stream)

    def device_sync(self, api="cudaDeviceSynchronize"):
        self.call(api, max((ends[-1] for ends in self.ends.values() if ends), default=0))

    def record_event(self, stream=COMPUTE, device=0):
        return {"call": self.call("cudaEventRecord"), "stream": stream, "at": self.free_at(stream, device)}

    @staticmethod
    def _waits_on(event):
        return {"wait_on_stream": event["stream"], "wait_on_cuda_event_record_corr_id": event["call"]}

    def event_sync(self, event):
        self._record("Event Sync", self.call("cudaEventSynchronize", event["at"]), -1, **self._waits_on(event))

    def wait_event(self, event, stream=COMPUTE, device=0):
        self.not_before[device, stream] = max(self.not_before[device, stream], event["at"])
        self._record("Stream Wait Event", self.call("cudaStreamWaitEvent"), stream, **self._waits_on(event))

    def item(self, op="aten::item"):
        with self.op(op), self.op("aten::_local_scalar_dense"):
            self.copy("DtoH (Device -> Pinned)")
            self.stream_sync()

    def upload(self, nbytes, ms, memory="Pageable", device=0):
        with self.op("aten::to"), self.op("aten::copy_"):
            self.copy(f"HtoD ({memory} -> Device)", nbytes, ms, device=device)
            self.stream_sync(device=device)

    def write(self, path):
        """As the profiler does, this ends with a device sync."""
        events = list(self.events)
        self.device_sync()
        path.write_text(json.dumps({"schemaVersion": 1, **self.metadata, "traceEvents": self.events}))
        self.events = events
        return path

    def study(self, folder):
        return study_file(self.write(folder / "built.pt.trace.json"))


def item_loop(host_ms=8, gpu_ms=12, steps=5, **options):
    """Each step takes host_ms + gpu_ms, and without its .item() the larger of the two."""
    program = Program(**options)
    for _ in program.steps(steps):
        program.host(host_ms)
        program.kernel(gpu_ms)
        program.item()
    return program


def write_job(folder, ranks, step, steps=5, skew_ms=0.0, first_step=0, start_ms=0.0, name="rank{}.pt.trace.json"):
    """Runs `step(program, rank, index)` on every rank, then an all-reduce of 2 ms that waits for the last.

    Each rank's clock is `skew_ms` ahead of the one before.
    """
    folder.mkdir(exist_ok=True, parents=True)
    programs = [
        Program(distributedInfo={"backend": "nccl", "rank": rank, "world_size": ranks}) for rank in range(ranks)
    ]
    for program in programs:
        program.step_numbers = itertools.count(first_step)
    loops = [program.steps(steps) for program in programs]
    for index in range(steps + 1):
        if {next(loop, None) for loop in loops} == {None}:
            break
        after = [step(program, rank, index) for rank, program in enumerate(programs)]
        arrivals = [max(program.now + 0.0002 + CALL, program.free_at()) for program in programs]
        for program, arrival, then in zip(programs, arrivals, after, strict=True):
            program.kernel(
                max(arrivals) + 2 - arrival, "ncclDevKernel_AllReduce_Sum_f32_RING_LL", op="c10d::allreduce_"
            )
            if then:
                then()
    for rank, program in enumerate(programs):
        path = program.write(folder / name.format(rank))
        content = json.loads(path.read_text())
        for event in content["traceEvents"]:
            event["ts"] += (start_ms + rank * skew_ms) * 1000
        path.write_text(json.dumps(content))
    return folder


def only(findings, **fields):
    [found] = [each for each in findings if all(getattr(each, name) == value for name, value in fields.items())]
    return found
