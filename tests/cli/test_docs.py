import re
import runpy
from pathlib import Path

import pytest
from click.testing import CliRunner

from syncscope.cli import main

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "traces/README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def text_of(page):
    return page.read_text(encoding="utf-8")


def test_generated_pages_and_shown_output_are_current():
    for page, text in runpy.run_path(ROOT / "docs/generate.py")["pages"]().items():
        assert text_of(page) == text, "run: python docs/generate.py"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", re.sub(r"(?s)```.*?```", "", text_of(page))):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", text_of(target))
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


@pytest.mark.parametrize("page", [ROOT / "README.md", ROOT / "docs/tutorial.md"], ids=lambda page: page.name)
def test_excerpts_are_of_real_output(page, monkeypatch):
    monkeypatch.chdir(ROOT / "benchmarks/programs")
    excerpts = re.findall(r"(?s)```text\n\$ syncscope (.*?)\n(.*?)```", text_of(page))
    assert excerpts
    for command, shown in excerpts:
        output = iter(CliRunner().invoke(main, command.split()).output.splitlines())
        assert [line for line in shown.splitlines() if line.strip() != "..." and line not in output] == []


def test_the_python_example_runs(monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    exec(re.search(r"(?s)```python\n(.*?)```", text_of(ROOT / "docs/guides/python.md"))[1], {})
    assert "{'type': 'sync', 'exact': True}" in capsys.readouterr().out
