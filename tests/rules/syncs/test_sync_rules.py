import pytest
from built import Program, only

from syncscope.analysis.study import study_file
from syncscope.diagnosis.syncs.site import Site
from syncscope.fixes.user_line import UserLine

ZOO = {
    "item": "scalar-read",
    "slice_by_tensor": "scalar-read",
    "pool_size_from_tensor": "scalar-read",
    "truth_value": "tensor-as-bool",
    "print": "tensor-print",
    "cpu": "copy-to-host",
    "tolist": "copy-to-host",
    "nonzero": "data-dependent-shape",
    "masked_mean_pool": "data-dependent-shape",
    "unique": "data-dependent-shape",
    "repeat_interleave": "data-dependent-shape",
    "cat_of_host_list": "host-constant",
    "index_by_list": "host-constant",
    "to_device_pageable": "blocking-upload",
    "to_device_pinned_blocking": "blocking-upload",
    "to_device_large_pageable_non_blocking": "pageable-copy",
    "to_pageable_host_non_blocking": "pageable-copy",
    "linalg_inv": "linalg-check",
    "empty_cache": "allocator-release",
    "device_synchronize": "explicit-synchronize",
    "event_synchronize": "explicit-synchronize",
}


@pytest.fixture(scope="module", params=["busy", "busy.stack"])
def zoo(request, traces):
    findings = study_file(traces / f"op_zoo/{request.param}.pt.trace.json.gz").report.findings
    return {case: only(findings, scopes=[f"case:{case}"]) for case in ZOO}


def test_causes_are_told_apart_with_and_without_stacks(zoo):
    assert {case: finding.rule for case, finding in zoo.items()} == ZOO


def test_fixes_are_specific(zoo):
    wanted = {
        "repeat_interleave": "output_size",
        "linalg_inv": "inv_ex",
        "nonzero": "nonzero_static",
        "index_by_list": "slice",
    }
    assert all(words in zoo[case].fix for case, words in wanted.items())
    assert zoo["print"].count == 14


def test_only_syncs_in_a_cat_or_pool_path_name_that_operator(zoo):
    related = {case: finding.related_op for case, finding in zoo.items() if finding.related_op}
    assert related == {"cat_of_host_list": "aten::cat", "pool_size_from_tensor": "aten::adaptive_avg_pool2d"}
    assert "itself does not wait" in zoo["cat_of_host_list"].cause


def test_repeats_group_by_site_across_modules(traces):
    findings = study_file(traces / "cat_pool/before.stack.pt.trace.json.gz").report.findings
    constant, read = only(findings, rule="host-constant"), only(findings, rule="scalar-read")
    assert (constant.location.function, constant.count_per_step, constant.module) == (
        "concat_from_host",
        8,
        "DenseStage_*",
    )
    assert (read.location.function, read.location.exact) == ("pool_by_tensor", False)


def test_a_sync_in_a_library_names_both_frames(traces):
    finding = only(
        study_file(traces / "graph_pooling/before.stack.pt.trace.json.gz").report.findings, rule="scalar-read"
    )
    assert (finding.location.function, finding.library_frame.file) == ("step", "torch_geometric/utils/_scatter.py")
    assert finding.related_op == "aten::scatter_add_"
    assert "global_mean_pool" in finding.cause
    assert "size=" in finding.fix


@pytest.mark.parametrize("recording", ["before", "before.stack"])
def test_grad_scaler(recording, shared):
    [finding] = study_file(shared / f"captures/grad_scaler/{recording}.pt.trace.json.gz").report.findings
    assert (finding.rule, "fused=True" in finding.fix) == ("grad-scaler", True)


def test_a_slow_transfer_is_mostly_waiting(traces):
    report = study_file(traces / "bert_transfer_256/before.pt.trace.json.gz").report
    finding, transfer = only(report.findings, rule="blocking-upload"), only(report.transfers, scope="transfer")
    assert finding.harmless
    assert finding.evidence["bytes"] == 256 * 128 * 8
    assert transfer.waiting_ms > 0.98 * transfer.host_ms > 100 * transfer.copy_ms
    moving, forward = only(report.regions, name="transfer"), only(report.regions, name="forward")
    assert moving.host_ms > forward.host_ms
    assert forward.gpu_ms > 1000 * moving.gpu_ms


def test_a_preloading_thread_holds_up_launches_unless_it_has_its_own_stream(traces):
    before, after = (
        study_file(traces / f"preload_thread/{name}.pt.trace.json.gz").report for name in ("before", "after")
    )
    assert only(before.findings, rule="background-copy").evidence["held_up_ms"] > 30
    assert only(after.findings, rule="background-copy").harmless
    assert after.verdict.bound == "gpu"


def test_jax_gets_advice_in_its_own_words(traces):
    report = study_file(traces / "jax_loop/before.trace.json.gz").report
    finding = only(report.findings, rule="scalar-read")
    assert finding.predicted_speedup == pytest.approx(1.83, rel=0.05)
    assert ("jax.device_get" in finding.fix, finding.library_frame.function) == (True, "__float__")


def test_a_counter_in_a_label_does_not_split_a_site(tmp_path):
    program = Program()
    for step in program.steps():
        with program.region(f"iteration {step}"):
            for layer in ("layer 1", "layer 2"):
                with program.region(layer):
                    program.kernel(1)
                    program.item()
    findings = program.study(tmp_path).report.findings
    assert sorted((each.scopes, each.count) for each in findings) == [
        (["iteration N", "layer 1"], 5),
        (["iteration N", "layer 2"], 5),
    ]


def test_an_id_survives_moved_lines_another_folder_and_more_steps(tmp_path):
    def ids(frame, steps):
        program = Program()
        for _ in program.steps(steps):
            program.kernel(1)
            with program.frame(frame):
                program.item()
        return [each.id for each in program.study(tmp_path).report.findings]

    # Baselines store ids, so this value must never change.
    assert ids("/home/a/train.py(10): log", 3) == ids("C:\\ci\\train.py(99): log", 6) == ["2d044ac0"]
    assert ids("/home/a/train.py(10): evaluate", 3) != ids("/home/a/train.py(10): log", 3)


@pytest.mark.parametrize(
    ("line", "kind"),
    [
        ("states = torch.FloatTensor(states).to(device)", "pin-and-upload"),
        ("x, y = torch.from_numpy(x).cuda(), torch.from_numpy(y).cuda()", "pin-and-upload"),
        ("scale = torch.tensor([2.0], device=device)", "constant-once"),
        ("y = x.to(dtype) * torch.tensor([2.0], device=device)", "constant-once"),
        ("y = x.to(dtype) * x.new_tensor([2.0])", "constant-once"),
    ],
)
def test_a_batch_is_no_constant_because_another_tensor_is_built_next(tmp_path, monkeypatch, line, kind):
    monkeypatch.setattr(Site, "line", UserLine(line))
    program = Program()
    for _ in program.steps():
        program.kernel(5)
        program.upload(256, 0.002)
        with program.op("aten::lift_fresh"):
            program.host(0.001)
    finding = only(program.study(tmp_path).report.findings, rule="host-constant")
    assert (finding.fix_kind, finding.title == "An upload blocks the host") == (kind, kind == "pin-and-upload")
