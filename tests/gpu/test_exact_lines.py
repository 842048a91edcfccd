import ast

import pytest
from programs import ROOT, only_trace, python, report_of, syncs_in

PROGRAMS = "benchmarks/sync_programs.py"
ZOO = "tests/gpu/sync_zoo.py"


def marked_lines(file, *definitions):
    """The lines that end in "# sync", within the named classes and functions if any are named."""
    source = (ROOT / file).read_text()
    marked = {number for number, line in enumerate(source.splitlines(), 1) if line.endswith("# sync")}
    spans = [node for node in ast.parse(source).body if getattr(node, "name", None) in definitions]
    return {(file, line) for line in marked if not spans or any(s.lineno <= line <= s.end_lineno for s in spans)}


def reported_lines(folder, *command):
    result = python(*command, folder)
    assert result.returncode == 0, result.stderr
    assert "synchronizing" not in result.stderr
    findings = syncs_in(report_of(only_trace(folder)))
    assert all(finding.location and finding.location.exact for finding in findings)
    return {(finding.location.file, finding.location.line) for finding in findings}


@pytest.mark.parametrize("name", ["cat_pool", "graph_pooling", "grad_scaler", "side_stream", "empty_cache"])
def test_every_sync_of_a_program_is_at_its_line(tmp_path, name):
    if name == "graph_pooling":
        pytest.importorskip("torch_geometric")
    expected = marked_lines(PROGRAMS, "DenseStage" if name == "cat_pool" else name)
    assert expected
    assert reported_lines(tmp_path, PROGRAMS, name) == expected


def test_every_kind_of_sync_is_at_its_line(tmp_path):
    assert reported_lines(tmp_path, ZOO) == marked_lines(ZOO)
