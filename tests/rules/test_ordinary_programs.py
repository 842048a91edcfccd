"""Recordings of the scripts in benchmarks/programs, most of them from a GPU that other processes used too."""

from pathlib import Path

import pytest
from built import only
from msgspec.structs import replace
from programs import ROOT

import syncscope
from syncscope.render.page.summary import trace_summary

RECORDINGS = Path(__file__).with_name("recordings")


def report_on(name, folder=RECORDINGS):
    return syncscope.analyze(folder / f"{name}.pt.trace.json.zst").traces[0]


def test_steps_that_plan_for_a_new_shape_are_no_rollout():
    report = report_on("lora")
    assert only(report.findings, number=1).fix_kind == "cudnn-attention-off"
    assert "periodic-stall" not in {each.rule for each in report.findings}
    graph = only(report.findings, rule="tiny-kernels")
    assert (graph.fix_kind, "pad every batch" in graph.fix) == ("fewer-launches", True)


def test_kernels_that_another_process_stretched_are_no_sign_of_varying_shapes():
    report = report_on("classify_on_shared_gpu")
    assert only(report.findings, rule="tiny-kernels").fix.startswith("Where your LightningModule")
    assert "unfused-optimizer" not in {each.rule for each in report.findings}


def test_a_print_in_every_20th_step_is_not_in_the_plan():
    report = report_on("gpt_with_graphs")
    assert [stage.findings for stage in report.plan] == [[only(report.findings, rule="outside-graphs").id]]
    assert [each.harmless for each in report.findings if each.rule == "scalar-read"] == [True, True]


def test_a_run_that_slowed_down_after_the_recording_says_so():
    report = report_on("gpt", ROOT / "benchmarks/programs/recordings")
    assert "slower-after-profiler" in {each.code for each in report.warnings}


@pytest.mark.parametrize(("name", "is_warned"), [("classify_on_shared_gpu", True), ("gpt_with_graphs", False)])
def test_only_a_large_gain_may_outrun_the_loaders_workers(name, is_warned):
    assert ("loader-may-limit" in {each.code for each in report_on(name).warnings}) == is_warned


def test_a_program_with_no_loader_is_not_told_about_workers(traces):
    report = syncscope.analyze(traces / "launch_bound/before.pt.trace.json.gz").traces[0]
    assert report.plan[-1].cumulative_speedup > 1.5
    assert "loader-may-limit" not in {each.code for each in report.warnings}


def test_the_run_has_each_steps_time_on_the_host_too():
    series = report_on("gpt", ROOT / "benchmarks/programs/recordings").whole_run.series
    # It syncs in every step, so the host is never a step ahead.
    assert sum(each.host_mean_ms for each in series) == pytest.approx(sum(each.mean_ms for each in series), rel=0.02)


def test_an_estimated_gain_is_never_rated_high():
    report = report_on("gpt", ROOT / "benchmarks/programs/recordings")
    graph, read = (only(report.findings, rule=rule) for rule in ("tiny-kernels", "blocking-upload"))
    assert [(each.rule, each.confidence) for each in (graph, read)] == [
        ("tiny-kernels", "medium"),
        ("blocking-upload", "high"),
    ]
    # On the page, the confidence stands beside the plan's gain.
    assert ("Confidence", "Medium") in trace_summary(replace(report, confidence="high"), [])["facts"]
