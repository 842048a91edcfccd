"""The release's reports as baselines, and its finding ids in `accept`, against today's report on the same trace."""

import gzip
import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from syncscope.analysis import analyze_paths
from syncscope.cli import main
from syncscope.findings.document import decode_report, encode_json
from syncscope.findings.report import HOST_SYNC
from syncscope.gate.check import check_report
from syncscope.gate.diff import diff_reports
from syncscope.gate.settings import Accepted, Settings

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
# Where the release was wrong: it counted a wait that is none, or missed one.
NO_SYNC = {
    "cublas-first-free.json.gz": {"2e866c0a"},
    "every-event-twice.json.gz": {"891e4f69"},
    "merged-ranks.json.gz": {"891e4f69"},
}
NO_SYNC_IN_LATEST = {"cublas-handle-one-pass.json.gz": {"6729d4a8"}}
MISSED = {"apple-mps.json.gz", "ascend.json.gz", "driver-sync.json.gz", "two-traces-in-one.json.gz"}


def stored(name, release="a469a05"):
    lines = gzip.decompress((HERE / release / name).read_bytes())
    lines = lines.replace(b"tests/recording/recordings/", b"tests/recordings/")  # They have moved since.
    return dict(map(json.loads, lines.splitlines()))


STORED = stored("reports.jsonl.gz") | stored("shared-reports.jsonl.gz")
LATEST = stored("reports.jsonl.gz", "24eae37") | stored("shared-reports.jsonl.gz", "24eae37")


def syncs_of(report):
    return [each for trace in report.traces for each in trace.findings if each.category == HOST_SYNC]


def holds(new, old):
    if isinstance(old, dict):
        return all(holds(new[key], value) for key, value in old.items())
    return all(map(holds, new, old)) and len(new) == len(old) if isinstance(old, list) else new == old


def both(path):
    return decode_report(json.dumps(STORED[path]).encode(), path), analyze_paths([ROOT / path], workers=1).report


@pytest.mark.parametrize("path", STORED | LATEST)
def test_an_unchanged_program_passes_as_it_did(path, request):
    if path.startswith("../shared"):
        request.getfixturevalue("shared")
    now, name = analyze_paths([ROOT / path], workers=1).report, Path(path).name
    if path in STORED and "unmaps-by-itself" not in path:
        passes_against(STORED[path], now, gone=NO_SYNC.get(name, set()), was_missed=name in MISSED)
    if path in LATEST:
        passes_against(LATEST[path], now, gone=NO_SYNC_IN_LATEST.get(name, set()), was_missed=False)


def passes_against(written, now, gone, was_missed):
    then = decode_report(json.dumps(written).encode(), "baseline.json")
    assert holds(json.loads(encode_json(then)), written)

    entries = [Accepted(reason="kept", id=each.id, rule=each.rule, op=each.op) for each in syncs_of(then)]
    assert {entry.id for entry in entries if not any(map(entry.names, syncs_of(now)))} == gone
    if was_missed:
        return
    unnamed = [each for each in syncs_of(now) if not any(entry.names(each) for entry in entries)]
    assert {each.rule for each in unnamed} <= {"pinned-allocation"}

    result = check_report(now, Settings(allow_missing_ranks=True), then)
    assert [site.finding.id for site in result.sites if site.fails] == []
    assert {site.finding.id for site in result.sites if site.status == "fixed"} == gone
    if not gone and not unnamed:
        changes = diff_reports(then, now).changes
        assert [
            each for each in changes if each.finding.category == HOST_SYNC and each.status in ("new", "fixed")
        ] == []


@pytest.mark.parametrize(("trace", "code"), [("before", 0), ("item_fixed", 0), ("../loss_item/before.stack", 1)])
def test_the_command_takes_a_stored_baseline(trace, code, tmp_path):
    baseline = tmp_path / "baseline.json"
    baseline.write_text(json.dumps(STORED["traces/two_sites/before.stack.pt.trace.json.gz"]))
    path = ROOT / f"traces/two_sites/{trace}.pt.trace.json.gz"
    assert CliRunner().invoke(main, ["check", str(path), "--baseline", str(baseline)]).exit_code == code


@pytest.mark.parametrize("name", ["allocator-that-unmaps-by-itself", "pinned-memory"])
@pytest.mark.parametrize("stacks", ["", ".stack"])
def test_what_the_release_could_not_show_is_noted_and_does_not_fail(name, stacks):
    then, now = both(f"tests/compatibility/a469a05/renamed/{name}{stacks}.json.gz")
    result = check_report(now, Settings(), then)
    assert result.outcome == "passed"
    assert any("earlier syncscope" in note for note in result.notes)
    assert check_report(now, Settings(), now).notes == []


def test_an_accepted_id_covers_the_finding_that_it_became_a_part_of():
    then, now = both("tests/compatibility/a469a05/renamed/allocator-that-unmaps-by-itself.stack.json.gz")
    accept = [Accepted(reason="kept", id=each.id) for each in syncs_of(then)]
    assert (len(accept), len(syncs_of(now))) == (2, 1)
    assert check_report(now, Settings(accept=accept)).outcome == "passed"


def test_a_renamed_sync_that_became_more_frequent_still_fails():
    then, now = both("tests/compatibility/a469a05/renamed/one-operator-with-two-waits.stack.json.gz")
    for finding in syncs_of(now):
        finding.count, finding.count_per_step = 2 * finding.count, 2 * finding.count_per_step
    assert check_report(now, Settings(), then).outcome == "failed"


def test_a_recording_keeps_its_steps_timings_and_exact_lines(released):
    path = released / "recording.pt.trace.json.gz"
    written = json.loads(gzip.decompress(path.read_bytes()))["syncscope"]
    study = analyze_paths([path]).study()
    recording = study.trace.recording
    assert study.report.steps == 3
    assert "damaged-recording" not in {each.code for each in study.report.warnings}
    assert list(recording.unprofiled_step_ns) == written["unprofiled_step_ns"]
    [site] = recording.sites
    assert [(each.file, each.line, each.text) for each in site.stack] == [
        (each["file"], each["line"], each["text"]) for each in written["frames"]
    ]
    if released.name != "a469a05":  # The first release watched no whole run.
        assert study.report.whole_run.steps == sum(count for _, count, *_ in written["run"]["stretches"]) > 30
