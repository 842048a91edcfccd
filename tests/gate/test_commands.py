"""`check` and `diff` on real recordings."""

import gzip
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from gate.made_reports import line, report, sync

from syncscope.findings.document import encode_json


@pytest.fixture
def baseline(syncscope, two_sites):
    assert syncscope("analyze", two_sites("item_fixed"), "--format", "json", "-o", "baseline.json").exit_code == 0
    return Path("baseline.json")


def test_removing_a_sync_passes(syncscope, two_sites, baseline):
    result = syncscope("check", two_sites("after"), "--baseline", baseline)
    assert (result.exit_code, result.stdout.splitlines()[0]) == (0, "The sync gate passed.")


def test_trading_one_sync_for_another_fails_and_names_it(syncscope, two_sites, baseline):
    result = syncscope("check", two_sites("nonzero_fixed"), "--baseline", baseline)
    assert (result.exit_code, result.stdout.splitlines()[0]) == (1, "The sync gate failed: 1 new sync site.")
    assert ".item()" in result.stdout


@pytest.mark.parametrize("options", [[], ["--max-syncs-per-step", 100], ["--baseline", "baseline.json"]])
def test_a_trace_with_no_gpu_activity_cannot_tell(syncscope, traces, baseline, options):
    result = syncscope("check", traces / "profiler_modes/cpu_activity_only.pt.trace.json.gz", *options)
    assert result.exit_code == 3
    assert "ProfilerActivity.CUDA" in result.stdout


@pytest.mark.parametrize("program", ["two_sites", "cat_pool", "graph_pooling", "masking_syncs", "empty_cache"])
def test_recordings_with_and_without_stacks_match(syncscope, traces, program):
    plain, stack = (traces / program / f"{name}.pt.trace.json.gz" for name in ("before", "before.stack"))
    assert syncscope("check", plain, "--baseline", stack).exit_code == 0
    assert syncscope("check", stack, "--baseline", plain).exit_code == 0
    assert syncscope("check", stack, "--baseline", traces / program / "after.pt.trace.json.gz").exit_code == 1


def test_a_real_trace_with_moved_lines_in_another_checkout_passes(syncscope, two_sites):
    content = gzip.decompress(two_sites("before.stack").read_bytes())
    moved, count = re.subn(rb'"[^"]*workloads\.py\((\d+)\)', rb'"/builds/7/workloads.py(1\1)', content)
    Path("moved.json").write_bytes(moved)
    result = syncscope("check", "moved.json", "--baseline", two_sites("before.stack"))
    assert (count > 0, result.exit_code, "2 known" in result.stdout) == (True, 0, True)
    assert "/builds/7/workloads.py:1" in result.stdout


def test_a_cut_off_trace_never_passes(syncscope, two_sites):
    content = gzip.decompress(two_sites("after").read_bytes())
    Path("cut.json").write_bytes(content[: len(content) * 3 // 4])
    assert syncscope("check", "cut.json").exit_code == 3


def test_a_job_passes_only_with_every_rank(syncscope, traces):
    job = Path(shutil.copytree(traces / "ddp_straggler", "job", copy_function=shutil.copyfile))
    job.chmod(0o755)
    options = "--max-syncs-per-step", 100
    assert syncscope("check", job, *options).exit_code == 0
    (job / "rank2.pt.trace.json.gz").write_text("not a trace")
    result = syncscope("check", job, *options, "--allow-missing-ranks")
    assert (result.exit_code, "rank2.pt.trace.json.gz" in result.stdout) == (3, True)
    (job / "rank2.pt.trace.json.gz").unlink()
    assert syncscope("check", job, *options).exit_code == 3
    assert syncscope("check", job, *options, "--allow-missing-ranks").exit_code == 0


def test_options_override_the_settings(syncscope, two_sites):
    Path("pyproject.toml").write_text("[tool.syncscope]\nmax-syncs-per-step = 2\n")
    assert syncscope("check", two_sites("before")).exit_code == 0
    assert syncscope("check", two_sites("before"), "--max-syncs-per-step", 1).exit_code == 1
    assert syncscope("check", two_sites("before"), "--max-predicted-loss", "10%").exit_code == 1
    assert syncscope("check", two_sites("before"), "--max-gpu-idle-share", 0.9).exit_code == 0


def test_the_suggested_acceptance_follows_its_line(syncscope):
    kept = 'metrics["loss"] = ' + "long_name + " * 20 + "loss.item()"
    Path("first.json").write_bytes(encode_json(report(sync(line(5, kept)))))
    failure = syncscope("check", "first.json").stdout
    Path("pyproject.toml").write_text(failure[failure.index("[[tool") :].replace('""', '"Needed"'))
    Path("next.json").write_bytes(encode_json(report(sync(line(5, "x.item()")), sync(line(9, kept), suffix="-2"))))
    sites = json.loads(syncscope("check", "next.json", "--format", "json").stdout)["sites"]
    assert [(site["status"], site["finding"]["location"]["line"]) for site in sites] == [
        ("over-budget", 5),
        ("accepted", 9),
    ]


def test_the_suggested_acceptance_works_once_it_has_a_reason(syncscope, two_sites):
    failure = syncscope("check", two_sites("nonzero_fixed")).stdout
    entry = failure[failure.index("[[tool.syncscope.accept]]") :]
    Path("pyproject.toml").write_text(entry)
    assert syncscope("check", two_sites("nonzero_fixed")).exit_code == 2
    Path("pyproject.toml").write_text(entry.replace('""', '"Early stopping needs it"'))
    result = syncscope("check", two_sites("nonzero_fixed"))
    assert (result.exit_code, "Early stopping needs it" in result.stdout) == (0, True)
    assert syncscope("check", two_sites("before")).exit_code == 1


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--baseline", "absent.json"], "absent.json"),
        (["--baseline", "newer.json"], "newer.json: the report has format 99"),
        (["--baseline", "cut.json"], "cut.json: not a syncscope JSON report"),
        (["--baseline", ""], "empty"),
        (["--config", "absent.toml"], "absent.toml"),
        (["--max-syncs-per-step", "nan"], "not a count"),
        (["--max-gpu-idle-share", "20"], "0.05 or 5%"),
        (["newer.json"], "newer.json"),
    ],
)
def test_bad_input_exits_with_2(syncscope, two_sites, options, cause):
    Path("newer.json").write_text('{"schema_version": 99}')
    Path("cut.json").write_bytes(encode_json(report(sync()))[:200])
    result = syncscope("check", two_sites("after"), *options)
    assert result.exit_code == 2
    assert cause in result.stderr


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_saved_report_may_be_saved_again(syncscope, encoding):
    Path("saved").write_text(json.dumps(json.loads(encode_json(report(sync()))), sort_keys=True), encoding=encoding)
    assert syncscope("check", "saved", "--baseline", "saved").exit_code == 0


def test_a_report_may_come_through_a_pipe(tmp_path):
    command = [sys.executable, "-m", "syncscope", "check", "-"]
    done = subprocess.run(command, input=encode_json(report(sync())), capture_output=True, cwd=tmp_path)
    assert (done.returncode, done.stdout.startswith(b"The sync gate failed")) == (1, True)


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
def test_a_trace_and_its_baseline_may_come_from_other_commands(two_sites, baseline):
    script = '"$0" -m syncscope check <(cat "$1") --baseline <(cat "$2")'
    done = subprocess.run(["bash", "-c", script, sys.executable, two_sites("before"), baseline], capture_output=True)
    assert (done.returncode, b"1 new, 1 known" in done.stdout) == (1, True)


def test_a_result_in_a_file_still_says_why_in_the_log(syncscope, two_sites):
    result = syncscope("check", two_sites("before"), "--format", "json", "-o", "out/gate.json")
    stored = json.loads(Path("out/gate.json").read_text())
    assert (result.exit_code, stored["schema_version"], stored["outcome"]) == (1, 1, "failed")
    assert (result.stdout, result.stderr.startswith("The sync gate failed")) == ("", True)


def test_a_result_never_replaces_the_baseline(syncscope, two_sites, baseline):
    saved = baseline.read_bytes()
    assert syncscope("check", two_sites("after"), "--baseline", baseline, "-o", baseline).exit_code == 2
    assert syncscope("diff", baseline, two_sites("after"), "-o", baseline).exit_code == 2
    assert baseline.read_bytes() == saved


def test_a_host_that_runs_ahead_is_no_fast_step_and_no_idle_gpu(syncscope, traces):
    before, after = (traces / f"harmless_item/{name}.pt.trace.json.gz" for name in ("before", "after"))
    diff = json.loads(syncscope("diff", before, after, "--format", "json").stdout)
    assert diff["after"]["recorded"]["median_ms"] == pytest.approx(diff["before"]["recorded"]["median_ms"], rel=0.1)
    assert syncscope("check", after, "--max-gpu-idle-share", "5%").exit_code == 0


def test_diff_sets_the_predicted_gain_beside_the_achieved(syncscope, traces, two_sites):
    variants = json.loads((traces / "two_sites/truth.json").read_text())["variants"]
    measured = variants["before"]["step_ms"] / variants["nonzero_fixed"]["step_ms"]
    diff = json.loads(syncscope("diff", two_sites("before"), two_sites("nonzero_fixed"), "--format", "json").stdout)
    assert [change["before"][0]["op"] for change in diff["changes"] if change["status"] == "fixed"] == ["aten::nonzero"]
    assert diff["predicted_speedup"] == pytest.approx(measured, rel=0.08)
    assert diff["achieved_speedup"] == pytest.approx(measured, rel=0.08)
    assert (diff["schema_version"], diff["within_noise"]) == (1, False)


def test_a_saved_report_gives_the_same_diff_as_its_trace(syncscope, two_sites, baseline):
    from_trace = syncscope("diff", two_sites("item_fixed"), two_sites("after")).stdout
    assert "1 fixed" in from_trace
    assert '"Matrix products run without tensor cores" is still there' in from_trace
    assert syncscope("diff", baseline, two_sites("after")).stdout == from_trace


def test_a_cause_that_only_begins_to_pay_is_not_new(syncscope, two_sites):
    diff = json.loads(syncscope("diff", two_sites("after"), two_sites("item_fixed"), "--format", "json").stdout)
    assert [each["after"][0]["op"] for each in diff["changes"] if each["status"] == "new"] == ["aten::nonzero"]
    assert '"Matrix products run without tensor cores" was there before too, and is now worth fixing.' in diff["notes"]


def test_the_same_input_gives_the_same_bytes(two_sites, tmp_path):
    script = """
import sys
from syncscope.cli import main
old, new = sys.argv[1:]
for arguments, formats in (
    (["analyze", new], "markdown sarif csv"),
    (["check", new, "--baseline", old], "text json markdown sarif junit csv"),
    (["diff", old, new], "text json markdown csv"),
):
    for name in formats.split():
        try:
            main([*arguments, "--format", name])
        except SystemExit as done:
            print("exit", done.code)
"""
    command = [sys.executable, "-c", script, two_sites("item_fixed"), two_sites("before.stack")]
    first, second = (
        subprocess.run(command, capture_output=True, check=True, cwd=tmp_path, env={**os.environ, **variables}).stdout
        for variables in (
            {"PYTHONHASHSEED": "1", "TZ": "UTC"},
            {"PYTHONHASHSEED": "2", "TZ": "Asia/Tokyo", "LC_ALL": "C"},
        )
    )
    assert (first.count(b"exit 0"), first.count(b"exit 1")) == (7, 6)
    assert first == second
