"""The terminal, Markdown and the page give one figure for each thing, on every recording."""

import re
from pathlib import Path

import msgspec
import pytest

from syncscope.analysis import analyze_paths
from syncscope.render.markdown import render_markdown
from syncscope.render.page.report import overview_of
from syncscope.render.text.report import render_text

ROOT = Path(__file__).parents[2]
SHARED = ROOT.parent / "shared"
FIGURE = re.compile(r"(?:up to )?\d[\d,]*(?:\.\d+)?(?:x\b| ms| µs|%)", re.IGNORECASE)


def recordings():
    own = [path for path in sorted(ROOT.glob("traces/*/*.json.gz")) if path.parent.name != "ddp_straggler"]
    others = [*SHARED.glob("projects/recordings/*.zst"), *SHARED.glob("pitfalls/*.zst"), *SHARED.glob("parallel/*/")]
    return [*own, ROOT / "traces/ddp_straggler", ROOT / "benchmarks/programs/recordings", *sorted(others)]


def figures(text):
    return {each.lower() for each in FIGURE.findall(text)}


def words(data):
    return msgspec.json.encode(data).decode()


@pytest.mark.parametrize("path", recordings(), ids=lambda path: "/".join(path.parts[-2:]))
def test_the_formats_agree(path):
    assert_formats_agree(analyze_paths([path], workers=1).report)


def assert_formats_agree(report):
    overview = msgspec.to_builtins(overview_of(report, ""))
    page = (overview["jobs"] or overview["traces"])[0]
    text, markdown = render_text(report, width=2000, everything=True), render_markdown(report).replace("\\", "")
    in_text = figures(text)

    gain = page["summary"]["gain"] or {}
    stated = [page["summary"]["sentence"], page.get("plan"), page.get("advice"), page.get("sections"), gain.get("bars")]
    stated += [page.get("evidence"), [each for each in page.get("breakdown", ()) if "rows" in each]]
    stated += [(each["chip"], each["explanation"]) for each in page["entries"] if "number" in each]
    assert figures(words(stated)) <= in_text
    if confidence := dict(page["summary"]["facts"]).get("Confidence"):
        assert f"{confidence.lower()} confidence" in text or not gain.get("bars")
    if gain.get("bars") and page.get("plan") and len(gain["bars"]) > 2:
        assert gain["figure"] == page["plan"][-1]["chip"]["text"]

    # A tick on a step of the plan, or on one finding, gives that step's or that finding's figure.
    ticked = {frozenset(each["findings"]): each for each in page["gains"]}
    entries = {each["id"]: each for each in page["entries"]}
    for step in page.get("plan", ()):
        shown = ticked[frozenset(key for entry in step["ticks"] for key in entries[entry]["findings"])]
        assert (shown["chip"], f"{shown['time']} {page['per']}") == (step["chip"], step["outcome"])
        assert figures(words(step)) <= figures(markdown)
    for entry in entries.values():
        if (shown := ticked.get(frozenset(entry["findings"]))) and not entry["harmless"] and "number" in entry:
            assert shown["chip"] == entry["chip"]
            assert figures(words(entry["chip"])) <= figures(markdown)
