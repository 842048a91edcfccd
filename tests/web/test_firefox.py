"""The main path in Firefox. `SYNCSCOPE_TEST_BROWSER=firefox` runs all other browser tests there too."""

import pytest

expect = pytest.importorskip("playwright.sync_api").expect


@pytest.fixture
def browser(firefox):
    return firefox


def test_a_file_is_read_and_ticked_and_two_uploads_are_compared(page, open_file, drawn, server, traces):
    before, after = (traces / "two_sites" / f"{name}.pt.trace.json.gz" for name in ("before", "after"))
    (report,) = open_file(before).report.traces
    for box in page.locator(".finding-list input:enabled").all():
        box.check()
    page.reload()
    expect(page.locator(".combined")).to_contain_text(f"{report.plan[-1].cumulative_speedup:.2f}x")
    assert drawn(page, "Recorded", "wait") > 0.1

    key = server.upload(before, after)
    page.goto(f"{server.url}/traces/{key}")
    page.get_by_role("link", name="Compare them").click()
    expect(page.get_by_role("heading", level=1)).to_contain_text("faster")
    assert (drawn(page, "Before", "wait") > 0.1, drawn(page, "After", "wait")) == (True, 0)
