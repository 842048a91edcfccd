import json
import shutil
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
    recording = ROOT / "tests/recording/recordings/empty_cache.pt.trace.json.gz"
    (trace,) = json.loads(CliRunner().invoke(main, ["analyze", "--format", "json", str(recording)]).stdout)["traces"]
    assert any(finding["edits"] for finding in trace["findings"]) == has_edits
    assert any(each["code"] == "edits-left-out" for each in trace["warnings"]) != has_edits
