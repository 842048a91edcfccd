import json

import numpy as np
import pytest
from read.tiny import call, document, gpu, names, only, op, recording, rows, span, warnings

from syncscope.errors import FileError
from syncscope.read import read_trace
from syncscope.trace import CollectiveInfo, HostMemory, Kind, Role, SourceFrame


@pytest.mark.parametrize(
    ("name", "role"),
    [
        ("cudaLaunchKernel", Role.LAUNCH),
        ("cudaLaunchKernelExC_ptsz", Role.LAUNCH),
        ("cuLaunchKernelEx", Role.LAUNCH),
        ("hipExtModuleLaunchKernel", Role.LAUNCH),
        ("cudaLaunchHostFunc", Role.NONE),
        ("hipGraphLaunch", Role.GRAPH_LAUNCH),
        ("cudaMemcpyAsync_ptsz", Role.COPY_ASYNC),
        ("cuMemcpyDtoHAsync_v2", Role.COPY_ASYNC),
        ("cudaMemcpy_ptds", Role.COPY_BLOCKING),
        ("hipMemcpyWithStream", Role.COPY_BLOCKING),
        ("cudaMemsetAsync", Role.FILL),
        ("cudaStreamSynchronize_ptsz", Role.STREAM_SYNC),
        ("hipDeviceSynchronize", Role.DEVICE_SYNC),
        ("cudaEventSynchronize", Role.EVENT_SYNC),
        ("cudaEventRecordWithFlags", Role.EVENT_RECORD),
        ("cudaStreamQuery", Role.QUERY),
        ("cudaStreamWaitEvent", Role.STREAM_WAIT),
        ("cudaMalloc", Role.MALLOC),
        ("cudaMallocAsync", Role.NONE),
        ("cudaMallocHost", Role.HOST_MALLOC),
        ("hipFree", Role.FREE),
        ("cuMemMap", Role.MALLOC),
        ("cuMemUnmap", Role.FREE),
        ("hipMemRelease", Role.FREE),
        ("cudaFreeAsync", Role.NONE),
        ("cudaFreeHost", Role.HOST_FREE),
    ],
)
def test_call_roles(read, name, role):
    assert rows(read([call(name, 1, 1)])) == [(name, Kind.API, role)]


def test_span_roles(read):
    trace = read(
        [
            span("user_annotation", "ProfilerStep#3", 0, 100),
            span("user_annotation", "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__", 1, 1),
            span("user_annotation", "gloo:all_reduce", 2, 1),
            span("user_annotation", "syncscope::clock#1", 3, 1),
            span("python_function", "nn.Module: Linear_0", 4, 1),
            op("autograd::engine::evaluate_function: Custom", 5, 3),
            op("Custom", 6, 1),
            op("aten::convolution_backward", 9, 1),
            op("backend_compile", 10, 1),
            op("Torch-Compiled Region: 0/0", 11, 1),
            gpu("kernel", "ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevComm*)", 12, 1),
            span("overhead", "Command Buffer Full", 13, 1, pid=-1, tid=0),
        ]
    )
    expected = "STEP DATA_LOAD COLLECTIVE SITE_MARK MODULE BACKWARD BACKWARD NONE COMPILE NONE COLLECTIVE QUEUE_FULL"
    assert [role.name for _, _, role in rows(trace)] == expected.split()
    assert trace.lane[-1] == -1


def test_a_real_trace_agrees_with_a_plain_parse(raw, clean):
    kinds = {"python_function", "user_annotation", "cpu_op", "cuda_runtime", "cuda_driver", "overhead"}
    kinds |= {"kernel", "gpu_memcpy", "gpu_memset"}
    parsed = json.loads(raw, parse_float=lambda text: int(text.replace(".", "")) if text[-4:-3] == "." else text)
    expected = [(e["name"], e["ts"], e["dur"]) for e in parsed["traceEvents"] if e.get("cat") in kinds]
    shift = clean.origin_ns - parsed["baseTimeNanoseconds"]
    found = [(clean.name_of(e), clean.start[e] + shift, clean.end[e] - clean.start[e]) for e in range(len(clean))]
    assert sorted(found) == sorted(expected)
    assert (clean.vendor, clean.device_names, clean.has_shapes) == ("cuda", {0: "NVIDIA H200"}, True)
    assert clean.anomalies == ()


@pytest.mark.parametrize("whole", [7_889_237_999_999, 1_712_195_495_520_871])
def test_times_are_exact_beyond_the_reach_of_a_double(read, whole):
    events = ",".join(f'{{"ph":"X","cat":"cpu_op","name":"a","ts":{whole}.{n:03},"dur":0.001}}' for n in range(1000))
    trace = read(f"[{events}]".encode())
    assert trace.origin_ns == whole * 1000
    assert trace.start.tolist() == list(range(1000))
    assert (trace.end - trace.start == 1).all()


def test_equal_spans_nest_by_kind_and_then_by_id(read):
    trace = read(
        [
            call("cudaStreamSynchronize", 5, 2),
            op("aten::_local_scalar_dense", 5, 2, **{"External id": 9}),
            op("aten::item", 5, 2, **{"External id": 8}),
            span("python_function", "a.py(1): f", 5, 2),
        ]
    )
    assert [row[0] for row in rows(trace)][:3] == ["a.py(1): f", "aten::item", "aten::_local_scalar_dense"]
    assert trace.frames == {trace.names.index("a.py(1): f"): SourceFrame("a.py", 1, "f")}
    assert trace.resolution_ns == 1000


def test_lanes_are_threads_and_then_streams(read):
    trace = read(
        [
            gpu("kernel", "k", 1, 1, device=1, stream=7),
            gpu("kernel", "k", 1, 1, device=0, stream=20),
            op("b", 1, 1, tid=102),
            op("a", 1, 1, tid="101"),
            names("thread", "thread 102 (python)", 100, 102),
            names("thread", "thread 102 (pt_autograd_0)", 100, 102),
        ]
    )
    labels = ["thread 101", "thread 102 (pt_autograd_0)", "GPU 0 stream 20", "GPU 1 stream 7"]
    assert [lane.label for lane in trace.lanes] == labels
    assert [lane.thread for lane in trace.lanes] == [101, 102, None, None]


def test_calls_with_a_pthread_id_join_their_operators(read):
    trace = read(
        [
            op("aten::mm", 10, 10, **{"External id": 4}),
            call("cudaLaunchKernel", 12, 1, tid=-5551, correlation=30, **{"External id": 4}),
            call("cudaDeviceSynchronize", 25, 1, tid=-5551, correlation=31),
            call("cudaEventQuery", 13, 1, tid=777, correlation=4, **{"External id": 4}),
        ]
    )
    assert {trace.name_of(e): trace.lanes[trace.lane[e]].thread for e in range(4)} == {
        "aten::mm": 100,
        "cudaLaunchKernel": 100,
        "cudaDeviceSynchronize": 100,
        "cudaEventQuery": 777,
    }


def test_torch_1_9(read):
    trace = read(
        [
            span("Operator", "ProfilerStep#5", 10, 50, tid="100"),
            span("Operator", "my region", 11, 20, tid="100"),
            span("Operator", "detach_", 12, 1, tid="100"),
            span("Operator", "MyFunction", 13, 1, tid="100", **{"Sequence number": 4}),
            span("Operator", "AddmmBackward", 14, 1, tid="100"),
            span("Runtime", "cudaMemcpyAsync", 15, 1, tid="100", correlation=1),
            span("Memcpy", "Memcpy HtoD (Pageable -> Device)", 16, 1, 0, "stream 7", correlation=1, bytes=64),
        ]
    )
    assert [kind.name for _, kind, _ in rows(trace)] == ["ANNOTATION"] * 2 + ["OP"] * 3 + ["API", "COPY"]
    assert trace.role[[0, 4, 6]].tolist() == [Role.STEP, Role.BACKWARD, Role.TO_DEVICE]
    assert (trace.lanes[-1].stream, trace.nbytes[-1], trace.host_memory[-1]) == (7, 64, HostMemory.PAGEABLE)


def test_an_old_call_stack_becomes_the_frames_of_a_sync(read):
    stack = {"Call stack": "lib.py(7): zeta;train.py(54): main;"}
    events = [span("Operator", "aten::add", 1, 5, **stack), span("Operator", "aten::item", 10, 9, **stack)]
    trace = read([*events, span("Runtime", "cudaStreamSynchronize", 12, 5)])
    assert [row[0] for row in rows(trace)][:4] == ["aten::add", "train.py(54): main", "lib.py(7): zeta", "aten::item"]
    assert trace.end[1] == trace.end[3]


def test_a_call_that_kineto_cannot_name_is_a_launch_if_it_owns_a_kernel(read):
    trace = read([call("INVALID", 1, 1, correlation=5), gpu("kernel", "k", 3, 1, correlation=5), call("INVALID", 9, 1)])
    assert trace.role.tolist() == [Role.LAUNCH, Role.NONE, Role.NONE]


@pytest.mark.parametrize(
    ("kind", "category", "label", "direction"),
    [
        ("2", "gpu_memcpy", "Memcpy DtoD (Device -> Device)", Role.TO_HOST),
        ("3", "gpu_memcpy", "Memcpy DtoD (Device -> Device)", Role.ON_DEVICE),
        ("4", "gpu_memcpy", "Memcpy HtoD (Host -> Device)", Role.TO_DEVICE),
        (2, "kernel", "__amd_rocclr_copyBuffer", Role.TO_HOST),
    ],
)
def test_a_rocm_copy_takes_direction_and_size_from_its_call(read, kind, category, label, direction):
    request = call("hipMemcpyWithStream", 1, 9, correlation=5, kind=kind, size="2560", stream="0x0")
    trace = read([request, gpu(category, label, 3, 1, correlation=5)])
    assert rows(trace)[1] == (label, Kind.COPY, direction)
    assert (trace.vendor, trace.nbytes.tolist(), trace.anomalies) == ("rocm", [-1, 2560], ())


@pytest.mark.parametrize(("kind", "role"), [("2", Role.COPY_BLOCKING), ("3", Role.COPY_ASYNC)])
def test_a_rocm_copy_call_with_no_copy(read, kind, role):
    trace = read([call("hipMemcpyWithStream", 1, 9, correlation=5, kind=kind, size=4)])
    assert (trace.role[0], trace.nbytes[0]) == (role, 4)


def test_peer_copy(read):
    peer = span("gpu_memcpy", "Memcpy PtoP (Device -> Device)", 5, 1, 1, 20, fromDevice=1, inDevice=1, toDevice=3)
    trace = read([peer, op("aten::copy_", 1, 1)])
    assert (trace.role[1], trace.peer_devices, trace.lanes[1].device) == (Role.PEER, {1: (1, 3)}, 1)


def test_sync_records_and_memory_are_not_events(read):
    waits = {"wait_on_stream": 7, "wait_on_cuda_event_record_corr_id": 11}
    memory = {"ph": "i", "name": "[memory]", "ts": 1}
    trace = read(
        [
            gpu("kernel", "k", 1, 1),
            span("cuda_sync", "Stream Wait Event", 3, 1, 0, 1_000_020, device=0, stream=20, correlation=12, **waits),
            span("cuda_sync", "Context Sync", 5, 1, 0, 1, device=0, stream=4294967295, correlation=13),
            gpu("gpu_user_annotation", "ProfilerStep#1", 1, 5),
            {**memory, "args": {"Device Id": 0, "Total Allocated": 700}},
            {**memory, "ph": "X", "cat": "cpu_instant_event", "args": {"Device Id": 0, "Total Allocated": 900}},
            {**memory, "args": {"Device Id": -1, "Total Allocated": 5000}},
        ]
    )
    records = trace.sync_records
    assert (len(trace), trace.peak_memory, [lane.stream for lane in trace.lanes]) == (1, {0: 900}, [7, 20])
    assert (records.correlation.tolist(), records.lane.tolist()) == ([12, 13], [1, -1])
    assert (records.record_correlation.tolist(), records.record_lane.tolist()) == ([11, -1], [0, -1])


def test_collectives_and_ranks(read):
    facts = {"Collective name": "allreduce", "dtype": "Half", "In msg nelems": 50, "Process Group Name": "0"}
    events = [
        span("user_annotation", "gloo:broadcast", 1, 1, **{"Input Dims": [[3, 4]], "Input type": ["float"]}),
        gpu("kernel", "ncclKernel_AllReduce", 2, 1, **facts, **{"Process Group Ranks": "[0, 1]"}),
    ]
    job = {"backend": "nccl", "rank": 1, "world_size": 2}
    trace = read(json.dumps({"traceEvents": events, "distributedInfo": job}).encode())
    assert trace.collectives == {
        0: CollectiveInfo("broadcast", nbytes=48),
        1: CollectiveInfo("allreduce", "0", (0, 1), 100, element_bytes=2),
    }
    assert (trace.rank, trace.world_size, trace.backend) == (1, 2, "nccl")


@pytest.mark.parametrize(
    ("event", "vendor", "codes"),
    [
        (op("aten::mm", 2, 1), "none", []),
        (span("xpu_runtime", "urEnqueueKernelLaunch", 2, 1), "other", ["unmodelled-device"]),
        (span("cuda_profiler_range", "k", 2, 1), "none", ["counter-mode"]),
        ({"ph": "X", "name": "aten::mm", "pid": "CPU functions", "ts": 2, "dur": 1}, "none", ["legacy-profiler"]),
    ],
)
def test_says_what_cannot_be_told(read, event, vendor, codes):
    trace = read([op("aten::add", 1, 1), event])
    assert (trace.vendor, list(warnings(trace))) == (vendor, codes)


def test_the_recorders_key(read):
    events = [op("aten::add", 1, 1)]
    assert read(events, syncscope={"version": 1, "other_busy_cores": 1.5}).recording.other_busy_cores == 1.5
    assert list(warnings(read(events, syncscope="?"))) == ["damaged-recording"]
    with pytest.raises(FileError, match="newer syncscope"):
        read(events, syncscope={"version": 999})


@pytest.mark.parametrize("bad", [0, -3, "NaN", 1e300, 10**30, 9_000_000_000_000, None, [1]])
def test_an_event_with_a_bad_start_is_dropped_and_moves_nothing(read, bad):
    base = 7_000_000_000_000
    trace = read([op("a", base, 5), gpu("kernel", "k", bad, 1), op("b", base + 9, 5)])
    assert (trace.start.tolist(), trace.origin_ns) == ([0, 9000], base * 1000)
    assert warnings(trace)["bad-timestamps"].startswith("Dropped 1 event ")


def test_bad_durations(read):
    frame = span("python_function", "a.py(1): f", 0, 1e15)
    trace = read([frame, op("a", 1, -1), op("b", 2, 7), gpu("kernel", "k", 3, 1.7e15)])
    assert trace.end.tolist() == [9000, 1000, 9000]
    assert warnings(trace)["bad-timestamps"].endswith("Repaired 2 negative or absurd durations.")


def launches_by_step(trace):
    launches = trace.start[trace.with_role(Role.LAUNCH)]
    return {
        trace.name_of(step): np.sum((launches >= trace.start[step]) & (launches < trace.end[step]))
        for step in trace.with_role(Role.STEP)
    }


@pytest.mark.parametrize(("percent", "steps"), [(88, 2), (92, 3), (96, 4)])
def test_a_cut_leaves_no_step_without_its_gpu_work(read, traces, percent, steps):
    text = recording(traces, "loss_item/before.pt.trace.json.gz")
    kept = launches_by_step(read(text[: len(text) * percent // 100]))
    assert kept.items() <= launches_by_step(read(text)).items()
    assert len(kept) == steps


def test_the_whole_part_can_be_the_later_one(read):
    steps = [span("user_annotation", f"ProfilerStep#{n}", 100 * n, 99) for n in range(4)]
    operators = [op("aten::mm", 100 * n + 10, 20) for n in range(4)]
    newest_buffer_first = [call("cudaLaunchKernel", 100 * n + 15, 2) for n in (1, 2, 3, 0)]
    trace = read(document(steps + operators + newest_buffer_first)[:-20])
    assert launches_by_step(trace) == {"ProfilerStep#2": 1, "ProfilerStep#3": 1}


def test_a_cut_that_takes_a_whole_threads_calls(read, traces):
    text = recording(traces, "loss_item/before.pt.trace.json.gz")
    assert list(warnings(read(text[: len(text) * 6 // 10]))) == ["truncated", "no-whole-step"]


def test_the_trace_is_immutable(read):
    trace = read(document([op("a", 1, 1)]))
    with pytest.raises(ValueError, match="read-only"):
        trace.start[only(trace, "a")] = 5


def test_gpu_time_of_public_traces(shared):
    for name, facts in json.loads((shared / "expected.json").read_text())["public"].items():
        trace = read_trace(shared / name)
        start, end = trace.start[trace.on_gpu], trace.end[trace.on_gpu]
        covered = np.maximum.accumulate(np.append(0, end))[:-1]
        busy_ms = np.maximum(end - np.maximum(start, covered), 0).sum() / 1e6
        assert busy_ms == pytest.approx(facts.get("gpu_busy_ms", busy_ms), abs=0.002), name
        assert not warnings(trace).keys() & {"repaired", "truncated", "bad-timestamps"}, name
