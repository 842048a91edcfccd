"""The comparison page in a real browser."""

import gzip
import json
import re
import shutil
from pathlib import Path

import pytest
from built import Program, item_loop, write_job

from syncscope.analysis import analyze_paths
from syncscope.gate.diff import diff_reports
from syncscope.render import changes

expect = pytest.importorskip("playwright.sync_api").expect


def diff_of(before, after):
    return diff_reports(*(analyze_paths([path], workers=1).report for path in (before, after)))


def job_with_late(folder, late):
    def step(program, rank, _):
        program.host(30 if rank == late else 1)
        program.kernel(5)
        return program.item

    return sorted(write_job(folder, 3, step).iterdir())


def loop_with_items(path, items):
    program = Program()
    for _ in program.steps():
        for _ in range(items):
            program.host(8 / items)
            program.kernel(12 / items)
            program.item()
    return program.write(path)


@pytest.fixture(scope="module")
def pair(traces):
    return [traces / "two_sites" / f"{name}.pt.trace.json.gz" for name in ("before", "after")]


def test_it_says_what_diff_says_in_both_directions(page, server, pair, drawn):
    for name, path in zip(("sites-before", "sites-after"), pair, strict=True):
        server.report(server.upload((name, path.read_bytes())))
    page.goto(server.url)
    page.get_by_label("Compare sites-before").check()
    page.get_by_label("Compare sites-after").check()
    page.get_by_role("button", name="Compare two").click()
    expect(page.get_by_role("heading", level=1)).to_have_text(changes.diff_headline(diff_of(*pair)))
    fixed = sum(change.status == "fixed" for change in diff_of(*pair).changes)
    expect(page.locator(".changes .chip.good")).to_have_text(["Fixed"] * max(fixed, 2))
    assert drawn(page, "Before", "wait") > 0.1
    assert drawn(page, "After", "wait") == 0
    assert drawn(page, "After", "kernel") > 0.1

    page.get_by_role("button", name="Swap").click()
    slower = diff_of(*reversed(pair))
    expect(page.get_by_role("heading", level=1)).to_have_text(changes.diff_headline(slower))
    expect(page.locator(".summary")).to_contain_text(changes.diff_gains(slower))
    expect(page.locator(".summary")).not_to_contain_text("as fast")


def test_cannot_tell_shows_no_count_and_changed_says_what(page, server, pair, tmp_path):
    trace = json.loads(gzip.decompress(pair[0].read_bytes()))
    trace["traceEvents"] = [
        event for event in trace["traceEvents"] if event.get("cat") in ("cpu_op", "user_annotation")
    ]
    blind = server.upload(("blind.json", json.dumps(trace).encode()))
    page.goto(f"{server.url}/compare/{server.upload(pair[0])}/{blind}")
    expect(page.locator(".changes tr", has_text="read back")).to_contain_text(re.compile(r"Cannot tell.*1 → \?"))

    once, twice = (server.upload(loop_with_items(tmp_path / f"{items}.json", items)) for items in (1, 2))
    page.goto(f"{server.url}/compare/{once}/{twice}")
    expect(page.locator(".changes tr", has_text="Changed")).to_contain_text("1 → 2")
    expect(page.locator(".changes th").nth(2)).to_have_text("Syncs a step")


def test_one_worker_is_compared_with_its_own_rank_and_two_jobs_show_one_rank(page, server, tmp_path):
    files = job_with_late(tmp_path / "before", 2)
    job = server.upload(*files)
    page.goto(f"{server.url}/compare/{job}/{server.upload(files[1])}")
    expect(page.get_by_role("note")).to_contain_text("only rank 1 of the job is compared")
    expect(page.locator(".changes .chip").first).to_be_visible()
    assert set(page.locator(".changes .chip").all_inner_texts()) == {"Same"}

    page.goto(f"{server.url}/compare/{job}/{server.upload(*job_with_late(tmp_path / 'after', 1))}")
    expect(page.locator(".panel h3")).to_have_text(["BeforeRank 1", "AfterRank 1"])
    page.get_by_label("Rank shown").select_option("rank0")
    expect(page.locator(".panel h3")).to_have_text(["BeforeRank 0", "AfterRank 0"])
    page.reload()
    expect(page.locator(".panel h3")).to_have_text(["BeforeRank 0", "AfterRank 0"])


def test_a_before_and_an_after_dropped_together_are_compared(page, server, pair):
    page.goto(server.url)
    page.locator("input[type=file]").set_input_files(pair)
    page.get_by_role("link", name="Compare them").click()
    headline = page.get_by_role("heading", level=1)
    expect(headline).to_have_text(changes.diff_headline(diff_of(*pair)))
    page.get_by_role("button", name="Swap").click()
    expect(headline).to_contain_text("slower")

    together = page.url.split("#")[0].rpartition("/")[2]
    page.goto(f"{server.url}/compare/{together}/{server.upload(pair[1])}")
    page.get_by_label("Before: part").select_option("trace2")
    expect(headline).to_have_text(changes.diff_headline(diff_of(pair[1], pair[1])))
    for cells in page.locator(".summary tbody tr").all():
        _, before, after = cells.locator("td").all_inner_texts()
        assert before == after


def test_the_earlier_recording_is_before_and_each_side_has_its_own_name(page, server, tmp_path):
    files = [
        item_loop(host_ms, baseTimeNanoseconds=(1_700_000_000 + day * 86_400) * 10**9).write(tmp_path / f"{name}.json")
        for name, host_ms, day in [("a-mine", 0.1, 1), ("b-theirs", 8, 0)]
    ]
    together = server.upload(*files)
    page.goto(f"{server.url}/compare/{together}/{together}")
    expect(page.locator(".sides dd a")).to_contain_text(["b-theirs.json, 2023-11", "a-mine.json, 2023-11"])
    expect(page.get_by_role("heading", level=1)).to_contain_text("faster")
    page.get_by_label("Before: part").select_option("trace1")
    expect(page.locator(".sides dd a")).to_contain_text(["a-mine", "b-theirs"])

    for file in files:
        server.report(server.upload(file))
    page.goto(server.url)
    for file in files:
        page.get_by_label(f"Compare {file.name}", exact=True).check()
    page.get_by_role("button", name="Compare two").click()
    expect(page.locator(".sides dd a")).to_have_text(["b-theirs.json", "a-mine.json"])


def test_a_zip_of_two_jobs_shows_each_and_compares_them(page, server, tmp_path):
    job_with_late(tmp_path / "both" / "before", 2)
    job_with_late(tmp_path / "both" / "after", None)
    key = server.upload(
        ("jobs.zip", Path(shutil.make_archive(tmp_path / "jobs", "zip", tmp_path / "both")).read_bytes())
    )
    page.goto(f"{server.url}/traces/{key}")
    recording, top = page.get_by_label("Recording"), page.locator(".summary").first
    recording.select_option(label="after")
    expect(top).not_to_contain_text(re.compile("late", re.IGNORECASE))
    recording.select_option(label="before")
    page.reload()
    expect(top).to_contain_text(re.compile("Rank 2 is late.*LateRank 2"))
    expect(page.get_by_label("Trace", exact=True).locator("option")).to_have_count(3)
    page.get_by_role("link", name="Compare them").click()
    expect(page.locator(".sides dd a")).to_have_text(["before", "after"])
    expect(page.locator(".changes tr", has_text="late")).to_contain_text("Fixed")
