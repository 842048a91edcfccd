"""Waits that are easy to miss, and what the gate makes of a trace that may hide one."""

import pytest
from built import AUTOGRAD, Program, item_loop, only
from programs import ROOT

import syncscope
from syncscope.analysis.study import study_file

RECORDINGS = ROOT / "tests/rules/recordings"


def outcome(program, folder):
    return syncscope.check(program.write(folder / "built.json"), max_syncs_per_step=0).outcome


def spinning(late_ms):
    program = Program()
    for step in program.steps():
        program.kernel(10, "notify")
        program.now = program.free_at() + late_ms * (1 + step)
        program.kernel(1, op="aten::add")
    return program


def test_a_host_that_resumes_as_a_kernel_ends_cannot_pass_the_gate(tmp_path):
    assert (outcome(spinning(0.005), tmp_path), outcome(spinning(0.5), tmp_path)) == ("cannot-tell", "passed")


def test_a_real_spinning_host():
    report = study_file(RECORDINGS / "spinning_host.pt.trace.json.zst").report
    assert "busy-waits on memory" in only(report.warnings, code="unseen-waits").message


@pytest.mark.parametrize(("memory", "expected"), [("Pageable", "cannot-tell"), ("Pinned", "passed")])
def test_a_download_whose_call_was_dropped(memory, expected, tmp_path):
    program = Program()
    for _ in program.steps():
        for _ in range(20):
            program.kernel(1)
        program.copy(f"DtoH (Device -> {memory})")
    program.events = [event for event in program.events if event["name"] != "cudaMemcpyAsync"]
    assert outcome(program, tmp_path) == expected


def test_a_trace_without_its_runtime_calls(tmp_path):
    program = Program()
    for _ in program.steps():
        program.kernel(1, api="cuLaunchKernel")
        program.kernel(5)
        program.item()
    program.events = [event for event in program.events if not event["name"].startswith("cuda")]
    assert outcome(program, tmp_path) == "cannot-tell"


@pytest.mark.parametrize(("waits", "syncs"), [(True, 5), (False, 0)])
def test_a_pinned_allocation_is_a_sync_only_if_it_waits_for_the_gpu(waits, syncs, tmp_path):
    program = Program()
    for _ in program.steps():
        program.kernel(23)
        with program.op("aten::pin_memory"):
            program.call("cudaHostAlloc", until=program.free_at() + 1 if waits else program.now + 1)
        program.host(5)
    report = program.study(tmp_path).report
    assert report.host_syncs == syncs
    if waits:
        assert only(report.findings, rule="pinned-allocation").predicted_speedup == pytest.approx(29 / 23, rel=0.01)


def test_real_pinned_allocations_that_are_only_slow():
    report = study_file(RECORDINGS / "pinned_allocation.pt.trace.json.zst").report
    assert (report.host_syncs, only(report.findings, rule="allocator-churn").fix_kind) == (0, "release-pinned-tensors")


def test_expandable_segments_with_and_without_the_drivers_calls(tmp_path):
    program = Program()
    for _ in program.steps():
        program.kernel(5)
        program.stream_sync()
        program.call("cuMemUnmap", until=program.now + 1)
    for report in (
        program.study(tmp_path).report,
        study_file(RECORDINGS / "expandable_segments.pt.trace.json.zst").report,
    ):
        finding = only(report.findings, category="host-sync")
        assert (finding.rule, finding.count, finding.formerly.rule) == ("allocator-release", 5, "explicit-synchronize")
        assert "expandable_segments:True" not in finding.fix


@pytest.mark.parametrize(("next_call", "syncs"), [("cudaDeviceGetAttribute", 0), ("cudaMalloc", 1)])
def test_a_librarys_one_free_at_start_up_is_no_sync(next_call, syncs, tmp_path):
    program = Program()
    program.kernel(0.001)
    with program.op("aten::bmm"):
        program.call("cudaFree", until=program.now + 2)
        for _ in range(8):
            program.call(next_call)
    assert program.study(tmp_path).report.host_syncs == syncs


def test_an_old_rocm_trace_says_that_it_cannot_show_polling(tmp_path):
    program = Program()
    for _ in program.steps():
        program.kernel(1, api="hipLaunchKernel")
    assert "no-polling-calls" in {each.code for each in program.study(tmp_path).report.warnings}
    assert "no-polling-calls" not in {each.code for each in item_loop().study(tmp_path).report.warnings}


def test_the_exported_graph_has_the_replays_queue_and_hand_off_edges(tmp_path):
    program = Program(queue_depth=256)
    for _ in program.steps(3):
        for _ in range(300):
            program.kernel(0.2)
        program.host(0.5)
        with program.on_thread(AUTOGRAD), program.op("autograd::engine::evaluate_function: MmBackward0"):
            program.kernel(1)
    report = syncscope.analyze(program.write(tmp_path / "built.json"))
    graph = report.to_networkx()
    ends = {(edge["type"], graph.nodes[a]["kind"], graph.nodes[b]["kind"]) for a, b, edge in graph.edges(data=True)}
    assert {("queue", "kernel", "api"), ("hand-off", "api", "api")} <= ends
