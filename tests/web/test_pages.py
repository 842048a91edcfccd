"""The pages in a real browser. The `page` fixture fails on console errors and on outside requests."""

import gzip
import json
import re

import pytest

from syncscope.analysis import analyze_paths
from syncscope.findings.report import ranked
from syncscope.view.entries import entries_of

expect = pytest.importorskip("playwright.sync_api").expect


def position(page):
    return page.locator(".position").inner_text()


@pytest.fixture
def two_sites(traces):
    return traces / "two_sites" / "before.stack.pt.trace.json.gz"


def test_the_file_leads_with_the_verdict_and_draws_the_chosen_finding(page, drawn, open_file, two_sites):
    (report,) = open_file(two_sites).report.traces
    expect(page.get_by_role("heading", level=1)).to_have_text(report.verdict.summary)
    expect(page.locator(".headline strong")).to_have_text(f"{report.reachable_speedup:.2f}x")

    page.get_by_role("button", name="Whole trace").click()
    whole = position(page)
    second = ranked(report.findings)[1]
    page.locator(".finding-list button").nth(1).click()
    expect(page.locator(".finding-detail")).to_contain_text(second.fix.replace("`", ""))
    expect(page.locator(".finding-detail")).to_contain_text(f"workloads.py:{second.location.line}")
    expect(page.locator(".graph .picked").last).to_contain_text(second.op)
    assert position(page) != whole
    for style in ("kernel", "wait", "idle-sync", "queue"):
        assert drawn(page, "Recorded", style) > 0.05
    assert drawn(page, "Predicted", "wait") > 0  # The other sync is still there.

    for box in page.locator(".finding-list input:enabled").all()[:2]:
        box.check()
    expect(page.locator(".combined")).to_contain_text(f"{report.predicted_speedup:.2f}x with 2 findings fixed")
    assert drawn(page, "Predicted", "wait") == 0
    assert drawn(page, "Predicted", "kernel") > 0.2


def test_the_keyboard_reaches_findings_and_moves_the_timeline(page, open_file, two_sites):
    (report,) = open_file(two_sites).report.traces
    page.locator(".finding-list button").first.focus()
    page.keyboard.press("ArrowDown")
    expect(page.locator(".finding-detail h3")).to_have_text(ranked(report.findings)[1].title)
    page.get_by_role("button", name="Show on the timeline").press("Enter")
    expect(page.locator(".timeline")).to_be_focused()

    seen = [position(page)]
    for key in ("+", "+", "ArrowRight", "p", "0"):
        page.keyboard.press(key)
        assert position(page) != seen[-1], key
        seen.append(position(page))


def test_the_mouse_names_events_zooms_and_drags(page, open_file, small):
    open_file(small)
    canvas = page.get_by_role("img", name="Recorded timeline")
    canvas.hover(position={"x": 400, "y": 52})  # The main thread's operators, during the long wait
    expect(page.locator(".tip")).to_contain_text("aten::item")

    width, _ = position(page).split(" from ")
    page.keyboard.down("Control")
    page.mouse.wheel(0, -100)
    page.keyboard.up("Control")
    expect(page.locator(".position")).not_to_contain_text(width)
    width, start = position(page).split(" from ")
    page.mouse.down()
    canvas.hover(position={"x": 200, "y": 52})
    page.mouse.up()
    assert position(page).startswith(width)
    assert not position(page).endswith(start)


@pytest.mark.usefixtures("chromium_only")
def test_the_theme_follows_the_system_and_the_switch(page, drawn, open_file, small):
    page.emulate_media(color_scheme="dark")
    open_file(small)
    expect(page.locator("html")).to_have_attribute("data-theme", "dark")
    in_the_dark = drawn(page, "Recorded", "kernel")
    page.get_by_role("button", name="Switch theme").click()
    expect(page.locator("html")).to_have_attribute("data-theme", "light")
    assert drawn(page, "Recorded", "kernel") == pytest.approx(in_the_dark, abs=0.02)
    assert in_the_dark > 0.5


def test_a_trace_with_no_gpu_work_promises_nothing(page, drawn, open_file, traces):
    open_file(traces / "profiler_modes" / "cpu_activity_only.pt.trace.json.gz")
    expect(page.locator(".summary")).to_contain_text("allows no prediction")
    assert drawn(page, "Recorded", "operator") > 0
    expect(page.get_by_role("img", name="Predicted timeline")).to_be_hidden()


def test_a_job_shows_its_ranks_by_step_and_opens_the_late_one(page, drawn, open_file, traces):
    job = open_file(traces / "ddp_straggler").report.job
    expect(page.locator(".headline strong")).to_have_text(f"{job.findings[0].predicted_speedup:.2f}x")
    expect(page.locator(".ranks tbody th")).to_have_text(["Rank 0", "Rank 1", "Rank 2late", "Rank 3"])
    expect(page.get_by_label("Trace", exact=True)).to_have_value("rank2")
    page.get_by_role("button", name="Rank 1", exact=True).first.click()
    expect(page.get_by_label("Trace", exact=True)).to_have_value("rank1")
    assert drawn(page, "Recorded", "step") > 0.5


def test_a_large_trace_is_a_small_file_that_zooms_to_single_events(page, drawn, open_file, shared, tmp_path):
    open_file(*(shared / "captures" / "large").glob("*.gz"))
    assert (tmp_path / "report.html").stat().st_size < 5_000_000
    first = page.locator(".plan button").first
    first.click()
    for figure in (first.locator(".chip"), first.locator(".outcome")):
        expect(page.locator(".combined")).to_contain_text(figure.inner_text())
    page.get_by_label("All rows").check()
    page.get_by_role("button", name="Whole trace").click()
    assert drawn(page, "Recorded", "frame") > 0.5
    for _ in range(12):
        page.get_by_role("button", name="Zoom in").click()
    assert re.match(r"0\.\d+ ms from", position(page))


@pytest.mark.parametrize("where", ["file", "server"])
def test_markup_in_names_is_shown_as_text(page, open_file, server, trace_with_markup, markup, where):
    if where == "file":
        open_file(trace_with_markup)
    else:
        name = markup.replace("</script>", "").replace('"', "'")
        key = server.upload((name, trace_with_markup.read_bytes()))
        page.goto(server.url)
        page.locator(f'a[href="/traces/{key}"]', has_text=name).click()
    expect(page.get_by_role("region", name="Top operators")).to_contain_text(markup)
    expect(page.locator(".finding-detail")).to_contain_text(markup)
    expect(page.locator(".graph")).to_contain_text(markup)
    expect(page.locator("img, #injected")).to_have_count(0)
    assert page.title().endswith("syncscope")


@pytest.mark.usefixtures("chromium_only")
def test_an_upload_opens_at_a_permanent_link_and_replays_any_set(page, drawn, server, traces):
    trace = traces / "op_zoo" / "busy.pt.trace.json.gz"
    study = analyze_paths([trace]).study(0)
    page.goto(server.url)
    page.locator("input[type=file]").set_input_files(trace)
    page.wait_for_url(re.compile(r"/traces/\w+$"))
    expect(page.locator(".timeline")).to_be_visible()
    page.reload()
    assert drawn(page, "Recorded", "kernel") > 0

    # The last two are in no stored set, so only the server can tell their gain.
    tickable = [entry.ids for entry in entries_of(study.report) if entry.can_tick]
    assert len(tickable) > 12
    last_two = [*tickable[-2], *tickable[-1]]
    with page.expect_response(
        lambda response: response.url.count("fix=") == len(last_two) and "what-if" in response.url
    ):
        while (ticked := page.locator(".finding-list input:checked")).count():
            ticked.first.click()
        for box in page.locator(".finding-list input:enabled").all()[-2:]:
            box.check()
    expect(page.locator(".combined")).to_contain_text(f"{study.what_if(last_two).speedup:.2f}x with 2 findings")
    assert drawn(page, "Predicted", "kernel") > 0

    with page.expect_download() as saved:
        page.get_by_role("button", name="Export for Perfetto").click()
    assert json.loads(gzip.decompress(saved.value.path().read_bytes()))["traceEvents"]
    with page.expect_download() as saved:
        page.get_by_role("button", name="Save as one HTML file").click()
    assert saved.value.path().read_text(encoding="utf-8").startswith("<!DOCTYPE html>")
