"""A loader's workers deliver at their own pace, whatever the loop does."""

import pytest
from built import Program, only

from syncscope.recorded.facts import Facts, Loader

WORKERS = "enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__"
NO_WORKERS = "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"


def fed_loop(workers, batch_ms, steps=24, first=0):
    """A step takes 20 ms with its .item(), and 12 without. Each worker takes `batch_ms` for a batch."""
    program = Program()
    for step in program.steps(steps):
        with program.region(WORKERS):
            program.now = max(
                program.now + 0.05, ((first + step) // workers + 1) * batch_ms - 20 * first - batch_ms * bool(first)
            )
        program.host(8)
        program.kernel(12)
        program.item()
    return program


@pytest.mark.parametrize("workers", [1, 4])
def test_behind_a_starved_loader_a_sync_costs_nothing(workers, tmp_path):
    report = fed_loop(workers, 50 * workers).study(tmp_path).report
    assert (report.verdict.bound, report.predicted_speedup) == ("input", pytest.approx(1, abs=0.01))
    assert report.step_ms == pytest.approx(50, rel=0.02)
    assert only(report.findings, number=1).predicted_speedup == pytest.approx(50 / 20, rel=0.03)


def test_a_burst_tells_the_number_of_workers_and_marks_its_steps(tmp_path):
    report = fed_loop(4, 200).study(tmp_path).report
    loader = only(report.findings, rule="slow-data-loader")
    assert loader.fix_parameters == {"workers": "12"}  # 200 ms over 20, and a fifth to spare
    assert "slow-step" not in {each.rule for each in report.findings}
    late = [at for at, step in enumerate(report.step_details) if step.finding == loader.id]
    assert late == list(range(0, 24, 4))
    assert report.step_details[4].cause == "Waiting for a batch"


def test_the_plan_says_how_many_workers_the_next_fix_needs(tmp_path):
    first, second = fed_loop(4, 200).study(tmp_path).report.plan
    assert (first.limit, second.limit) == (None, "To keep up with this, the data loader needs num_workers=20.")


def test_workers_that_only_just_keep_up_cap_the_gain_of_a_sync(tmp_path):
    assert fed_loop(1, 22).study(tmp_path).report.predicted_speedup == pytest.approx(1, abs=0.01)
    assert fed_loop(1, 5).study(tmp_path).report.predicted_speedup == pytest.approx(20 / 12, rel=0.02)


@pytest.mark.parametrize(("sample_ms", "kind"), [(0, "batches-on-gpu"), (0.2, "add-workers")])
def test_workers_are_not_advised_for_rows_of_a_tensor(sample_ms, kind, tmp_path):
    program = Program()
    for _ in program.steps():
        with program.region(NO_WORKERS):
            for name in ["aten::select"] * 200 + ["aten::stack"]:
                program.host(sample_ms)
                with program.op(name):
                    program.host(0.01)
        program.kernel(0.5)
    assert only(program.study(tmp_path).report.findings, rule="slow-data-loader").fix_kind == kind


@pytest.mark.parametrize(
    ("epochs", "batches", "length", "kind"),
    [(1, 1, 99, "add-workers"), (4, 12, 99, "add-workers"), (4, 11, 99, "one-iterator"), (4, 8, 2, "add-workers")],
)
def test_workers_are_not_advised_for_a_loader_that_keeps_restarting(
    epochs, batches, length, kind, tmp_path, monkeypatch
):
    facts = Facts(loaders=(Loader(epochs=epochs, batches=batches, length=length),))
    monkeypatch.setattr("syncscope.diagnosis.loader_workers.facts_in", lambda _: facts)
    program = Program()
    for _ in program.steps():
        with program.region(NO_WORKERS):
            program.host(40)
        program.kernel(0.5)
    assert only(program.study(tmp_path).report.findings, rule="slow-data-loader").fix_kind == kind


def test_one_burst_in_a_short_trace_is_a_doubted_pace_and_no_rare_stall(tmp_path):
    report = fed_loop(12, 600, steps=6, first=9).study(tmp_path).report
    loader = only(report.findings, number=1)
    assert (report.verdict.bound, loader.rule, loader.confidence) == ("input", "slow-data-loader", "low")
    assert loader.speedup_range[0] == 1 < 600 / 12 / 20 < loader.speedup_range[1]
    assert report.predicted_speedup == pytest.approx(1, abs=0.01)
