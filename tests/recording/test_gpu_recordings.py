"""What the programs of tests/gpu recorded on an H200. They shared the GPU, so the times mean nothing."""

import collections
from pathlib import Path

import pytest
from programs import report_of, syncs_in

RECORDINGS = Path(__file__).parent / "recordings"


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
