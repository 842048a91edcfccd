"""What the report's page says, and how its timeline is explored, in a real browser."""

import re
import shutil

import pytest
from built import Program, item_loop, write_job
from graph.long_run.test_whole_run import frame, stored_run

from syncscope.findings.report import ranked
from syncscope.findings.units import ms, size

expect = pytest.importorskip("playwright.sync_api").expect


def test_keys_and_a_tap_show_a_kernels_name_and_duration(browser, page, open_file, drawn, tmp_path):
    program = Program()
    for _ in program.steps():
        program.kernel(12, "first_kernel")
        program.kernel(3, "second_kernel")
        program.item()
    open_file(program.write(tmp_path / "two.json"))
    selection = page.locator(".selection")
    page.locator(".timeline").focus()
    for _ in range(8):
        page.keyboard.press("ArrowDown")
        if "_kernel" in selection.inner_text():
            break
    seen = []
    for _ in range(3):
        seen.append(selection.inner_text().split(", from")[0].replace("\n", " "))
        page.keyboard.press(".")
    assert {"first_kernel 12.0 ms", "second_kernel 3.0 ms"} < set(seen)
    assert drawn(page, "Recorded", "selected") > 0

    page.keyboard.press("Escape")
    expect(selection).not_to_contain_text("_kernel")
    canvas = page.get_by_role("img", name="Recorded timeline")
    box = canvas.bounding_box()
    tap = canvas.tap if browser.browser_type.name == "chromium" else canvas.click  # Playwright cannot tap in Firefox.
    tap(position={"x": 250, "y": box["height"] - 36})  # The stream, above the row of idle time
    expect(selection).to_contain_text("first_kernel12.0 ms")


def test_every_occurrence_is_selected_in_turn_and_events_are_searched(page, open_file, drawn, traces):
    (report,) = open_file(traces / "cat_pool" / "before.pt.trace.json.gz").report.traces
    counts = {finding.id: finding.count for finding in report.findings}
    item = report.items[-1]
    total = sum(map(counts.get, item.findings))
    assert total >= 24
    page.goto(f"{page.url}#finding={item.findings[0]}")
    count, selection = page.locator(".occurrence"), page.locator(".selection")
    expect(count).to_have_text(f"{total} occurrences")
    page.get_by_role("button", name="Whole trace").click()
    page.locator(".timeline").focus()
    seen = set()
    for number in range(1, total + 1):
        page.keyboard.press("n")
        expect(count).to_have_text(f"{number} of {total}")
        seen.add(selection.inner_text())
    assert len(seen) == total
    assert drawn(page, "Recorded", "selected") > 0
    page.get_by_role("button", name="Next occurrence").click()
    expect(count).to_have_text(f"1 of {total}")
    page.keyboard.press("Shift+Tab")
    page.keyboard.press("Enter")
    expect(count).to_have_text(f"{total} of {total}")

    kernel = report.top_kernels[0]
    page.get_by_label("Search events").fill(kernel.name[:250].upper())
    expect(count).to_have_text(f"{kernel.count} matches")
    page.keyboard.press("Enter")
    expect(selection).to_contain_text(kernel.name[:250])


def test_space_ticks_after_the_arrow_key_and_every_small_set_has_a_gain(page, open_file, tmp_path):
    program = Program()
    for _ in program.steps():
        for name in "abc":
            with program.region(name):
                program.host(4)
                program.kernel(5)
                program.item()
    study = open_file(program.write(tmp_path / "three.json")).study(0)
    ids = [finding.id for finding in ranked(study.report.findings)]
    page.goto(f"{page.url}#finding={ids[0]}")
    expect(page.locator(".finding-list input:checked")).to_have_count(0)
    page.locator(".finding-list button").first.focus()
    for key in ("ArrowDown", "Space", "ArrowDown", "Space"):
        page.keyboard.press(key)
    expect(page.locator(".combined")).to_contain_text(f"{study.what_if(ids[1:3]).speedup:.2f}x with 2 findings")
    expect(page.get_by_role("img", name="Predicted timeline")).to_be_visible()


def test_items_keep_the_reports_order_and_a_librarys_syncs_are_one_row(page, open_file, shared):
    (report,) = open_file(shared / "cases" / "faster-rcnn.pt.trace.json.zst").report.traces
    (library,) = report.libraries
    expect(page.locator(".summary")).to_contain_text(f"{report.reachable_speedup:.2f}x")
    names = page.locator(".finding-list .finding-name > span").all_inner_texts()
    own = [item.number for item in report.items if item.findings[0] not in library.findings]
    assert [int(name.partition(".")[0]) for name in names if name != "Inside torchvision"] == own
    expect(page.locator(".finding-detail .chip")).to_have_text("Edit your code")
    page.get_by_role("button", name="Inside torchvision").click()
    expect(page.locator(".finding-detail .places .source")).to_have_count(len(library.findings))


def test_phases_modules_kernels_products_and_memory_are_shown(page, open_file, traces):
    (report,) = open_file(traces / "profiler_modes" / "everything_on.pt.trace.json.gz").report.traces
    for title, name, time in [
        ("Where the time goes", report.phases[0].name, report.phases[0].host_ms),
        ("Modules", report.modules[0].name, report.modules[0].gpu_ms),
        ("Functions", report.functions[0].name, report.functions[0].host_ms),
        ("Kernels by class", report.kernel_classes[0].name, report.kernel_classes[0].gpu_ms),
        ("Matrix products", report.products[0].shape, report.products[0].gpu_ms),
    ]:
        cells = page.get_by_role("region", name=title, exact=True).locator("tbody tr").first.locator("td")
        assert {name, ms(time)} <= set(cells.all_inner_texts())
    expect(page.get_by_role("img", name=f"Memory: Peak {size(report.memory.peak_bytes)}")).to_be_visible()


def test_the_whole_run_shows_its_step_times_and_a_stall_that_the_trace_lacks(page, open_file, tmp_path):
    run = stored_run([frame("train.py", 7, "main", "torch.save(state, path)")])
    program = item_loop(host_ms=0.1, gpu_ms=9.9, syncscope={"version": 1, "run": run})
    open_file(program.write(tmp_path / "watched.json"))
    chart = page.get_by_role("region", name="The whole run")
    expect(chart.locator("dd")).to_contain_text(["100", "12.0 ms", "10.0 ms", "20 steps", "17%"])
    expect(chart.get_by_role("status")).to_contain_text(re.compile("50.0 ms.*checkpoint.*See finding 1"))
    expect(page.locator(".finding-detail")).to_contain_text("torch.save(state, path)")
    expect(page.locator(".finding-detail")).to_contain_text("Up to 1.20x over the whole run")


def test_a_predicted_timeline_keeps_the_gpus_backlog(page, open_file, drawn, shared):
    open_file(shared / "public" / "deepview-with-stack.json.gz")
    page.get_by_role("button", name="The launch queue is full").click()
    assert drawn(page, "Predicted", "kernel") > 0.8 * drawn(page, "Recorded", "kernel") > 0.5


def test_a_trace_with_no_steps_has_one_figure_for_each_quantity(page, open_file, shared):
    (report,) = open_file(shared / "public" / "tracelens-vllm-decode-fullgraph.json.gz").report.traces
    idle = page.get_by_role("region", name="Why the GPU was idle")
    for figure in (ms(report.recorded_step_ms), f"{1 - report.gpu_idle_share:.0%}"):
        expect(page.locator(".summary")).to_contain_text(figure)
        expect(idle).to_contain_text(figure)
    expect(idle.locator(".step-row")).to_have_count(1)


def test_a_trace_with_no_steps_does_not_say_a_step(page, open_file, tmp_path):
    program = Program()
    program.kernel(12, op="aten::conv2d")
    program.item()
    program.host(8)
    program.kernel(9, "other", op="aten::addmm")
    (report,) = open_file(program.write(tmp_path / "once.json")).report.traces
    assert (report.step_source, bool(report.plan)) == ("none", True)
    expect(page.get_by_role("img", name="Predicted timeline")).to_be_visible()
    assert "a step" not in page.locator("main").inner_text()


def test_a_job_marks_the_late_ranks_host_work_and_sends_no_rank_away(page, open_file, drawn, traces):
    open_file(traces / "ddp_straggler")
    page.get_by_role("button", name="Open rank 2").click()
    assert drawn(page, "Recorded", "mark") > 0.4
    expect(page.locator(".panel.lacking")).to_contain_text("allows no prediction")
    page.get_by_role("button", name="Rank 0", exact=True).first.click()
    page.reload()
    expect(page.locator("h2.sentence")).to_contain_text("waits for rank 2")
    assert "ranks together" not in page.locator("main").inner_text()


def test_a_reload_keeps_the_ticks_of_a_job_and_of_a_rank(page, open_file, tmp_path):
    def step(program, rank, _):
        for name in "ab":
            with program.region(name):
                program.host(4)
                program.kernel(5)
                program.item()

    open_file(write_job(tmp_path / "job", 2, step))
    boxes = page.locator(".finding-list input:enabled")
    wanted = [False, True, True, False]
    for box, ticked in zip(boxes.all(), wanted, strict=True):
        box.set_checked(ticked)
    gains = page.locator(".combined")
    expect(gains).to_contain_text(["with 1 finding fixed"] * 2)
    said = gains.all_inner_texts()
    page.reload()
    expect(gains).to_have_text(said)
    assert [box.is_checked() for box in boxes.all()] == wanted


def test_a_folder_opens_on_the_trace_with_most_to_gain(page, open_file, traces, tmp_path):
    folder = shutil.copytree(traces / "two_sites", tmp_path / "both", ignore=shutil.ignore_patterns("*stack*"))
    assert open_file(folder).report.traces[0].path.endswith("after.pt.trace.json.gz")
    expect(page.get_by_label("Trace", exact=True).locator("option:checked")).to_contain_text("before.pt")


def test_steps_are_listed_a_portion_at_a_time(page, open_file, tmp_path):
    open_file(item_loop(steps=1000).write(tmp_path / "long.json"))
    expect(page.locator("button.step-row")).to_have_count(50)
    page.get_by_role("button", name="Show more (950 left)").click()
    expect(page.locator("button.step-row")).to_have_count(250)


@pytest.mark.parametrize("path", ["two_sites/before.stack.pt.trace.json.gz", "ddp_straggler"])
def test_a_laptops_first_screen_holds_the_main_finding_and_its_fix(page, open_file, traces, path):
    page.set_viewport_size({"width": 1366, "height": 650})
    main = ranked(open_file(traces / path).findings)[0]
    detail = page.locator(".finding-detail").first
    expect(detail.locator("h3")).to_have_text(main.title.replace("`", ""))
    expect(detail.locator("dd").first).to_contain_text(main.fix.replace("`", "")[:40])
    expect(detail.locator("dd").first).to_be_in_viewport(ratio=1)
