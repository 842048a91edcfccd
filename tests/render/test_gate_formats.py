import csv
import gzip
import io
import json
import re
from pathlib import Path
from xml.etree import ElementTree

import jsonschema
import pytest
from gate.made_reports import function, job, line, nonzero, report, sync, trace
from hypothesis import example, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from msgspec.structs import replace

from syncscope.findings.report import Notice, Verdict
from syncscope.gate.check import check_report
from syncscope.gate.diff import diff_reports
from syncscope.gate.settings import Accepted, Settings
from syncscope.render.csv import render_check_csv, render_csv, render_diff_csv
from syncscope.render.junit import render_check_junit, render_junit
from syncscope.render.markdown import render_check_markdown, render_diff_markdown, render_markdown
from syncscope.render.markdown_text import code, prose
from syncscope.render.sarif import render_sarif
from syncscope.render.text.changes import render_check_text, render_diff_text

SCHEMA = json.loads(gzip.decompress((Path(__file__).parent / "sarif-schema/sarif-2.1.0-rtm.5.json.gz").read_bytes()))
MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])

HOSTILE = (
    "=cmd|' /C calc'!A0 \x1b[2J\x1b]8;;x\x07 \x00\u202e\ud800 </details><img src=x> ![a](b) [bold red]x[/] **b** ``` "
    "]]> {0} @someone https://example.com\r\n# Heading\n::error::x"
)


def named(text):
    """A report with the text wherever a trace can put one."""
    frame = line(3, text, function=text, file=text)
    words = dict.fromkeys(("title", "cause", "fix", "module", "op", "rule"), text)
    return report(
        sync(frame, scopes=[text], **words),
        sync(scopes=[text], after_op=text, **words),
        path=text,
        verdict=Verdict(bound="sync", summary=text),
        warnings=[Notice(code="truncated", message=text)],
    )


def outputs(now, renderers):
    result = check_report(now, Settings(), report())
    subjects = now, result, diff_reports(report(), now)
    return [render(subject) for render, subject in zip(renderers, subjects, strict=False)]


def sarif_run(*arguments):
    log = json.loads(render_sarif(*arguments))
    jsonschema.Draft4Validator(SCHEMA).validate(log)
    return log["runs"][0]


def test_the_schema_refuses_what_is_not_sarif():
    log = json.loads(render_sarif(report(sync())))
    log["runs"][0]["results"][0]["level"] = "fatal"
    assert not jsonschema.Draft4Validator(SCHEMA).is_valid(log)


def test_sarif_of_a_real_trace_is_valid_and_has_the_rules_help(syncscope, two_sites):
    log = json.loads(syncscope("analyze", two_sites("before.stack"), "--format", "sarif").stdout)
    jsonschema.Draft4Validator(SCHEMA).validate(log)
    (run,) = log["runs"]
    assert {"scalar-read", "data-dependent-shape"} <= {result["ruleId"] for result in run["results"]}
    for result in run["results"]:
        rule = run["tool"]["driver"]["rules"][result["ruleIndex"]]
        assert rule["id"] == result["ruleId"]
        assert "```python" in rule["help"]["markdown"]


@pytest.mark.parametrize(
    ("recorded", "uri"),
    [
        ("/home/someone/checkout/src/pkg/model.py", "src/pkg/model.py"),
        ("C:\\work\\checkout\\src\\pkg\\model.py", "src/pkg/model.py"),
        ("pkg/model.py", "src/pkg/model.py"),
        ("/opt/installed/pkg/model.py", "src/pkg/model.py"),
        ("/home/someone/checkout/tools/my run.py", "tools/my%20run.py"),
        ("my run.py", "tools/my%20run.py"),
        ("train.py", "train.py"),
        ("/home/someone/checkout/tools/train.py", "tools/train.py"),
        ("/somewhere/else/unknown.py", "unknown.py"),
        ("../../unknown.py", "unknown.py"),
    ],
)
def test_sarif_paths_are_relative_to_the_repository(tmp_path, recorded, uri):
    for name in (".git/HEAD", "src/pkg/model.py", "tools/my run.py", "train.py", "tools/train.py", "docs/index.md"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (result,) = sarif_run(report(sync(line(42, "x.item()", file=recorded))), None, tmp_path / "docs")["results"]
    assert result["locations"][0]["physicalLocation"] == {
        "artifactLocation": {"uri": uri, "uriBaseId": "%SRCROOT%"},
        "region": {"startLine": 42, "startColumn": 1, "endLine": 42, "endColumn": 9, "snippet": {"text": "x.item()"}},
    }


def test_sarif_says_where_it_has_no_exact_line(tmp_path):
    in_function, nowhere = sarif_run(report(sync(function("step")), nonzero()), None, tmp_path)["results"]
    assert "somewhere in step()" in in_function["message"]["text"]
    place = nowhere["locations"][0]["physicalLocation"]
    assert (place["artifactLocation"]["uri"], place["region"]["startLine"]) == ("pyproject.toml", 1)


def test_sarif_points_at_a_links_target_and_spans_its_line(tmp_path):
    (tmp_path / "real.py").write_text("if log:\n    x.item()\n")
    (tmp_path / "link.py").symlink_to("real.py")
    (result,) = sarif_run(report(sync(line(2, "x.item()", file="link.py"))), None, tmp_path)["results"]
    place = result["locations"][0]["physicalLocation"]
    assert (place["artifactLocation"]["uri"], place["region"]["endColumn"]) == ("real.py", 13)


def test_an_alert_keeps_its_identity_when_lines_move_and_the_trace_is_renamed(tmp_path):
    def alerts(*findings, path):
        results = sarif_run(report(*findings, path=path), None, tmp_path)["results"]
        return {
            (each["ruleId"], each["locations"][0]["physicalLocation"]["artifactLocation"]["uri"], fingerprint)
            for each in results
            for fingerprint in [each["partialFingerprints"]["primaryLocationLineHash"]]
        }

    def lines(*texts):
        ids = ["abcd", "abcd-2", "abcd-3"]
        return [replace(sync(line(5 + at, text)), id=ids[at]) for at, text in enumerate(texts)]

    before = alerts(*lines("a.item()", "a.item()"), nonzero(), path="host_1.json")
    after = alerts(*lines("new.item()", "a.item()", "a.item()"), nonzero(), path="host_2.json")
    assert (len(before), len(after), before < after) == (3, 4, True)


def test_sarif_describes_a_rule_of_another_release(tmp_path):
    (rule,) = sarif_run(report(sync(rule="unheard-of", title="x" * 2000)), None, tmp_path)["tool"]["driver"]["rules"]
    assert all(0 < len(rule[key]["text"]) <= 1024 for key in ("shortDescription", "fullDescription", "help"))


def test_sarif_and_junit_carry_the_gates_judgement(tmp_path):
    now = report(sync(function("new")), sync(function("old")), nonzero(function("kept")))
    accept = [Accepted(function="kept", reason="Needed")]
    result = check_report(now, Settings(accept=accept), report(sync(function("old")), sync(function("gone"))))

    run = sarif_run(now, result, tmp_path)
    new, old = run["results"]
    assert [(r["level"], r["baselineState"]) for r in (new, old)] == [("error", "new"), ("note", "unchanged")]
    assert run["invocations"][0]["toolExecutionNotifications"][-1]["message"]["text"].endswith("Needed")

    suite = ElementTree.fromstring(render_check_junit(result))[0]
    assert [case[0].tag for case in suite] == ["failure", "failure", "system-out", "skipped", "system-out"]
    assert [suite.get(total) for total in ("tests", "failures", "errors", "skipped")] == ["5", "2", "0", "1"]


def test_a_trace_that_cannot_show_syncs_is_no_clean_result(tmp_path):
    blind = report(shows_syncs=False)
    assert not sarif_run(blind, None, tmp_path)["invocations"][0]["executionSuccessful"]
    assert [
        ElementTree.fromstring(xml)[0].get("errors") for xml in outputs(blind, [render_junit, render_check_junit])
    ] == ["1", "1"]


def test_a_job_shows_its_merged_findings_once(tmp_path):
    ranks = job(trace(sync()), trace(sync()), findings=[sync(ranks=[0, 1], predicted_speedup=1.75)])
    assert [(row["ranks"], row["predicted_speedup"]) for row in csv.DictReader(io.StringIO(render_csv(ranks)))] == [
        ("0 1", "1.75")
    ]
    assert [result["properties"]["ranks"] for result in sarif_run(ranks, None, tmp_path)["results"]] == [[0, 1]]
    assert render_markdown(ranks).count("| 1.75x |") == 1


def test_names_stay_text_in_a_terminal():
    for text in outputs(named(HOSTILE), [lambda _: "[bold red]x[/]", render_check_text, render_diff_text])[1:]:
        assert text.replace("\n", "").isprintable()
        assert "[bold red]x[/]" in " ".join(text.split())


@pytest.mark.parametrize("text", [HOSTILE, "+1", "-1", "@SUM(A1)", "  =1", "\t=1", "\r=1", '",=1,"'])
def test_names_stay_text_in_csv(text):
    for table in outputs(named(text), [render_csv, render_check_csv, render_diff_csv]):
        heading, *rows = csv.reader(io.StringIO(table))
        assert [len(row) for row in rows] == [len(heading)] * 2
        assert all(cell.isprintable() and not re.match(r"\s*[=+@-]", cell) for row in rows for cell in row)


def test_names_stay_text_in_junit_and_sarif(tmp_path):
    for xml in outputs(named(HOSTILE), [render_junit, render_check_junit]):
        assert "</details><img src=x>" in ElementTree.fromstring(xml.encode()).find(".//failure/../..")[-1][0].text
    first, _ = sarif_run(named(HOSTILE), None, tmp_path)["results"]
    assert "\\[a\\](b)" in first["message"]["text"]
    assert "{{0}}" in first["message"]["text"]
    assert re.fullmatch(r"[\w%./-]+", first["locations"][0]["physicalLocation"]["artifactLocation"]["uri"])


def test_names_stay_text_in_markdown():
    renderers = [render_markdown, render_check_markdown, render_diff_markdown]
    for plain, hostile in zip(outputs(named("plain"), renderers), outputs(named(HOSTILE), renderers), strict=True):
        tags = [re.findall(r"<(?!/?code)[^>]*>", MARKDOWN.render(text)) for text in (plain, hostile)]
        assert tags[0] == tags[1]
        assert not re.search("@someone|https:", re.sub(r"<code>.*?</code>", "", MARKDOWN.render(hostile)))


@given(st.lists(st.sampled_from([*"`|\\*_[]()<>&@#~! a", "``", "<b>", "&lt;", "http://"])).map("".join))
@example("`a``@b`")
@settings(derandomize=True, database=None, max_examples=400, deadline=None)
def test_any_text_survives_a_markdown_table_cell(text):
    for escape, lost in ((code, " "), (prose, " `")):
        tokens = MARKDOWN.parse(f"| a | b |\n|---|---|\n| x {escape(text, limit=10_000)} | end |")
        cell, end = [token.children for token in tokens if token.type == "inline"][2:]
        assert end[0].content == "end"
        assert {token.type for token in cell} <= {"text", "code_inline"}
        assert re.sub(f"[{lost}]", "", "".join(token.content for token in cell)) == re.sub(f"[{lost}]", "", "x" + text)


@pytest.mark.parametrize("name", ["short", "|`" * 5000, "語" * 5000], ids=["short", "punctuation", "wide"])
def test_markdown_fits_a_comment(name):
    words = dict.fromkeys(("title", "cause", "fix"), name)
    many = report(*(sync(function(f"{name}{number}"), **words) for number in range(500)))
    for text in outputs(many, [render_markdown, render_check_markdown, render_diff_markdown]):
        assert len(text.encode()) < 65_536
        assert text.count("<details") == text.count("</details>")
        assert "And 480 more." in text or "Cut to fit" in text
