"""Who can fix a sync, and what is safe to say about it."""

import csv
import re

import pytest
from built import Program, only
from programs import ROOT

import syncscope
from syncscope.analysis.study import study_file


def at(program, *frames):
    """A read under these frames, after 4 ms of host work and 6 of the GPU's."""
    if not frames:
        program.host(4)
        program.kernel(6)
        return program.item()
    with program.frame(frames[0]):
        return at(program, *frames[1:])


def loop(*stacks):
    program = Program()
    for _ in program.steps():
        for frames in stacks:
            at(program, *frames)
    return program


OWN = ["train.py(5): log"]
UNKNOWN = ["train.py(9): step", "/env/site-packages/fancynet/layers.py(40): route"]


def test_the_headline_and_the_plan_promise_only_what_the_user_can_reach(tmp_path):
    report = loop(OWN, UNKNOWN).study(tmp_path).report
    own, other = only(report.findings, fix_owner="user"), only(report.findings, fix_owner="library")
    assert (report.predicted_speedup, report.reachable_speedup) == pytest.approx((20 / 12, 20 / 16), rel=0.01)
    assert "one place that you can change: fix it, and the step runs 1.25x" in report.verdict.summary
    assert [stage.findings for stage in report.plan] == [[own.id]]
    assert (other.library, other.harmless, "loss" in other.fix) == ("fancynet", False, False)
    [library] = report.libraries
    assert (library.findings, library.predicted_speedup) == ([other.id], pytest.approx(16 / 12, rel=0.01))


def test_with_nothing_in_reach_the_headline_says_so(tmp_path):
    report = loop(UNKNOWN).study(tmp_path).report
    assert (report.verdict.bound, report.reachable_speedup, report.plan) == ("sync", 1, [])
    assert "inside fancynet, where your code cannot change it" in report.verdict.summary


def test_a_wrapper_leaves_the_sync_to_its_caller(tmp_path):
    [finding] = loop([*OWN, "torch/_tensor.py(1100): __format__"]).study(tmp_path).report.findings
    assert (finding.fix_owner, finding.library) == ("user", None)


def test_a_projects_own_catalogue_entry(tmp_path, monkeypatch):
    (tmp_path / "pyproject.toml").write_text('[tool.syncscope]\ncatalogue = ["known.toml"]')
    (tmp_path / "known.toml").write_text(
        'library = "fancynet"\n[entry.route]\nat = [{ function = "fancynet/layers.py:route" }]\n'
        'title = "The router counts"\nreason = "It reads a count."\nfix = "Pass {static=True}."\nowner = "setting"'
    )
    monkeypatch.chdir(tmp_path)
    [finding] = loop(UNKNOWN).study(tmp_path).report.findings
    assert (finding.title, finding.fix, finding.fix_owner) == ("The router counts", "Pass {static=True}.", "setting")


def test_each_custom_operator_is_a_finding_of_its_own(tmp_path):
    program = Program()
    for _ in program.steps():
        program.kernel(5)
        with program.op("routing::count"):
            program.item()
        with program.op("boxes::filter"):
            program.copy("DtoH (Device -> Pinned)", 64)
            program.stream_sync()
    findings = program.study(tmp_path).report.findings
    assert {(each.op, each.library, each.formerly.rule) for each in findings} == {
        ("routing::count", "routing", "scalar-read"),
        ("boxes::filter", "boxes", "copy-to-host"),
    }
    assert not any(".cpu()" in each.cause for each in findings)


def test_an_operators_own_upload_is_not_blamed_on_its_arguments(tmp_path):
    program = Program()
    for _ in program.steps():
        with program.op("aten::fancy_loss"):
            program.upload(1 << 16, 0.01)
    [finding] = [each for each in program.study(tmp_path).report.findings if each.category == "host-sync"]
    assert (finding.fix_kind, finding.library) == ("inside-operator", "torch")


@pytest.mark.parametrize(
    ("in_flight", "kind"),
    [
        (lambda program: None, "remove-synchronize"),
        (lambda program: program.copy("DtoH (Device -> Pinned)", 1 << 20), "wait-for-download-later"),
        (lambda program: program.copy("HtoD (Pinned -> Device)", 1 << 20), "wait-before-refill"),
        (lambda program: program.kernel(1, stream=9), "wait-on-gpu"),
        # The read finishes the copy only until it too is fixed.
        (lambda program: (program.copy("DtoH (Device -> Pinned)", 1 << 20), program.item()), "wait-for-download-later"),
    ],
)
def test_a_synchronize_may_go_only_if_it_guards_nothing(in_flight, kind, tmp_path):
    program = Program()
    for _ in program.steps():
        program.host(8)
        program.kernel(12)
        in_flight(program)
        program.device_sync()
    assert only(program.study(tmp_path).report.findings, rule="explicit-synchronize").fix_kind == kind


def test_a_real_guarded_download_is_needed_and_not_promised():
    report = study_file(ROOT / "tests/rules/recordings/guarded_download.pt.trace.json.zst").report
    assert (only(report.findings, category="host-sync").fix_owner, report.reachable_speedup) == ("needed", 1)


def test_fsdps_rate_limiter_is_deliberate(tmp_path):
    program = Program()
    for _ in program.steps():
        program.kernel(5)
        with program.region("FullyShardedDataParallel.rate_limiter"):
            program.event_sync(program.record_event())
    [finding] = program.study(tmp_path).report.findings
    assert (finding.fix_owner, finding.fix_kind) == ("needed", "keep-rate-limiter")


def test_the_one_result_of_a_single_pass_is_needed(tmp_path):
    program = Program()
    for _ in program.steps(1):
        program.kernel(50)
        with program.op("aten::to"):
            program.copy("DtoH (Device -> Pageable)", 1 << 20, 1)
            program.stream_sync()
    assert program.study(tmp_path).report.findings[0].fix_kind == "keep-final-read"


@pytest.fixture(scope="module")
def ppo():
    return syncscope.analyze(ROOT / "tests/recordings/ppo.pt.trace.json.zst")


def test_syncs_with_one_remedy_are_one_item_whose_number_what_if_takes(ppo):
    trace = ppo.traces[0]
    indices = [each for each in trace.findings if each.fix_kind == "index-on-gpu"]
    [item] = [each for each in trace.items if each.number == indices[0].number]
    assert (len(indices), sorted(item.findings)) == (4, sorted(each.id for each in indices))
    assert "torch.as_tensor(rows)" in indices[0].fix
    assert ppo.what_if(fix=item.number).speedup == item.predicted_speedup


def test_an_environments_action_is_needed(ppo):
    assert only(ppo.traces[0].findings, rule="copy-to-host").fix_owner == "needed"


def test_every_format_has_one_order_with_what_matters_first(ppo):
    in_csv = [(int(row["number"]), row["harmless"]) for row in csv.DictReader(ppo.render("csv").splitlines())]
    in_text = [int(each) for each in re.findall(r"(?m)^ *(\d+)\. ", ppo.render("text"))]
    in_markdown = [int(each) for each in re.findall(r"\| (\d+)\. ", ppo.render("markdown"))]
    assert in_text == in_markdown == list(dict.fromkeys(number for number, _ in in_csv)) == list(range(1, 10))
    assert [harmless for _, harmless in in_csv] == sorted(harmless for _, harmless in in_csv)
    assert list(ppo.findings.number) == [number for number, _ in in_csv]
