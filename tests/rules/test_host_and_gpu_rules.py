"""The rules for a step that no sync limits: where each speaks, and where it must stay silent."""

import itertools

import pytest
from built import only
from training import plain_step, training

SGEMM = "sm80_xmma_gemm_f32f32_f32f32_f32_tn_n_tilesize128x128x8_ffma"


def report_on(step, folder, **options):
    return training(step, **options).study(folder).report


def rules(report):
    return {each.rule for each in report.findings}


def is_planned(report, rule):
    return any(only(report.findings, rule=rule).id in stage.findings for stage in report.plan)


@pytest.mark.parametrize(
    ("update", "kind"),
    [
        (("aten::addcdiv_", 100), "fused-optimizer"),
        (("aten::_foreach_add_", 12), "fused-optimizer"),
        (("aten::addcdiv_", 100, "Lion"), "foreach-optimizer"),
        (("aten::_foreach_add_", 12, "RMSprop"), None),
        (("aten::_fused_adamw_", 12), None),
    ],
)
def test_an_optimizer_that_is_not_fused(update, kind, tmp_path):
    report = report_on(lambda p: (p.forward(), p.backward(), p.update(*update)), tmp_path)
    assert [each.fix_kind for each in report.findings if each.rule == "unfused-optimizer"] == [kind] * bool(kind)
    assert not kind or is_planned(report, "unfused-optimizer")


@pytest.mark.parametrize("clips", [False, True])
def test_no_fused_optimizer_is_advised_where_lightning_would_refuse_it(clips, tmp_path):
    def step(program):
        with program.region("Optimizer.step#SGD.step"):
            program.forward()
            program.backward()
            for op in ["aten::_foreach_norm"] * clips + ["aten::_foreach_add_"] * 12:
                program.small(op)

    assert ("unfused-optimizer" in rules(report_on(step, tmp_path))) != clips


def test_a_looped_optimizer_behind_a_busy_gpu_is_left_alone(tmp_path):
    report = report_on(lambda p: (p.forward(gpu_ms=2), p.backward(), p.update("aten::addcdiv_", 100)), tmp_path)
    assert (report.verdict.bound, rules(report)) == ("gpu", set())


@pytest.mark.parametrize(("op", "calls", "found"), [("aten::lerp_", 60, True), ("aten::_foreach_lerp_", 1, False)])
def test_a_weight_average_that_loops(op, calls, found, tmp_path):
    report = report_on(lambda p: (plain_step(p), [p.small(op) for _ in range(calls)]), tmp_path)
    assert ("looped-average" in rules(report)) == found
    assert not found or is_planned(report, "looped-average")


@pytest.mark.parametrize(
    ("category", "name", "kind"),
    [
        ("cpu_op", "aten::_cudnn_attention_forward", "cudnn-attention-off"),
        ("cpu_op", "aten::cudnn_convolution", "autotuning-off"),
        ("user_annotation", "_compile.compile_inner (dynamo_timed)", "compile-once"),
    ],
)
@pytest.mark.parametrize("stalled_steps", [6, 1])
def test_a_stall_on_new_shapes_is_warm_up_unless_it_comes_back(category, name, kind, stalled_steps, tmp_path):
    steps = itertools.count()

    def step(program):
        stalls = next(steps) < stalled_steps
        with program.span(category, name) if stalls else program.op(None):
            program.host(90 * stalls)
            program.kernel(30, op=None)
        program.item()

    report = report_on(step, tmp_path, steps=6)
    assert [each.fix_kind for each in report.findings if each.rule == "shape-stall"] == [kind] * (stalled_steps > 1)
    if stalled_steps > 1:
        assert only(report.findings, rule="shape-stall").predicted_speedup == pytest.approx(120 / 30, rel=0.04)
        assert rules(report).isdisjoint({"slow-host-work", "warm-up"})


@pytest.mark.parametrize(("convolution_ms", "is_planning"), [(12, False), (90, True)])
def test_a_pause_that_hits_any_operator_is_not_planning(convolution_ms, is_planning, tmp_path):
    def step(program):
        for name, host_ms in (("aten::cudnn_convolution", convolution_ms), ("aten::add_", 12)):
            with program.op(name):
                program.host(host_ms)
                program.kernel(1, op=None)
        program.item()

    assert ("shape-stall" in rules(report_on(step, tmp_path, steps=6))) == is_planning


@pytest.mark.parametrize("outside", [40, 0])
def test_what_is_on_already_is_not_advised(outside, tmp_path):
    def step(program):
        program.kernel(0.5, op=None, api="cudaGraphLaunch")
        program.forward(outside)

    report = report_on(step, tmp_path)
    assert rules(report) == ({"outside-graphs"} if outside else set())
    assert not outside or "40 remain outside" in report.findings[0].cause


@pytest.mark.parametrize(
    ("card", "kernel", "gain"),
    [("H100", SGEMM, True), ("RTX 4090", SGEMM, False), ("Tesla V100", SGEMM, None), ("H100", "nvjet_tst", None)],
)
def test_fp32_products_have_a_gain_only_on_a_card_that_was_checked(card, kernel, gain, tmp_path):
    card = {"deviceProperties": [{"id": 0, "name": card}]}
    report = report_on(lambda p: plain_step(p, gpu_ms=1, name=kernel), tmp_path, **card)
    found = [each for each in report.findings if each.rule == "fp32-products"]
    assert [each.predicted_speedup is not None for each in found] == ([] if gain is None else [gain])
    assert all("changes the numbers" in each.gives_up and "TF32" in report.verdict.summary for each in found)


@pytest.mark.parametrize(
    ("op", "beside", "found"),
    [
        ("aten::conv2d", "nchwToNhwcKernel", True),
        ("aten::conv2d", "relu", False),
        ("aten::conv1d", "nchwToNhwcKernel", False),
    ],
)
def test_layout_conversions(op, beside, found, tmp_path):
    report = report_on(lambda p: [(p.layer(op, 1, beside), p.layer(op, 3, "xmma_fprop")) for _ in range(5)], tmp_path)
    assert ("layout-conversions" in rules(report)) == found


@pytest.mark.parametrize(
    ("ops", "found"),
    [
        (["matmul", "div", "softmax", "dropout", "matmul"], True),
        (["linear", "scaled_dot_product_attention", "linear"], False),
        (["linear", "relu", "linear", "softmax"], False),
    ],
)
def test_unfused_attention(ops, found, tmp_path):
    report = report_on(lambda p: ([p.layer(f"aten::{op}", 2) for op in ops], p.backward()), tmp_path)
    assert ("unfused-attention" in rules(report)) == found
    assert not found or is_planned(report, "unfused-attention")


def test_the_loaders_advice_has_the_worker_count_that_keeps_up(tmp_path):
    def step(program):
        with program.region("enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"):
            program.host(40)
        program.kernel(10)

    # 40 ms of loading for each 10 ms step, and a fifth to spare.
    assert only(report_on(step, tmp_path).findings, rule="slow-data-loader").fix_parameters == {"workers": "5"}


def test_host_work_with_no_loader_gets_no_advice_on_loaders(tmp_path):
    def step(program):
        with program.frame("vllm/model_executor/models/llama.py(20): forward"):
            program.host(24)
            program.kernel(5)

    finding = only(report_on(step, tmp_path).findings, rule="slow-host-work")
    assert ("llama.py" in finding.cause, "vllm's own code" in finding.fix, "worker" in finding.fix) == (
        True,
        True,
        False,
    )
