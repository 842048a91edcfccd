"""The chart of a run's step times, in a real browser."""

import re

import pytest
from built import item_loop
from graph.long_run.test_whole_run import frame, stored_run

from syncscope.analysis import analyze_paths
from syncscope.findings.whole_run import RunPoint
from syncscope.render.html import render_html

expect = pytest.importorskip("playwright.sync_api").expect


def point_at(chart, step, first, end):
    box = chart.bounding_box()
    return {"x": box["width"] * (step + 0.5 - first) / (end - first), "y": box["height"] / 2}


def test_mouse_and_keys_give_a_steps_number_time_cause_and_finding(page, open_file, shared):
    (report,) = open_file(shared / "pitfalls" / "loader_bursts.pt.trace.json.zst").report.traces
    card = page.get_by_role("region", name="The whole run")
    chart, said = card.get_by_role("slider"), card.get_by_role("status")
    expect(card.locator(".level")).to_have_text(["0 ms", "50 ms", "100 ms", "150 ms", "200 ms"])
    expect(card.locator(".step-tick")).to_have_text(["20", "40", "60", "80"])

    chart.hover(position=point_at(chart, 40, 2, 81))
    expect(said).to_have_text(re.compile(r"Step 40: 13\.\d msIts time is typical"))
    chart.click(position=point_at(chart, 36, 2, 81))
    page.mouse.move(0, 0)
    expect(said).to_have_text(re.compile(r"Step 36: 175 ms.*(batch|loader).*See finding"))
    page.keyboard.press("n")
    expect(said).to_contain_text("Step 48: 180 ms")
    page.keyboard.press("Enter")
    loader = next(each for each in report.findings if each.rule == "slow-data-loader")
    expect(page.locator(".finding-detail h3")).to_have_text(loader.title)
    expect(page.locator(".finding-detail h3")).to_be_in_viewport()

    traced = report.first_step + 4
    chart.click(position=point_at(chart, traced, 2, 81))
    expect(said).to_contain_text(f"Step {traced}: 178 ms with the profiler on")
    card.get_by_role("button", name="Show this step on the timeline").click()
    page.keyboard.press("ArrowDown")
    expect(page.locator(".selection")).to_contain_text(f"Step {traced}")
    expect(page.locator("button.step-row").nth(4)).to_contain_text(f"Step {traced}")


def test_a_slow_step_in_warm_up_is_drawn_at_its_height(page, open_file, shared):
    open_file(shared / "projects" / "recordings" / "trainer.pt.trace.json.zst")
    expect(page.locator(".step-details")).to_contain_text("Step 24: 380 ms")
    expect(page.locator(".level").last).to_have_text("400 ms")
    heights = page.locator(".step-chart rect").evaluate_all("(bars) => bars.map((bar) => bar.height.baseVal.value)")
    assert max(heights) == pytest.approx(380 / 400, abs=0.01)


def test_a_step_off_the_chart_is_marked_and_an_unknown_cause_is_called_so(page, tmp_path):
    run = stored_run([frame("train.py", 7, "main", "torch.save(state, path)")])
    analysis = analyze_paths([item_loop(syncscope={"version": 1, "run": run}).write(tmp_path / "run.json")])
    whole = analysis.report.traces[0].whole_run
    whole.warm_up_steps, whole.median_step_ms = 11, 10
    whole.series = [
        RunPoint(first_step=step, steps=1, mean_ms=time, longest_ms=time)
        for step, time in enumerate([9000, 10, 10, 30], start=10)
    ]
    (tmp_path / "report.html").write_text(render_html(analysis), encoding="utf-8")
    page.goto((tmp_path / "report.html").as_uri())
    expect(page.locator(".step-chart .cut")).to_have_text("▲ Step 10: 9,000 ms")
    expect(page.locator(".level").last).to_have_text("30 ms")
    page.get_by_role("slider").press("End")
    expect(page.locator(".step-details")).to_have_text(re.compile("Step 13: 30.0 ms.*the cause is unknown"))
    page.keyboard.press("ArrowLeft")
    expect(page.locator(".step-details")).to_contain_text("Step 12: 10.0 ms")


def test_a_plain_trace_says_how_to_record_the_chart_and_the_modules(page, open_file, small):
    open_file(small)
    expect(page.get_by_role("region", name="The whole run")).to_contain_text("syncscope run SCRIPT")
    expect(page.get_by_role("region", name="Modules")).to_contain_text("with_stack=True")
