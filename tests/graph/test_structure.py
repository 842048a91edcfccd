import numpy as np
import pytest
from built import AUTOGRAD, Program, item_loop
from hypothesis import given, settings
from hypothesis import strategies as st

import syncscope
from syncscope.analysis.study import study_file
from syncscope.graph.spans import Spans


def edges_of(program, folder):
    graph = syncscope.analyze(program.write(folder / "built.json")).to_networkx()
    name = dict(graph.nodes(data="name"))
    return {
        (name[source], edge["type"], name[target], edge["exact"]) for source, target, edge in graph.edges(data=True)
    }


@pytest.mark.parametrize("exact", [False, True])
def test_every_type_of_edge(exact, tmp_path):
    program = Program(sync_records=exact)
    with program.frame("train.py(3): step"), program.op("aten::linear", **{"Sequence number": 5}):
        program.kernel(4, "first", op=None)
        program.kernel(4, "second", op=None)
    program.wait_event(program.record_event(), stream=9)
    program.kernel(1, "other", stream=9)
    with (
        program.on_thread(AUTOGRAD),
        program.op("autograd::engine::evaluate_function: AddmmBackward0", **{"Sequence number": 5}),
    ):
        program.stream_sync(9)
    assert edges_of(program, tmp_path) >= {
        ("train.py(3): step", "nesting", "aten::linear", True),
        ("cudaEventRecord", "thread-order", "cudaStreamWaitEvent", True),
        ("cudaLaunchKernel", "launch", "first", True),
        ("first", "stream-order", "second", True),
        ("second", "stream-wait", "other", exact),
        ("other", "sync", "cudaStreamSynchronize", exact),
        ("aten::linear", "backward", "autograd::engine::evaluate_function: AddmmBackward0", True),
    }


def test_one_graph_launch_owns_many_kernels(traces):
    events = syncscope.analyze(traces / "launch_bound/after.pt.trace.json.gz").events
    owners = events[(events.kind == "kernel") & (events.launched_by >= 0)].launched_by.value_counts()
    assert set(events.name[owners.index]) == {"cudaGraphLaunch"}
    assert owners.tolist() == [160] * 5


def test_an_annotation_that_straddles_frames_still_encloses_its_operators(traces):
    findings = study_file(traces / "op_zoo/busy.stack.pt.trace.json.gz").report.findings
    [item] = [each for each in findings if each.scopes == ["case:item"]]
    assert [frame.function for frame in item.stack[-2:]] == ["record_cases", "<lambda>"]


@pytest.mark.parametrize("mode", ["no_schedule", "gpu_activity_only", "cpu_activity_only", "everything_on"])
def test_steps_come_from_repetition(mode, traces):
    report = study_file(traces / f"profiler_modes/{mode}.pt.trace.json.gz").report
    assert (report.steps, report.step_source, report.host_syncs_per_step) == (5, "repetition", 1)


def test_the_layers_of_one_pass_are_not_steps(tmp_path):
    program = Program()
    program.kernel(1, op="aten::embedding")
    for _ in range(12):
        program.kernel(1, op="aten::linear")
        program.kernel(1, op="aten::relu")
    program.item()
    assert program.study(tmp_path).report.step_source == "none"


def test_an_empty_last_annotation_is_no_step(tmp_path):
    program = item_loop(steps=3)
    list(program.steps(1))
    assert program.study(tmp_path).report.steps == 3


intervals = st.lists(st.tuples(st.integers(0, 40), st.integers(0, 40)), max_size=8)


def spans_and_points(pairs):
    start, end = np.array(pairs, dtype=np.int64).reshape(-1, 2).T
    return Spans.union(start, end), {point for low, high in pairs for point in range(low, high)}


@settings(derandomize=True, deadline=None)
@given(intervals, intervals)
def test_spans_behave_as_sets(first, second):
    (one, these), (other, those) = spans_and_points(first), spans_and_points(second)
    times = np.arange(42)
    for spans, points in [(one | other, these | those), (one & other, these & those), (one - other, these - those)]:
        assert set(times[spans.holds(times)].tolist()) == points
        assert spans.before(times).tolist() == [sum(point < time for point in points) for time in times]
