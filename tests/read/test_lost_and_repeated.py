"""Events that a file repeats, leaves without a time, or leaves out."""

import json

import numpy as np
import pytest
from built import item_loop
from read.tiny import call, content, gpu, only, op, recording, rows, span, warnings

from syncscope.trace import Kind, Role


@pytest.mark.parametrize("repeated", ["", "kernel", "cuda_runtime", "cpu_op", "user_annotation"])
def test_repeated_events_are_dropped(read, raw, clean, repeated):
    whole = json.loads(raw)
    again = [event for event in whole["traceEvents"] if event.get("cat", "").startswith(repeated)]
    trace = read(json.dumps(whole | {"traceEvents": whole["traceEvents"] + again * 2}).encode())
    assert list(warnings(trace)) == ["duplicate-events"]
    assert content(trace) == content(clean)


def test_a_wrapper_may_equal_what_it_wraps(read):
    trace = read([op("aten::copy_", 1, 5), op("aten::copy_", 1, 5), call("cudaMalloc", 2, 1, correlation=1)])
    assert (len(trace), trace.anomalies) == (3, ())


def zeroed(is_lost, categories, clock_us):
    """Six steps of 20 ms, from 1 ms on."""
    events = item_loop(steps=6).events
    for event in events:
        if event["cat"] in categories and is_lost(event["ts"] / 1000):
            event["ts"] = event["dur"] = 0
        else:
            event["ts"] += clock_us
    return events


@pytest.mark.parametrize("clock_us", [0, 7e12])
@pytest.mark.parametrize("categories", [("kernel", "gpu_memcpy"), ("kernel", "gpu_memcpy", "cuda_runtime")])
@pytest.mark.parametrize(
    ("is_lost", "kept"),
    [(lambda ms: ms > 65, [0, 1, 2]), (lambda ms: ms < 45, [2, 3, 4, 5]), (lambda ms: 25 < ms < 65, [3, 4, 5])],
)
def test_only_steps_with_all_their_times_are_kept(read, is_lost, kept, categories, clock_us):
    trace = read(zeroed(is_lost, categories, clock_us))
    assert [trace.name_of(step) for step in trace.with_role(Role.STEP)] == [f"ProfilerStep#{n}" for n in kept]
    assert list(warnings(trace)) == ["bad-timestamps", "untimed-stretch"]
    assert all(anomaly.lowers_confidence for anomaly in trace.anomalies)


def test_times_lost_in_every_step_leave_none_whole(read):
    assert "no-whole-step" in warnings(read(zeroed(lambda ms: True, ("gpu_memcpy",), 7e12)))


def test_one_kernel_without_a_time_costs_nothing_else(read, raw, clean):
    whole = json.loads(raw)
    [event for event in whole["traceEvents"] if event.get("cat") == "kernel"][2]["ts"] = 0
    trace = read(json.dumps(whole).encode())
    assert (len(trace), list(warnings(trace))) == (len(clean) - 1, ["bad-timestamps"])


@pytest.mark.parametrize(
    ("record", "length", "name", "role"),
    [
        ("Stream Sync", 500, "cuStreamSynchronize", Role.STREAM_SYNC),
        ("Context Sync", 500, "cuCtxSynchronize", Role.DEVICE_SYNC),
        ("Event Sync", 500, "cuEventSynchronize", Role.EVENT_SYNC),
        ("Event Sync", 2, "cuEventQuery", Role.QUERY),
        ("Stream Wait Event", 2, "cuStreamWaitEvent", Role.STREAM_WAIT),
    ],
)
def test_a_sync_record_with_no_call_gets_one(read, record, length, name, role):
    launch = [call("cuLaunchKernel", 1, 5, correlation=1), gpu("kernel", "k", 8, 500, correlation=1)]
    trace = read([*launch, gpu("cuda_sync", record, 10, length, correlation=2)])
    event = only(trace, name)
    assert rows(trace)[event] == (name, Kind.API, role)
    assert (trace.start[event], trace.end[event], trace.correlation[event]) == (9000, (9 + length) * 1000, 2)
    assert ("driver-syncs" in warnings(trace)) == (length == 500)


def test_a_rebuilt_call_goes_to_a_thread_that_was_free(read):
    trace = read(
        [
            op("aten::empty", 0, 1, tid=200),
            call("cuLaunchKernel", 1, 5, correlation=1),
            gpu("kernel", "k", 8, 500, correlation=1),
            op("aten::add", 100, 5),
            gpu("cuda_sync", "Stream Sync", 10, 500, correlation=2),
        ]
    )
    assert trace.lanes[trace.lane[only(trace, "cuStreamSynchronize")]].thread == 200


def test_rebuilt_calls_of_a_real_trace_are_on_their_threads(read, traces):
    whole = json.loads(recording(traces, "preload_thread/before.stack.pt.trace.json.gz"))
    without = [event for event in whole["traceEvents"] if event["name"] != "cudaStreamSynchronize"]
    true, rebuilt = (read(events) for events in (whole["traceEvents"], without))

    def threads(trace):
        return [trace.lanes[lane].thread for lane in trace.lane[trace.with_role(Role.STREAM_SYNC)]]

    assert threads(rebuilt) == threads(true) != []


def test_operators_carry_their_inputs(read):
    shaped = {"Input Dims": [[8, 3, 32, 32], [16, 3, 3, 3], [], []], "Concrete Inputs": ["", "", "", "[2, 2]"]}
    shaped["Input type"] = ["c10::BFloat16", "c10::BFloat16", "", "ScalarList"]
    trace = read([op("aten::conv2d", 0, 9, **shaped), op("aten::add", 10, 1, **shaped), op("aten::mm", 12, 1)])
    [(event, inputs)] = trace.operator_inputs.items()
    assert trace.name_of(event) == "aten::conv2d"
    assert inputs.shapes == ((8, 3, 32, 32), (16, 3, 3, 3), (), ())
    assert (inputs.dtypes, inputs.values) == (("bfloat16", "bfloat16", "", "scalarlist"), ("", "", "", "[2, 2]"))


def test_memory_samples_are_those_of_devices_in_time_order(read):
    def sample(time, device, allocated):
        totals = {"Device Id": device, "Total Allocated": allocated, "Total Reserved": 100}
        return span("cpu_instant_event", "[memory]", time, 0, **totals) | {"ph": "i"}

    trace = read([op("aten::mm", 10, 9), sample(14, 0, 30), sample(12, 1, 50), sample(13, -1, 99)])
    memory = trace.memory
    samples = np.column_stack([memory.time, memory.device, memory.allocated, memory.reserved])
    assert samples.tolist() == [[2000, 1, 50, 100], [4000, 0, 30, 100]]
    assert trace.peak_memory == {0: 30, 1: 50}


@pytest.mark.parametrize(
    ("name", "communicates"),
    [
        ("void deep_ep::internode::dispatch<false, 8>(int4*, float*)", True),
        ("void deep_ep::internode_ll::combine<false, 7168>(void*)", True),
        ("_ZN7deep_ep9intranode15notify_dispatchILi8EEEvPKi", True),
        ("void vllm::cross_device_reduce_1stage<__nv_bfloat16, 4>(vllm::RankData*)", True),
        ("void sglang::cross_device_reduce_2stage<__half, 8>(sglang::RankData*)", True),
        ("void (anonymous namespace)::multimem_all_reduce_kernel<c10::BFloat16, 16>(c10::BFloat16*)", True),
        ("void tensorrt_llm::kernels::twoShotAllReduceKernel<__half, 8>(AllReduceParams)", True),
        ("void tensorrt_llm::kernels::ar_fusion::allreduce_fusion_kernel_oneshot_lamport<1>(Params)", True),
        ("void deep_ep::layout::get_dispatch_layout<256, 4, 8>(long const*)", False),
        ("triton_poi_fused_one_shot_all_reduce_add_3", False),
        ("void at::native::reduce_kernel<512, 1, at::native::ReduceOp<bool, all_reduce>>(int)", False),
    ],
)
def test_custom_collectives(read, name, communicates):
    assert (read([gpu("kernel", name, 0, 1)]).role[0] == Role.COLLECTIVE) == communicates
