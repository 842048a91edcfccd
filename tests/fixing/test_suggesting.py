import json
import shutil
import subprocess
from pathlib import Path

import pytest
from click.testing import CliRunner

from syncscope.cli import main

ROOT = Path(__file__).resolve().parents[2]


@pytest.mark.parametrize(("more_lines", "has_edits"), [(100, True), (10_000, False)])
def test_a_report_leaves_out_the_edits_of_a_large_script_and_says_so(more_lines, has_edits, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = Path(shutil.copy(ROOT / "benchmarks/sync_programs.py", "."))
    script.write_text(script.read_text() + "print(None)\n" * more_lines)
    recording = ROOT / "tests/recordings/empty_cache.pt.trace.json.gz"
    (trace,) = json.loads(CliRunner().invoke(main, ["analyze", "--format", "json", str(recording)]).stdout)["traces"]
    assert any(finding["edits"] for finding in trace["findings"]) == has_edits
    assert any(each["code"] == "edits-left-out" for each in trace["warnings"]) != has_edits


@pytest.mark.parametrize(("lines_above", "has_patch"), [(1, False), (2, True)])
def test_a_secret_near_an_edit_stays_out_of_the_report(lines_above, has_patch, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lines = (ROOT / "benchmarks/sync_programs.py").read_text().splitlines()
    lines[lines.index("        torch.cuda.empty_cache()  # sync") - lines_above] += '  # token="SECRET"'
    Path("sync_programs.py").write_text("\n".join(lines) + "\n")
    recording = ROOT / "tests/recordings/empty_cache.pt.trace.json.gz"
    report = CliRunner().invoke(main, ["analyze", "--format", "json", str(recording)]).stdout
    assert "SECRET" not in report
    [edit] = next(
        each["edits"] for each in json.loads(report)["traces"][0]["findings"] if each["rule"] == "allocator-release"
    )
    assert edit["hunks"][0]["removed"] == ["        torch.cuda.empty_cache()  # sync\n"]
    assert bool(edit["patch"]) == has_patch
    if has_patch:
        subprocess.run(["git", "apply", "--check"], input=edit["patch"].encode(), check=True)
