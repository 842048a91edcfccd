from dataclasses import replace

import pytest
from built import Program, only

from syncscope.analysis.study import study_file, study_trace
from syncscope.read import read_trace
from syncscope.trace import Recording


def rules_of(report):
    return {each.rule for each in report.findings}


def test_tiny_kernels_are_launch_bound_and_a_graph_cures_them(traces):
    before, after = (
        study_file(traces / f"launch_bound/{name}.pt.trace.json.gz").report for name in ("before", "after")
    )
    assert (before.verdict.bound, rules_of(before)) == ("host", {"tiny-kernels"})
    assert before.findings[0].evidence["launches_per_step"] == 200  # 160 kernels and 40 memsets
    assert (after.verdict.bound, after.findings) == ("gpu", [])


@pytest.fixture
def cpu_bound(tmp_path):
    program = Program()
    for _ in program.steps():
        with program.op("aten::tanh"):
            program.host(20)
        program.kernel(1)
    return read_trace(program.write(tmp_path / "built.json"))


def test_slow_host_work_names_the_operator_and_only_suggests_contention(cpu_bound):
    [finding] = study_trace(cpu_bound).report.findings
    assert (finding.rule, finding.op) == ("slow-host-work", "aten::tanh")
    assert finding.evidence["speedup_if_halved"] == pytest.approx(2, rel=0.02)
    assert "cannot tell" in finding.fix
    assert "torch.set_num_threads" in finding.fix


@pytest.mark.parametrize(("threads", "switches", "contended"), [(16, 500, True), (4, 500, False), (16, 1, False)])
def test_contention_is_claimed_only_on_evidence(threads, switches, contended, cpu_bound):
    recording = Recording(
        intra_op_threads=threads, usable_cores=16, other_busy_cores=12.0, involuntary_switches=switches
    )
    report = study_trace(replace(cpu_bound, recording=recording)).report
    assert ("cpu-contention" in rules_of(report)) == contended
    assert ("fewer CPU threads" in report.verdict.summary) == contended


def test_steps_timed_without_the_profiler_correct_the_overhead(traces):
    trace = read_trace(traces / "launch_bound/before.pt.trace.json.gz")
    timed = replace(trace, recording=Recording(unprofiled_step_ns=(3_500_000,) * 4))
    assert study_trace(trace).report.step_ms < 3
    assert study_trace(timed).report.step_ms == pytest.approx(3.5, rel=0.02)


def test_a_real_data_loader(traces):
    report = study_file(traces / "data_loader/before.pt.trace.json.gz").report
    assert (report.verdict.bound, report.findings[0].rule) == ("input", "slow-data-loader")
    assert "no workers" in report.findings[0].cause


def test_uploads_on_the_compute_stream(tmp_path):
    program = Program()
    for _ in program.steps():
        program.copy("HtoD (Pinned -> Device)", 1 << 27, 4)
        program.kernel(8)
    [finding] = program.study(tmp_path).report.findings
    assert (finding.rule, finding.predicted_speedup) == ("copy-on-compute-stream", pytest.approx(12 / 8, rel=0.03))


def test_allocator_churn(shared):
    report = study_file(shared / "public/tracelens-mi300-resnet18-malloc-churn.json.gz").report
    assert only(report.findings, rule="allocator-churn").evidence["frees_per_step"] > 200
    assert "_NO_CUDA_MEMORY_CACHING" in only(report.findings, rule="allocator-release").fix


def test_an_old_trace_shows_its_full_queue_without_records(shared):
    report = study_file(shared / "public/puzzlers-streams-nonblocking.json.gz").report
    assert only(report.findings, category="launch-queue").evidence["queue_depth"] == pytest.approx(1022, abs=4)


def split_model(parts):
    program = Program()
    for _ in program.steps():
        for _ in range(parts):
            program.kernel(12 / parts, device=0)
            program.copy("PtoP (Device -> Device)", 1000, fromDevice=0, inDevice=0, toDevice=1)
            program.wait_event(program.record_event(), device=1)
            program.kernel(12 / parts, device=1)
        program.wait_event(program.record_event(device=1), device=0)
    return program


def test_a_model_split_over_devices_that_take_turns(tmp_path):
    report = split_model(1).study(tmp_path).report
    assert only(report.findings, rule="serial-devices").evidence["devices"] == 2
    assert [(each.index, round(each.busy_ms), round(each.idle_ms)) for each in report.devices] == [
        (0, 60, 60),
        (1, 60, 60),
    ]
    assert [(each.source, each.destination, each.bytes) for each in report.traffic] == [("gpu0", "gpu1", 5000)]
    assert "one after another" in report.verdict.summary


def test_a_pipelined_model_is_left_alone(tmp_path):
    assert "serial-devices" not in rules_of(split_model(4).study(tmp_path).report)


def test_data_parallel_stages_the_batch_on_the_first_gpu(tmp_path):
    program = Program()
    for _ in program.steps():
        program.upload(8_000_000, 1)
        with program.region("DataParallel.forward"):
            for op, ms in [("Scatter", 1), ("Broadcast", 3), ("Gather", 0.5)]:
                with program.op(op):
                    program.copy("PtoP (Device -> Device)", 4_000_000, 0.1, fromDevice=0, inDevice=0, toDevice=1)
                    program.host(ms)
            for device in (0, 1):
                with program.on_thread(200 + device):
                    program.kernel(1, device=device, op=None)
    finding = only(program.study(tmp_path).report.findings, category="data-parallel")
    assert (round(finding.evidence["replicate_ms"]), finding.evidence["staged_bytes"]) == (3, 8_000_000)
    assert "GPU 0 first" in finding.cause
    assert "DistributedDataParallel" in finding.fix


def test_data_parallel_on_one_gpu_is_no_obstacle_to_a_graph(tmp_path):
    program = Program()
    for _ in program.steps():
        with program.region("DataParallel.forward"):
            for _ in range(200):
                program.host(0.02)
                program.kernel(0.004)
    report = program.study(tmp_path).report
    assert (report.cuda_graph.scope, "data-parallel" in rules_of(report)) == ("step", False)


def test_real_replica_threads_take_turns(shared):
    report = study_file(shared / "captures/data_parallel/before.pt.trace.json.gz").report
    assert "compete for" in only(report.findings, category="data-parallel").cause


def test_real_peer_copies_are_counted_by_route(shared):
    report = study_file(shared / "public/puzzlers-p2p-copy.json.gz").report
    assert sum(each.count for each in report.traffic) == 30
    assert all(each.source != each.destination and each.destination.startswith("gpu") for each in report.traffic)
