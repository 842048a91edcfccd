import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import jsonschema
import networkx as nx
import pytest
from built import Program
from click.testing import CliRunner

import syncscope
from syncscope.cli import main
from syncscope.findings.document import decode_report, encode_json
from syncscope.render.formats import FORMATS
from syncscope.render.text.report import render_text
from syncscope.rules import RULES

ROOT = Path(__file__).parents[2]
LOSS_ITEM = ROOT / "traces/loss_item/before.stack.pt.trace.json.gz"
EXACT_LINES = ROOT / "benchmarks/pairs/recordings/conv_training/before.recorded.pt.trace.json.gz"
HOSTILE = '\x1b[2J[bold red]<b>"&\u202e\n'


def run(*arguments, code=0):
    result = CliRunner().invoke(main, [str(each) for each in arguments], catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def test_the_first_ten_lines_say_what_where_and_how_much():
    head = " ".join(run("analyze", LOSS_ITEM).stdout.splitlines()[:10])
    assert all(words in head for words in ("stops to wait for the GPU", "x as fast", "workloads.py", ".item()"))


@pytest.mark.parametrize("path", sorted(ROOT.glob("traces/*/*.gz")), ids=lambda path: f"{path.parent.name}/{path.name}")
def test_every_bundled_trace_gives_a_valid_report(path):
    report = syncscope.analyze(path)
    content = json.loads(report.render("json"))
    jsonschema.validate(content, json.loads((ROOT / "docs/report.schema.json").read_text()))
    gains = [finding["predicted_speedup"] or 0 for finding in content["traces"][0]["findings"]]
    assert gains == sorted(gains, reverse=True)
    assert sum(each.count for each in report.traces[0].findings if each.category == "host-sync") == len(report.syncs)
    assert report.traces[0].verdict.summary[:40] in run("analyze", path, "--all").stdout


@pytest.mark.parametrize("format_name", FORMATS)
def test_every_format_gives_the_same_bytes_twice(format_name, tmp_path):
    run("analyze", LOSS_ITEM, "--format", format_name, "-o", tmp_path / "new/report")
    assert (tmp_path / "new/report").read_bytes() == run("analyze", LOSS_ITEM, "--format", format_name).stdout_bytes


@pytest.mark.parametrize("stored", sorted(Path(__file__).parent.glob("stored/*.json")), ids=lambda path: path.name)
def test_reports_of_earlier_releases_open_whole(stored):
    def holds(new, old):
        if isinstance(old, dict):
            return all(holds(new[key], value) for key, value in old.items() if key != "schema_version")
        return all(map(holds, new, old)) and len(new) == len(old) if isinstance(old, list) else new == old

    assert holds(
        json.loads(encode_json(decode_report(stored.read_bytes(), stored.name))), json.loads(stored.read_text())
    )


@pytest.mark.parametrize("content", [b"", b'{"lr": 0.1}', b"\x89PNG\r\n", None])
def test_what_is_no_trace_exits_2_with_its_name(content, tmp_path):
    path = tmp_path / "notes.json"
    if content is not None:
        path.write_bytes(content)
    result = run("analyze", path, code=2)
    assert (result.stdout, "notes.json" in result.stderr) == ("", True)


def test_a_harmless_finding_still_shows_its_source_line():
    report = decode_report(run("analyze", EXACT_LINES, "--format", "json").stdout_bytes, "report")
    harmless = [each for each in report.traces[0].findings if each.category == "host-sync"][1]
    harmless.harmless, report.traces[0].plan = True, []
    _, _, listed = render_text(report).partition("Harmless")
    assert harmless.location.source in " ".join(listed.split())


def test_the_trace_is_never_overwritten(tmp_path):
    trace = shutil.copy(LOSS_ITEM, tmp_path)
    assert "also an input" in run("analyze", trace, "-o", trace, code=2).stderr
    assert Path(trace).read_bytes() == LOSS_ITEM.read_bytes()


@pytest.fixture
def hostile(tmp_path):
    program = Program(deviceProperties=[{"id": 0, "name": HOSTILE}])
    for _ in program.steps():
        with program.region(HOSTILE), program.frame(f"{HOSTILE}.py(1): {HOSTILE}"):
            program.host(5)
            program.kernel(5, HOSTILE)
            program.item()
    return program.write(tmp_path / "hostile.json")


@pytest.mark.parametrize("command", [["analyze", "--all"], ["path"]])
def test_names_stay_text_in_the_terminal(command, hostile):
    output = run(*command, hostile).stdout
    assert "[bold red]" in output
    assert not {"\x1b", "\u202e"} & set(output)


def test_the_graph_around_a_finding_opens_in_other_tools(hostile, tmp_path):
    finding = syncscope.analyze(hostile).traces[0].findings[0].id
    for name in ("around.graphml", "around.dot"):
        run("export", hostile, "--finding", finding, "-o", tmp_path / name)
    graph = nx.read_graphml(tmp_path / "around.graphml")
    assert {"sync", "launch", "nesting", "stream-order"} <= {kind for *_, kind in graph.edges(data="type")}
    assert len(graph) < 25
    assert (tmp_path / "around.dot").read_text().count(" -> ") >= graph.number_of_edges()
    assert "no finding 'nope'" in run("export", hostile, "--finding", "nope", "-o", tmp_path / "x.dot", code=2).stderr


def test_what_if_agrees_with_the_report():
    answer = json.loads(run("what-if", LOSS_ITEM, "--fix", "syncs", "--format", "json").stdout)
    assert answer["speedup"] == syncscope.analyze(LOSS_ITEM).traces[0].predicted_speedup
    assert "NAME=FACTOR" in run("what-if", LOSS_ITEM, "--host", "fast", code=2).stderr
    assert "scalar-read" in run("what-if", LOSS_ITEM, "--fix", "scalar", code=2).stderr


def test_the_critical_path_of_any_step():
    path = json.loads(run("path", LOSS_ITEM, "--step", 1, "--format", "json").stdout)
    assert sum(each["duration_ms"] for each in path["segments"]) == pytest.approx(21, rel=0.02)
    assert "it has 0 to 2" in run("path", LOSS_ITEM, "--step", 3, code=2).stderr


def test_a_step_can_be_chosen_by_its_number_on_the_page():
    first = syncscope.analyze(LOSS_ITEM).traces[0].first_step
    text = run("path", LOSS_ITEM, "--step-number", first + 1).stdout
    assert text.startswith(f"The critical path of step {first + 1} (--step 1) takes")
    assert text == run("path", LOSS_ITEM, "--step", 1).stdout
    assert f"it has {first} to {first + 2}" in run("path", LOSS_ITEM, "--step-number", first + 3, code=2).stderr
    assert "not both" in run("path", LOSS_ITEM, "--step-number", first, "--step", 0, code=2).stderr


def test_scaling_needs_different_world_sizes(traces):
    assert "syncscope diff" in run("scaling", traces / "ddp_straggler", traces / "ddp_straggler", code=2).stderr
    assert "4 ranks give" in run("scaling", LOSS_ITEM, traces / "ddp_straggler").stdout


@pytest.mark.parametrize("name", RULES)
def test_explain_shows_code_before_and_after(name):
    rule = RULES[name]
    page = run("explain", name).stdout
    assert all(code.splitlines()[-1].strip()[:60] in page for code in (rule.before, rule.after))


def test_explain_suggests_the_nearest_rule():
    assert "Did you mean scalar-read?" in run("explain", "scalar_read", code=2).stderr


def test_the_command_loads_nothing_heavy():
    script = (
        "import sys; from syncscope.cli import main; main(sys.argv[1:], standalone_mode=False); print(*sys.modules)"
    )
    command = [sys.executable, "-c", script, "analyze", LOSS_ITEM, "-o", os.devnull]
    loaded = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    assert not {"torch", "pandas", "networkx", "flask", "distributed"} & set(loaded)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_a_file_name_that_is_not_utf8(tmp_path):
    path = shutil.copy(LOSS_ITEM, tmp_path / os.fsdecode(b"caf\xe9.json.gz"))
    assert json.loads(run("analyze", path, "--format", "json").stdout)["traces"][0]["host_syncs"] == 3
