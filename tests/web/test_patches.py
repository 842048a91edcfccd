"""Every patch that a report offers is taken from the page and applied."""

import ast
import re
import shutil
import subprocess

import pytest
from click.testing import CliRunner

from syncscope.cli import main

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
