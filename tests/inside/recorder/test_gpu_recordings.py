"""What the programs of tests/gpu recorded on an H200. Most shared the GPU, so their times mean nothing."""

import collections
from pathlib import Path

import pytest
from programs import report_of, syncs_in

from syncscope.graph.long_run.whole_run import whole_run
from syncscope.read import read_trace

RECORDINGS = Path(__file__).parents[2] / "recordings"


def findings_of(name):
    return syncs_in(report_of(RECORDINGS / f"{name}.pt.trace.json.gz"))


@pytest.mark.parametrize(
    ("name", "syncs_per_step"),
    [
        ("cat_pool", {("concat_from_host", 34): 8, ("pool_by_tensor", 38): 8}),
        ("graph_pooling", {("step", 67): 1}),
        ("grad_scaler", {("step", 82): 1}),
        ("side_stream", {("step", 98): 1}),
        ("empty_cache", {("step", 112): 1}),
    ],
)
def test_every_sync_is_at_its_exact_line(name, syncs_per_step):
    found = collections.Counter()
    for finding in findings_of(name):
        location = finding.location
        assert (location.file, location.exact) == ("benchmarks/sync_programs.py", True)
        assert location.source.endswith("# sync")
        found[location.function, location.line] += finding.count_per_step
    assert found == syncs_per_step


@pytest.mark.parametrize(
    ("name", "file", "source"),
    [
        ("graph_pooling", "site-packages/torch_geometric/utils/_scatter.py", "int(index.max())"),
        ("grad_scaler", "site-packages/torch/amp/grad_scaler.py", "v.item()"),
    ],
)
def test_library_code_has_its_line_too(name, file, source):
    [finding] = findings_of(name)
    assert (finding.library_frame.file, finding.library_frame.exact) == (file, True)
    assert source in finding.library_frame.source


def test_every_kind_of_sync_has_its_own_line():
    findings = findings_of("sync_zoo")
    assert all(finding.location.exact and finding.location.source.endswith("# sync") for finding in findings)
    assert len({finding.location.line for finding in findings}) == 22
    by_function = {finding.location.function: finding for finding in findings}
    assert by_function["backward"].in_backward
    assert by_function["log_gradient"].location.source.startswith("gradient.norm().item()")
    assert by_function["preload"].location.source.startswith("host.cuda()")
    assert by_function["forward"].module == "Sequential.1"


def test_a_final_synchronize_is_not_taken_for_the_profilers_own():
    [finding] = findings_of("synchronize_in_a_test")
    assert (finding.count, finding.location.source) == (1, "torch.cuda.synchronize()")


def watched(name):
    """`syncscope run` with no options, alone on the GPU."""
    path = RECORDINGS / f"{name}.pt.trace.json.zst"
    return whole_run(read_trace(path).recording), report_of(path)


def test_a_rollout_every_16_steps_is_in_the_trace_and_in_the_run():
    run, report = watched("ppo")
    assert (run.period, run.window, run.slow_in_window) == (16, range(60, 66), (64,))
    [rollout] = run.stalls
    assert (rollout.kind, rollout.location.line, rollout.period) == ("inference", 48, 16)
    assert rollout.share == pytest.approx(1 - run.median_step_ns / run.mean_step_ns, abs=0.03)
    [action] = [sync for sync in run.syncs if sync.location.line == 49]
    assert (action.period, action.count_per_step) == (16, pytest.approx(32 / 16, rel=0.1))
    assert action.window_count_per_step == pytest.approx(32 / 6)
    assert {sync.location.line for sync in run.syncs} == {finding.location.line for finding in syncs_in(report)}


def test_a_log_that_costs_nothing_is_a_rare_sync_and_a_checkpoint_is_a_stall():
    """The host runs ahead, so its wait at each log is long, and the GPU loses nothing by it."""
    run, _ = watched("periodic")
    log, _ = run.syncs
    assert [(sync.location.line, sync.period, sync.recurs) for sync in run.syncs] == [(19, 20, True), (21, 100, True)]
    assert log.blocked_ns_per_step > 0.4 * run.median_step_ns
    [checkpoint] = run.stalls
    assert (checkpoint.kind, checkpoint.period, checkpoint.window_steps) == ("checkpoint", 100, (400,))
    assert (checkpoint.location.statement_line, checkpoint.location.statement.count("\n")) == (21, 3)
