"""A switch is one finding with its own remedy, whatever syncs and slow kernels it brings about."""

import itertools

import pytest
from built import AUTOGRAD, only
from msgspec.structs import replace
from training import plain_step, training

from syncscope.findings.document import Report
from syncscope.gate.check import check_report
from syncscope.gate.settings import Accepted, Settings

TF32 = "sm90_xmma_gemm_f32f32_tf32f32_f32_tn_n_tilesize128x128x32"
NODE = "autograd::engine::evaluate_function: AddmmBackward0"


def report_on(step, folder, **options):
    return training(step, **options).study(folder).report


def rules(report):
    return {each.rule for each in report.findings}


def backward(program, in_node):
    """`in_node(number)` runs at the end of each node."""
    with program.on_thread(AUTOGRAD):
        while program.tape:
            number, gpu_ms, name = program.tape.pop()
            with program.op(NODE, **{"Sequence number": number}):
                program.small("aten::mm", gpu_ms, name)
                in_node(number)


def checked_step(program, every=1):
    def check(number):
        if number % every == 0:
            program.small("aten::isnan")
            program.small("aten::_is_any_true")
            program.item()

    program.host(8)
    program.layer("aten::conv2d", gpu_ms=0.5)
    program.forward(9, gpu_ms=0.5)
    backward(program, check)
    program.update()


def test_anomaly_detection_is_one_finding_that_holds_its_syncs(tmp_path):
    report = report_on(checked_step, tmp_path)
    found = only(report.findings, category="host-sync")
    assert (found.rule, found.number, found.count_per_step, found.in_backward) == ("anomaly-detection", 1, 10, False)
    assert sorted(each.count_per_step for each in found.symptoms) == [1, 9]
    assert report.verdict.summary.startswith("Anomaly detection is on")
    assert report.step_ms / found.predicted_speedup == pytest.approx(10, rel=0.05)  # All that the GPU has to do


def test_a_hook_that_checks_one_gradient_is_not_anomaly_detection(tmp_path):
    assert "anomaly-detection" not in rules(report_on(lambda p: checked_step(p, every=10), tmp_path))


def test_settings_and_baselines_still_name_a_cause_by_its_syncs(tmp_path):
    trace = report_on(checked_step, tmp_path)
    cause, now = only(trace.findings, rule="anomaly-detection"), Report(traces=[trace])
    as_before = Report(traces=[replace(trace, findings=[replace(each, symptom_of=None) for each in cause.symptoms])])

    def outcome(*accept):
        return check_report(now, Settings(accept=[Accepted(reason="Debugging", **each) for each in accept])).outcome

    assert outcome() == outcome({"id": cause.symptoms[0].id}) == "failed"
    assert outcome(*({"id": each.id} for each in cause.symptoms)) == "passed"
    assert outcome({"id": cause.id}) == outcome({"rule": "scalar-read"}) == "passed"
    assert [site.status for site in check_report(now, Settings(), as_before).sites] == ["known", "known"]


@pytest.mark.parametrize("waits_inside", [True, False], ids=["torch 2.6 and later", "earlier"])
def test_a_barrier_is_the_users_to_remove(waits_inside, tmp_path):
    def step(program):
        program.host(8)
        program.kernel(12)
        with program.op("c10d::barrier"):
            program.kernel(0.002, op="aten::zeros")
            if waits_inside:
                program.stream_sync()
        if not waits_inside:
            program.device_sync()
        program.host(0.01)

    report = report_on(step, tmp_path)
    assert only(report.findings, category="host-sync").rule == "barrier"
    assert report.reachable_speedup == pytest.approx(20 / 12, rel=0.02)


def ddp_step(program, *, has_unused=False, has_timers=False):
    with program.region("DistributedDataParallel.forward"):
        if has_timers:
            program.event_sync(program.record_event())
        program.host(8)
        program.forward(6, gpu_ms=1)
    program.backward()
    if has_unused:
        with program.on_thread(AUTOGRAD):
            with program.op("aten::copy_"):
                program.copy("DtoH (Device -> Pageable)", 80)
                program.stream_sync()
            for name in ("aten::select", "aten::item"):
                with program.op(name):
                    program.host(0.002)
    program.update()


def test_ddps_map_of_used_parameters_is_not_a_download_of_the_users(tmp_path):
    report = report_on(lambda p: ddp_step(p, has_unused=True), tmp_path)
    assert only(report.findings, category="host-sync").rule == "unused-parameters"
    assert "find_unused_parameters" in report.verdict.summary


def test_ddps_own_timers_are_nothing_to_fix(tmp_path):
    report = report_on(lambda p: ddp_step(p, has_timers=True), tmp_path)
    assert only(report.findings, category="host-sync").fix_owner == "needed"
    assert report.verdict.summary.endswith("record later steps.")


def test_the_autotuners_syncs_and_kernels_belong_to_its_search(tmp_path):
    def step(program):
        with program.op("aten::cudnn_convolution"):
            program.host(60)
            for _ in range(5):
                program.kernel(4, "nchwToNhwcKernel", op=None)
                program.device_sync()
        program.kernel(10)

    report = report_on(step, tmp_path)
    assert (report.verdict.bound, rules(report)) == ("host", {"shape-stall"})
    assert report.verdict.summary.startswith("cudnn.benchmark searches again")
    assert report.findings[0].fix.startswith("Set `torch.backends.cudnn.benchmark = False`")
    assert sum(each.count for each in report.findings[0].symptoms) == report.host_syncs


@pytest.mark.parametrize(("gigabytes", "action"), [(2, "off, and"), (None, "off if memory allows"), (70, None)])
def test_checkpointing_is_advised_against_only_where_memory_may_allow(gigabytes, action, tmp_path):
    def step(program):
        program.forward(10, gpu_ms=1)
        again = itertools.count(1000)
        backward(program, lambda _: program.small("aten::linear", 1, **{"Sequence number": next(again)}))
        program.update()

    program = training(step, deviceProperties=[{"id": 0, "name": "NVIDIA H100", "totalGlobalMem": 80 * 10**9}])
    if gigabytes:
        total = {"Device Type": 1, "Device Id": 0, "Bytes": 512, "Total Allocated": gigabytes * 10**9}
        program.events.append(
            {
                "ph": "i",
                "cat": "cpu_instant_event",
                "name": "[memory]",
                "pid": 1000,
                "tid": 100,
                "ts": 2000,
                "args": total,
            }
        )
    report = program.study(tmp_path).report
    if action is None:
        assert not report.findings
    else:
        assert only(report.findings, rule="gradient-checkpointing").predicted_speedup == pytest.approx(1.5, rel=0.02)
        assert f"switch it {action}" in report.verdict.summary


@pytest.mark.parametrize(
    ("card", "kernel", "kind"),
    [
        ("NVIDIA H100", TF32, "autocast-bf16"),
        ("Tesla T4", "volta_sgemm_128x64_nn", "autocast-fp16"),
        ("NVIDIA H100", "sm80_xmma_gemm_f32f32_f32f32_f32_tn_n_ffma", None),
        ("NVIDIA H100", "nvjet_tst_128x256", None),
        ("Tesla P100", "sgemm_128x64_nn", None),
    ],
)
def test_mixed_precision_is_advised_in_the_form_that_the_gpu_has(card, kernel, kind, tmp_path):
    report = report_on(
        lambda p: plain_step(p, gpu_ms=1, name=kernel), tmp_path, deviceProperties=[{"id": 0, "name": card}]
    )
    assert [each.fix_kind for each in report.findings if each.rule == "full-precision"] == [kind] * bool(kind)


@pytest.mark.parametrize(("around", "found"), [("aten::empty", True), ("aten::zeros", False)])
def test_deterministic_mode_fills_tensors_that_should_be_empty(around, found, tmp_path):
    def step(program):
        plain_step(program)
        for _ in range(41):
            with program.op(around):
                program.small("aten::fill_")

    report = report_on(step, tmp_path)
    assert ("deterministic-fill" in rules(report)) == found
    assert not found or only(report.findings, number=1).predicted_speedup == pytest.approx(2, rel=0.1)


@pytest.mark.parametrize("zeroed", [20, 0])
def test_gradients_that_are_zeroed(zeroed, tmp_path):
    def step(program):
        with program.region("Optimizer.zero_grad#AdamW.zero_grad"):
            for _ in range(zeroed):
                program.small("aten::zero_")
        plain_step(program)

    assert ("zeroed-gradients" in rules(report_on(step, tmp_path))) == bool(zeroed)


@pytest.mark.parametrize("makes_nodes", [True, False])
def test_inference_that_records_a_graph(makes_nodes, tmp_path):
    def step(program):
        program.sequence = program.sequence if makes_nodes else itertools.repeat(0)
        program.forward(40)

    assert ("needless-autograd" in rules(report_on(step, tmp_path))) == makes_nodes


@pytest.mark.parametrize(("op", "found"), [("aten::cumsum", True), ("aten::tanh", False)])
def test_metrics_lead_where_they_take_most_of_the_step(op, found, tmp_path):
    report = report_on(lambda p: (plain_step(p), [p.small(op) for _ in range(80)]), tmp_path)
    assert report.verdict.summary.startswith("Metrics take the host") == found


def test_a_metrics_fix_saves_its_whole_call_and_not_only_the_waits(tmp_path):
    def step(program):
        plain_step(program)
        with (
            program.frame("train.py(1): step"),
            program.frame("torchmetrics/metric.py(1): forward"),
            program.frame("torchmetrics/classification/auroc.py(1): compute"),
            program.frame("torchmetrics/functional/classification/roc.py(1): _binary_roc_compute"),
        ):
            for _ in range(41):
                program.small("aten::div")
            program.item("aten::is_nonzero")
            for _ in range(41):
                program.small("aten::div")

    report = report_on(step, tmp_path)
    assert only(report.findings, number=1).predicted_speedup == pytest.approx(3, rel=0.1)
    assert "call metric.update(" in report.verdict.summary


def test_one_slow_launch_is_not_averaged_over_the_others(tmp_path):
    def step(program):
        plain_step(program, gpu_ms=0.25)
        with program.op("aten::mm"):
            program._work("kernel", "rare_kernel", "cudaLaunchKernel", 0.5, 7, 0)
            call, kernel = program.events[-2:]
            call["dur"], kernel["ts"] = call["dur"] + 40_000, call["ts"] + 40_005
            program.host(40)
            program.ends[0, 7][-1] = program.now + 0.5

    report = report_on(step, tmp_path)
    assert rules(report) == {"slow-launch"}
    assert report.verdict.summary.startswith("One launch, in aten::mm, blocks the host for 40.0 ms")


def test_behind_a_wait_that_must_stay_the_headline_names_a_fix_within_reach(tmp_path):
    def step(program):
        ddp_step(program, has_timers=True)
        program.kernel(12, "ampere_sgemm_128x64_nn")

    summary = report_on(step, tmp_path).verdict.summary
    assert "record later steps. What you can do: allow TF32" in summary


def test_a_short_collective_is_not_the_limit_of_a_step_that_is_mostly_unexplained(tmp_path):
    def step(program):
        program.kernel(5)
        program.not_before[0, 7] = program.free_at() + 60
        program.kernel(5)
        program.kernel(8, "ncclDevKernel_AllReduce_Sum_f32_RING_LL", op="c10d::allreduce_")
        program.item()

    assert report_on(step, tmp_path).verdict.bound == "unknown"
