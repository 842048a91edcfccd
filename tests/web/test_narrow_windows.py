"""In a narrow window, nothing is cut off without a visible way to reach it."""

import pytest

expect = pytest.importorskip("playwright.sync_api").expect

# Text that leaves its card or the window, or is clipped. The graph's boxes give their whole name on a click.
_CUT_OFF = """async () => {
  for (const _ of [1, 2, 3]) await new Promise(requestAnimationFrame);
  const cut = [];
  const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  while (texts.nextNode()) {
    const { parentElement: parent, data } = texts.currentNode;
    if (!data.trim() || !parent.checkVisibility() || parent.closest(".graph, option")) continue;
    const range = document.createRange();
    range.selectNode(texts.currentNode);
    const { left, right } = range.getBoundingClientRect();
    for (let frame = parent; frame; frame = frame.parentElement) {
      if (frame.matches(".scrolls")) break;
      const clips = getComputedStyle(frame).overflowX !== "visible" || frame.matches(".card, body");
      const box = frame.getBoundingClientRect();
      if (clips && (left < box.left - 1 || right > box.right + 1)) cut.push(data);
    }
  }
  return [...new Set(cut)];
}"""


def assert_whole(page):
    for width in (400, 700, 1000):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate(_CUT_OFF) == [], width
        assert page.evaluate("document.documentElement.scrollWidth") <= width


@pytest.mark.parametrize(
    "path",
    ["traces/profiler_modes/everything_on.pt.trace.json.gz", "traces/ddp_straggler", "benchmarks/programs/recordings"],
)
def test_no_text_of_a_report_is_cut_off(page, open_file, traces, path):
    open_file(traces.parent / path)
    assert_whole(page)


def test_a_large_report_keeps_its_figures_names_and_durations(page, open_file, shared):
    (report,) = open_file(*(shared / "captures" / "large").glob("*.gz")).report.traces
    page.get_by_label("Search events").fill(report.top_kernels[0].name[:100])
    page.keyboard.press("Enter")
    expect(page.locator(".selection")).to_contain_text("from")
    assert_whole(page)
    page.set_viewport_size({"width": 400, "height": 800})
    expect(page.get_by_text("Scroll sideways for the rest")).to_be_visible()
    for title, text in [
        ("Matrix products", f"{report.products[0].tflops:.1f}"),
        *(("Functions", each.name) for each in report.functions[:4]),
    ]:
        expect(page.get_by_role("region", name=title, exact=True).get_by_text(text, exact=True).first).to_be_visible()


def test_no_text_of_the_list_or_of_a_comparison_is_cut_off(page, server, traces):
    keys = [server.upload(traces / "two_sites" / f"{name}.pt.trace.json.gz") for name in ("before", "after")]
    page.goto(f"{server.url}/compare/{keys[0]}/{keys[1]}")
    expect(page.locator(".timeline")).to_be_visible()
    assert_whole(page)
    page.goto(server.url)
    expect(page.locator(".uploads tbody tr").first).to_be_visible()
    assert_whole(page)
