import importlib.util

import pytest
from read.tiny import content, names, only, recording, rows, span, warnings

from syncscope.errors import FileError, SyncscopeError
from syncscope.read import read_trace
from syncscope.trace import HostMemory, Kind, Role, SourceFrame

needs_xprof = pytest.mark.skipif(importlib.util.find_spec("xprof") is None, reason="needs the xplane extra")

PLANES = [
    names("process", "/host:CPU", 701),
    names("process", "/device:GPU:0", 1),
    names("thread", "python/55", 701, 9),
    names("thread", "Stream #14(Compute)", 1, 14),
    names("thread", "XLA Ops", 1, 3),
]


def host(name, ts, dur, **args):
    return span(None, name, ts, dur, 701, 9, **{key: str(value) for key, value in args.items()})


def device(name, ts, dur, tid=14, **args):
    return span(None, name, ts, dur, 1, tid, **{key: str(value) for key, value in args.items()})


def dispatch(ts, kernel_dur):
    return [
        host("PjitFunction(f)", ts, 20),
        host("fusion", ts + 5, 5, correlation_id=ts),
        device("fusion", ts + 10, kernel_dur, correlation_id=ts),
    ]


def waits(trace):
    return [(trace.start[e] // 1000, trace.end[e] // 1000) for e in trace.with_role(Role.ARRAY_READ, Role.ARRAY_WAIT)]


def test_a_real_jax_loop(traces):
    trace = read_trace(traces / "jax_loop/before.trace.json.gz")
    assert (trace.dialect, trace.framework, trace.vendor, trace.anomalies) == ("xla", "jax", "cuda", ())
    for role in (Role.STEP, Role.GRAPH_LAUNCH, Role.ARRAY_READ, Role.COPY_ASYNC, Role.TO_HOST):
        assert len(trace.with_role(role)) == 6
    copies = trace.with_role(Role.TO_HOST)
    assert set(zip(trace.nbytes[copies], trace.host_memory[copies], strict=True)) == {(4, HostMemory.PINNED)}
    assert set(trace.correlation[trace.on_gpu]) == set(trace.correlation[trace.kind == Kind.API]) - {-1}
    assert SourceFrame("array.py", 293, "__float__") in trace.frames.values()


def test_only_stream_rows_are_streams(read):
    trace = read([*PLANES, *dispatch(0, 50), device("fusion", 10, 50, tid=3), {}])
    assert rows(trace)[1:] == [("fusion", Kind.API, Role.LAUNCH), ("fusion", Kind.KERNEL, Role.NONE)]
    assert [lane.label for lane in trace.lanes] == ["thread 9 (python)", "GPU 0 stream 14"]


def test_a_stream_that_has_lost_its_name(read):
    trace = read([*PLANES[:3], *dispatch(0, 50), device("jit_f", 10, 50, tid=3)])
    assert (trace.on_gpu.sum(), trace.lanes[-1].stream) == (1, 14)


@pytest.mark.parametrize("frames", [[], [host("$train.py:4 main", 0, 300), host("$array.py:629 _value", 31, 60)]])
def test_one_call_for_each_read_that_goes_to_the_device(read, frames):
    fetch = [host("np.asarray(jax.Array)", 30, 70), host("CommonPjRtBuffer::ToLiteral", 35, 1)]
    cached = host("np.asarray(jax.Array)", 200, 2)
    trace = read([*PLANES, *dispatch(0, 50), *frames, *fetch, cached])
    assert waits(trace) == [(30, 100)]
    assert [frame.function for frame in trace.frames.values()] == ["main"] * bool(frames)


def test_a_wait_has_no_call_inside_it(read):
    inner = host("MemcpyD2H", 35, 5, correlation_id=7)
    trace = read([*PLANES, *dispatch(0, 50), host("$api.py:3154 block_until_ready", 30, 70), inner])
    assert waits(trace) == [(40, 100)]
    assert trace.role[only(trace, "block_until_ready")] == Role.ARRAY_WAIT


@pytest.mark.parametrize(
    ("period", "filler", "found"),
    [(5100, None, 4), (9000, None, 0), (3000, None, 0), (5100, "$time sleep", 0)],
    ids=["wakes with the GPU", "wakes long after", "wakes before", "sleeps"],
)
def test_a_wait_that_leaves_no_event_is_inferred(read, period, filler, found):
    events = [event for step in range(5) for event in dispatch(step * period, 5000)]
    events += [host(filler, step * period + 30, period - 40) for step in range(5) if filler]
    trace = read([*PLANES, *events])
    assert len(waits(trace)) == found
    assert ("inferred-waits" in warnings(trace)) == bool(found)


def test_an_eager_read_in_tensorflow(read):
    def copy(ts):
        return [host("MemcpyD2H", ts, 5, correlation_id=ts), device("MemcpyD2H", ts + 40, 2, correlation_id=ts)]

    trace = read([*PLANES, *copy(0), host("ExecutorState::Process", 100, 20), *copy(105)])
    assert (trace.framework, waits(trace)) == ("tensorflow", [(5, 42)])


def test_keras_steps_run_from_one_batch_to_the_next(read):
    marks = [
        host(f"$callback_list.py:1 on_train_batch_{edge}", start + offset, 2)
        for start in (0, 100)
        for edge, offset in (("begin", 0), ("end", 80))
    ]
    trace = read([*PLANES, *marks, host("$array_data_adapter.py:414 _get_iterator", 10, 5)])
    assert [(trace.start[e], trace.end[e]) for e in trace.with_role(Role.STEP)] == [(0, 100_000), (100_000, 182_000)]
    assert len(trace.with_role(Role.DATA_LOAD)) == 1


def test_nested_step_marks_are_one_step(read):
    trace = read([*PLANES, host("train", 0, 50, step_num=1), host("train 1", 1, 40, step_num=1)])
    assert trace.with_role(Role.STEP).tolist() == [0]
    assert list(warnings(trace)) == ["empty-gpu-planes"]


def test_a_cut_keeps_the_steps_whose_kernels_are_whole(read, traces):
    text = recording(traces, "jax_loop/before.trace.json.gz")
    trace = read(text[: len(text) * 9 // 10])
    steps = len(trace.with_role(Role.STEP))
    assert 0 < steps < 6
    assert len(trace.with_role(Role.ARRAY_READ)) == len(trace.with_role(Role.GRAPH_LAUNCH)) == steps
    assert trace.on_gpu.sum() == 21 * steps


def test_a_tpu_is_not_modelled(read):
    trace = read([PLANES[0], names("process", "/device:TPU:0", 1), *dispatch(0, 50)])
    assert (trace.vendor, list(warnings(trace)), trace.on_gpu.any()) == ("other", ["unmodelled-device"], False)


def test_a_tf1_timeline_counts_each_kernel_once(read):
    processes = ["/job:localhost/gpu:0 Compute", "/gpu:0/stream:all Compute", "/gpu:0/stream:12 Compute"]
    events = [
        e for pid, name in enumerate(processes) for e in (names("process", name, pid), span("Op", "Add", 5, 1, pid))
    ]
    trace = read(events)
    assert (trace.kind.tolist(), list(warnings(trace))) == ([Kind.OP, Kind.KERNEL], ["tf1-timeline"])


@needs_xprof
def test_xplane_gives_the_same_events_as_the_json(traces):
    converted, written = (
        read_trace(traces / "jax_loop" / name) for name in ("before.xplane.pb", "before.trace.json.gz")
    )
    assert sorted(rows(converted)) == sorted(rows(written))
    assert content(converted)["start"] == pytest.approx(content(written)["start"], abs=2)


@needs_xprof
def test_a_cut_xplane_is_never_passed_off_as_whole(read, traces):
    whole = (traces / "jax_loop/before.xplane.pb").read_bytes()
    assert "truncated" in warnings(read(whole[:-5]))
    with pytest.raises(FileError, match="cut off"):
        read(whole[:1000])


def test_xplane_names_its_extra(traces, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda _: None)
    with pytest.raises(SyncscopeError, match=r"before\.xplane\.pb.*\[xplane\]"):
        read_trace(traces / "jax_loop/before.xplane.pb")
