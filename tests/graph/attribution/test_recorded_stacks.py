"""Tiny traces, in microseconds. The recorder's clock runs 5 ms ahead of the trace's."""

import json

import pytest

from syncscope.errors import FileError
from syncscope.graph.attribution.recorded_stacks import site_of_calls
from syncscope.graph.structure.nesting import Nesting
from syncscope.read import read_trace
from syncscope.read.pytorch.recorded import parse_recording
from syncscope.trace import Kind

MAIN, OTHER = 1, 2


def event(category, name, start, end, thread=MAIN):
    return {
        "ph": "X",
        "cat": category,
        "name": name,
        "pid": 1,
        "tid": thread,
        "ts": start,
        "dur": end - start,
        "args": {},
    }


def call(name, start, thread=MAIN):
    return event("cuda_runtime", name, start, start + 4, thread)


def sync(start, thread=MAIN):
    return call("cudaStreamSynchronize", start, thread)


def clock(microseconds):
    return (microseconds + 5000) * 1000


def mark(kind, site, start, end=None):
    return [kind, site, clock(start), clock(end or start)]


def stored(marks=(), other_marks=(), **changes):
    return {
        "version": 1,
        "clock": [clock(1), clock(1001)],
        "frames": [{"file": "train.py", "line": line, "function": "step"} for line in (10, 11, 12)],
        "sites": [{"stack": [frame]} for frame in range(3)],
        "threads": [{"ids": [MAIN], "marks": marks}, {"ids": [99, OTHER], "marks": other_marks}],
        **changes,
    }


@pytest.fixture
def read(tmp_path):
    def read_events(events, recording):
        clocks = [event("user_annotation", f"syncscope::clock#{n}", n * 1000, n * 1000 + 2) for n in (0, 1)]
        (tmp_path / "trace.json").write_text(json.dumps({"syncscope": recording, "traceEvents": clocks + events}))
        return read_trace(tmp_path / "trace.json")

    return read_events


@pytest.fixture
def sites(read):
    def of_each_call(events, *marks, **changes):
        trace = read(events, stored(*marks, **changes))
        return site_of_calls(trace, (trace.kind == Kind.API).nonzero()[0], Nesting(trace)).tolist()

    return of_each_call


def test_a_warning_owns_the_latest_sync_and_not_a_silent_one_before_it(sites):
    events = [sync(10), sync(30), sync(50), sync(70)]
    assert sites(events, [mark("after", 0, 40), mark("after", 1, 60)]) == [-1, 0, 1, -1]


def test_warnings_that_arrive_together_own_as_many_syncs(sites):
    assert sites([sync(10), sync(20), sync(30)], [mark("after", 2, 40), mark("after", 2, 42)]) == [-1, 2, 2]


def test_a_warning_whose_sync_is_missing_takes_no_other(sites):
    assert sites([sync(10), sync(30)], [mark("after", 0, 40), mark("after", 1, 60)]) == [-1, 0]


def test_a_span_owns_only_what_is_in_it(sites):
    events = [call("cudaFree", start) for start in (10, 30, 40, 60)]
    assert sites(events, [mark("around", 1, 28, 46)]) == [-1, 1, 1, -1]


def test_threads_keep_their_own_marks(sites):
    events = [sync(10), call("cudaMemcpyAsync", 15, OTHER), sync(20, OTHER)]
    assert sites(events, [mark("after", 0, 40)], [mark("after", 1, 30)]) == [0, 1, 1]


def test_silent_calls_share_the_line_of_their_operator(sites):
    events = [event("cpu_op", "aten::linalg_eigh", 5, 50), call("cudaMemcpyAsync", 10), sync(20), sync(30)]
    assert sites(events, [mark("after", 1, 55)]) == [1, 1, 1]


def test_an_operator_that_runs_two_lines_lends_neither(sites):
    events = [event("cpu_op", "aten::add", 5, 90), sync(10), sync(30), call("cudaDeviceSynchronize", 70)]
    assert sites(events, [mark("after", 0, 20), mark("after", 1, 40)]) == [0, 1, -1]


def test_backward_owns_the_autograd_threads_syncs_except_those_of_hooks(sites):
    node = event("cpu_op", "autograd::engine::evaluate_function: ProdBackward0", 20, 80, OTHER)
    events = [sync(10), node, sync(30, OTHER), sync(50, OTHER)]
    assert sites(events, [mark("backward", 0, 90)], [mark("after", 1, 60)]) == [-1, 0, 1]


def test_the_clocks_may_drift(sites):
    # By the end the recorder's clock has lost 20 µs, which would put the mark before its sync.
    assert sites([sync(900)], [mark("after", 0, 890)], clock=[clock(1), clock(981)]) == [0]


def test_without_clock_readings_nothing_is_claimed(sites):
    assert sites([sync(10)], [mark("after", 0, 20)], clock=[]) == [-1]


@pytest.mark.parametrize(
    "value",
    [
        None,
        [],
        {"version": "1"},
        stored(sites=[{"stack": [3]}]),
        stored(sites=[{"stack": [-1]}]),
        stored([mark("after", 3, 10)]),
        stored([mark("sideways", 0, 10)]),
        stored(clock=[2**70]),
        stored(unprofiled_step_ns=[0]),
        stored(environment={"OMP_NUM_THREADS": 4}),
    ],
)
def test_damaged_content_is_dropped(value):
    assert parse_recording(value) is None


def test_unknown_keys_are_allowed_and_a_newer_format_is_refused(read):
    assert len(parse_recording(stored(added_later=1)).sites) == 3
    with pytest.raises(FileError, match="newer syncscope"):
        read([], stored(version=2))
