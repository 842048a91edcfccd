"""Start-up and exit are no steps, and steps are found where the operators vary."""

import random
from dataclasses import replace

import pytest
from built import Program, only
from msgspec import structs

from syncscope.analysis.study import study_trace
from syncscope.read import read_trace

FETCH = "enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__"


def passes(program, count=6):
    for _ in range(count):
        for op in ("aten::linear", "aten::relu", "aten::softmax"):
            program.kernel(10, op=op)


def launch(program, name, ms):
    """The call takes `ms`, and its kernel starts after it."""
    program.kernel(1, name, op=None)
    call, kernel = program.events[-2:]
    program.host(ms)
    call["dur"], kernel["ts"] = call["dur"] + 1000 * ms, max(kernel["ts"], 1000 * program.now)
    program.ends[0, 7][-1] = kernel["ts"] / 1000 + 1


@pytest.mark.parametrize("count", [6, 1])
def test_the_upload_of_the_weights_and_a_sync_at_exit_cost_no_step_anything(count, tmp_path):
    program = Program()
    for _ in range(40):
        program.upload(48_000_000, 8)
    passes(program, count)
    program.host(30 * count + 300)
    program.stream_sync()
    report = program.study(tmp_path).report
    assert (report.steps, report.verdict.bound, report.predicted_speedup) == (count, "gpu", 1)
    assert report.start_up_ms == pytest.approx(320, rel=0.01)
    assert report.shutdown_ms == pytest.approx(300, rel=0.01)
    assert {(each.title, each.fix_owner) for each in report.findings} == {
        ("A wait during start-up", "needed"),
        ("A wait during shutdown", "needed"),
    }


def test_the_upload_of_one_input_belongs_to_its_pass(tmp_path):
    program = Program()
    program.upload(48_000_000, 8)
    passes(program)
    report = program.study(tmp_path).report
    assert (report.steps, report.start_up_ms, only(report.findings, rule="blocking-upload").fix_owner) == (1, 0, "user")


def test_every_first_launch_of_a_kernel_is_start_up(tmp_path):
    program = Program()
    for number in range(9):
        launch(program, f"kernel_{number}", 20)
    for number in range(60):
        launch(program, f"kernel_{number**2 % 9}", 0)
    report = program.study(tmp_path).report
    assert only(report.findings, rule="warm-up").evidence["one_off_ms"] == pytest.approx(180, rel=0.01)
    assert report.verdict.bound == "unknown"


@pytest.mark.parametrize(("products_with_frees", "syncs"), [(1, 0), (3, 3)])
def test_only_the_first_product_frees_to_make_a_handle(products_with_frees, syncs, tmp_path):
    program = Program()
    program.kernel(0.01, op="aten::rand")
    for at, op in enumerate(("aten::linear", "aten::bmm", "aten::matmul")):
        program.host(2)
        with program.op(op):
            for _ in range(2 * (at < products_with_frees)):
                program.call("cudaFree", program.now + 3)
            program.kernel(1, op=None)
    assert program.study(tmp_path).report.host_syncs == syncs


@pytest.mark.parametrize(("fetches", "updates"), [(1, 1), (3, 1), (1, 2), (0, 1), (1, 0)])
def test_the_loader_and_the_optimizer_mark_steps_whose_operators_vary(fetches, updates, tmp_path):
    program, draw = Program(), random.Random(0)
    for _ in range(12):
        for _ in range(max(fetches, 1)):
            with program.region(FETCH) if fetches else program.op(None):
                program.host(0.1)
            for _ in range(draw.randint(10, 30)):
                program.kernel(0.1, op=f"aten::op{draw.randint(0, 5)}")
        for _ in range(updates):
            with program.region("Optimizer.step#Adam.step"):
                program.kernel(0.1, op="aten::_fused_adam_")
        program.item()
    assert program.study(tmp_path).report.steps == 12


@pytest.mark.parametrize("casts", [False, True])
@pytest.mark.parametrize("reads_each_pass", [False, True])
def test_the_loop_of_a_whole_process_with_no_operators(casts, reads_each_pass, tmp_path):
    program = Program()
    for _ in range(200):
        program.copy("HtoD (Pageable -> Device)", 6_000_000, 1)
        program.stream_sync()
        if casts:
            program.kernel(0.01, "cast", op=None)
    for _ in range(8):
        for name in ("embed", "gemm", "norm", "gemm", "head"):
            program.kernel(10, name, op=None)
        if reads_each_pass:
            program.stream_sync()
    program.copy("DtoH (Device -> Pageable)", 4000)
    program.stream_sync()
    trace = read_trace(program.write(tmp_path / "whole.json"))
    report = study_trace(replace(trace, profiler=structs.replace(trace.profiler, sees_whole_process=True))).report
    assert (report.steps, report.verdict.bound, report.step_ms) == (8, "gpu", pytest.approx(50, rel=0.01))
    assert report.start_up_ms == pytest.approx(200, rel=0.03)
