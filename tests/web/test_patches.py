"""Every patch that a report offers is taken from the page and applied."""

import ast
import re
import shutil
import subprocess

import pytest
from click.testing import CliRunner
from fixing.test_search import timed

from syncscope.cli import main
from syncscope.findings.bench import Agreement, Compared, Difference
from syncscope.findings.fixes import Attempt, Described, Fixed
from syncscope.render.results import render_fix_html

expect = pytest.importorskip("playwright.sync_api").expect


@pytest.fixture
def project(traces, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(traces.parent / "benchmarks/programs", tmp_path / "project"))
    return tmp_path / "project"


def syncscope(*arguments):
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def applied(project, patch):
    """The script's text with the patch, which is then taken off again."""
    subprocess.run(["git", "apply"], input=patch.encode(), cwd=project, check=True)
    text = (project / "gpt.py").read_text()
    subprocess.run(["git", "apply", "--reverse"], input=patch.encode(), cwd=project, check=True)
    ast.parse(text)
    return text


def taken(page, block):
    """What the Copy button gives, which must be what the Download button gives."""
    block.get_by_role("button", name="Copy patch").click()
    expect(block.get_by_role("status")).to_contain_text("Copied")
    copied = page.evaluate("navigator.clipboard.readText()")
    with page.expect_download() as download:
        block.get_by_role("button", name="Download patch").click()
    assert download.value.path().read_text() == copied
    return copied


def test_each_edit_and_each_ticked_set_is_a_patch_that_applies(page, project, tmp_path, chromium_only):
    syncscope("analyze", "recordings", "--format", "html", "-o", str(tmp_path / "report.html"))
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.goto(f"{(tmp_path / 'report.html').as_uri()}#ticked=none")
    expect(page.locator(".finding-detail")).to_be_visible()
    original, ticked = (project / "gpt.py").read_text(), page.locator(".ticked-patch")
    texts, boxes = [], []
    for row in page.locator(".finding-list li").all():
        row.get_by_role("button").click()
        for edit in page.locator(".edit").all():
            expect(edit).to_contain_text(re.compile(r"Untimed.*syncscope fix .*gpt\.py", re.DOTALL))
            texts.append(applied(project, taken(page, edit)))
            assert applied(project, edit.locator("pre").text_content()) == texts[-1]
            boxes.append(row.get_by_role("checkbox"))
    assert len(set(texts) - {original}) >= 3
    assert any("running += loss.detach()" in text for text in texts)

    boxes[-1].check()
    for box in boxes[-2::-1]:
        box.check()
        patch = taken(page, ticked)
        assert patch.startswith("# Untimed")
        assert "running += loss.detach()" in applied(project, patch)
    assert applied(project, patch) not in texts

    page.reload()
    assert taken(page, ticked) == patch


def test_the_edits_in_markdown_apply(project):
    diffs = re.findall(r"(?ms)^(`{3,})diff\n(.*?)^\1$", syncscope("analyze", "recordings", "--format", "markdown"))
    assert len({applied(project, diff) for _, diff in diffs}) == len(diffs) >= 3


def open_result(page, path):
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.goto(path.as_uri())
    return page.get_by_role("heading", level=1)


def test_the_page_of_fix_has_the_patch_that_fix_prints(page, project, tmp_path, chromium_only):
    options = ["--unsafe-fixes", "--from", "recordings"]
    syncscope("fix", "--format", "html", "-o", str(tmp_path / "fix.html"), *options)
    expect(open_result(page, tmp_path / "fix.html")).to_contain_text("untimed")
    patch = taken(page, page.get_by_role("region", name="The patch"))
    assert patch == syncscope("fix", *options)
    assert "running += loss.detach()" in applied(project, patch)


def test_the_page_of_a_timed_fix_gives_the_timings_and_what_was_compared(page, tmp_path, markup, chromium_only):
    losses = Compared(name="losses", status="rounding", steps=40, difference=2e-6, variation=0, rounding=1e-5)
    results = Agreement(
        status="rounding", message="They differ by rounding.", compared=[losses], not_seen=["evaluation"]
    )
    attempts = [
        Attempt(edits=[Described(title="Fuse it", places=["a.py:1"])], outcome="kept"),
        Attempt(edits=[Described(title="Skip it", places=[])], outcome="crashed", reason=markup),
    ]
    fixed = Fixed(diff=f"+{markup}\n", attempts=attempts, left=[], total=timed(2, results=results))
    (tmp_path / "fix.html").write_text(render_fix_html(fixed), encoding="utf-8")
    expect(open_result(page, tmp_path / "fix.html")).to_have_text("1 edit, timed 2.00x (1.90 to 2.10).")
    for title, text in [
        ("Verdict", "Nearly the same results"),
        ("Timings", "0.50 ms"),
        ("What was compared", re.compile("Not seenEvaluation.*lossesEqual up to rounding402e-06")),
        ("Dropped: it fails", markup),
        ("The patch", markup),
    ]:
        expect(page.get_by_role("region", name=title)).to_contain_text(text)


def test_the_page_of_bench_has_the_change_and_the_first_difference(page, project, tmp_path, monkeypatch, chromium_only):
    faster = (project / "gpt.py").read_text().replace("loss.item()", "loss.detach()")
    (project / "faster.py").write_text(faster)
    first = Difference(what="the loss", step=3, before="1.5", after="2.5")
    results = Agreement(status="different", message="", first_difference=first)
    monkeypatch.setattr("syncscope.timing.compare", lambda *_: timed(2, results=results))
    syncscope("bench", "--format", "html", "-o", str(tmp_path / "bench.html"), "gpt.py", "faster.py")
    expect(open_result(page, tmp_path / "bench.html")).to_have_text("After is 2.00x faster.")
    expect(page.locator("h2 .bad")).to_have_text("Different results.")
    expect(page.get_by_role("region", name="The first difference")).to_contain_text("the loss, at step 3")
    assert applied(project, taken(page, page.get_by_role("region", name="The change"))) == faster
