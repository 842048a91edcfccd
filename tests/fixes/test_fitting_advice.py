"""Advice fits its line, its GPU and its optimizer."""

import pytest
from built import Program, only

from syncscope.analysis.study import study_file


@pytest.mark.parametrize(
    ("gpu", "optimizer", "kind", "never"),
    [
        ("NVIDIA H100", "AdamW", "fused-optimizer", "has to stay"),
        ("NVIDIA H100", "RMSprop", "drop-scaler", "fused=True"),
        ("Tesla T4", "AdamW", "fused-optimizer", "bfloat16"),
        ("Tesla V100-SXM2-16GB", "RMSprop", "keep-scaler", "bfloat16"),
    ],
)
def test_a_scalers_wait_gets_only_what_the_gpu_and_the_optimizer_have(gpu, optimizer, kind, never, tmp_path):
    program = Program(deviceProperties=[{"id": 0, "name": gpu}])
    for _ in program.steps():
        program.kernel(10)
        program.kernel(0.1, op="aten::_amp_foreach_non_finite_check_and_unscale_")
        program.item()
        with program.region(f"Optimizer.step#{optimizer}.step"):
            program.host(4)
            program.kernel(0.1, op="aten::_foreach_add_")
    finding = only(program.study(tmp_path).report.findings, rule="grad-scaler")
    assert (finding.fix_kind, never in finding.fix) == (kind, False)


@pytest.mark.parametrize(("is_dense", "kind"), [(True, "pin-and-upload"), (False, "upload-contiguous")])
def test_a_source_that_is_not_contiguous_is_not_told_to_be_pinned(is_dense, kind, tmp_path):
    program = Program()
    for _ in program.steps():
        program.kernel(10)
        with program.op("aten::to"), program.op("aten::copy_"):
            with program.op(None if is_dense else "aten::clone"):
                program.host(1)
            program.copy("HtoD (Pageable -> Device)", 2**24, 2, blocks=True)
        program.host(4)
    assert only(program.study(tmp_path).report.findings, rule="pageable-copy").fix_kind == kind


def test_memory_that_is_pinned_in_each_step_is_to_be_reused(tmp_path):
    program = Program()
    for _ in program.steps():
        program.kernel(10)
        with program.op("aten::pin_memory"):
            program.call("cudaHostAlloc", program.free_at())
        program.host(4)
    assert only(program.study(tmp_path).report.findings, rule="pinned-allocation").fix_kind == "reuse-pinned-buffer"


@pytest.mark.parametrize(("nbytes", "is_count"), [(8, True), (4, False)])
def test_a_sum_of_eight_bytes_is_a_count(nbytes, is_count, tmp_path):
    program = Program()
    for _ in program.steps():
        program.kernel(10, op="aten::sum")
        with program.op("aten::item"):
            program.copy("DtoH (Device -> Pinned)", nbytes)
            program.stream_sync()
        program.host(4)
    fix = only(program.study(tmp_path).report.findings, rule="scalar-read").fix
    assert ("int(count)" in fix, ".double()" in fix) == (is_count, not is_count)


def test_the_line_that_calls_train_is_not_given_a_mask(shared):
    findings = study_file(shared / "projects/recordings/trainer.pt.trace.json.zst").report.findings
    checks = [each for each in findings if "padding" in each.title]
    assert {each.fix_kind for each in checks} == {"trainer-compile"}
