"""How long a report's page takes to open, and each frame of a zoom, in Chromium with no GPU.

python benchmarks/page.py TRACE
"""

import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

from playwright.sync_api import Browser, sync_playwright

import syncscope

_ROUNDS = 5
_DRAWN = "() => document.querySelector('.panel-rows canvas')?.width > 300"
# From the whole trace down to single events and back, one key a frame.
_ZOOM = """async () => {
  const [stage, times] = [document.querySelector(".timeline"), []];
  stage.scrollIntoView();
  stage.dispatchEvent(new KeyboardEvent("keydown", { key: "0" }));
  let last = await new Promise(requestAnimationFrame);
  for (const key of [..."+".repeat(25), ..."-".repeat(25)]) {
    stage.dispatchEvent(new KeyboardEvent("keydown", { key }));
    const now = await new Promise(requestAnimationFrame);
    times.push(now - last);
    last = now;
  }
  return times;
}"""


def measure(browser: Browser, file: Path) -> tuple[float, list[float], list[float]]:
    """Seconds until the timeline is drawn, and the milliseconds of each frame with the main rows and with all."""
    with browser.new_context(viewport={"width": 1440, "height": 900}) as context:
        page = context.new_page()
        began = time.perf_counter()
        page.goto(file.as_uri())
        page.wait_for_function(_DRAWN)
        opened = time.perf_counter() - began
        main_rows = page.evaluate(_ZOOM)
        page.get_by_label("All rows").check()
        return opened, main_rows, page.evaluate(_ZOOM)


def main(trace: str) -> None:
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as driver:
        file = Path(folder, "report.html")
        file.write_text(syncscope.analyze(trace).render("html"), encoding="utf-8")
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])
        opened, *zooms = zip(*(measure(browser, file) for _ in range(_ROUNDS)), strict=True)
        print(f"File: {file.stat().st_size / 1e6:.1f} MB")
    print(f"Opens in {statistics.median(opened):.2f} s (median of {_ROUNDS}), at worst {max(opened):.2f} s")
    for name, rounds in zip(("Main rows", "All rows"), zooms, strict=True):
        frames = sorted(frame for frames in rounds for frame in frames)
        median, slow = statistics.median(frames), frames[len(frames) * 95 // 100]
        print(
            f"{name}: {median:.0f} ms a frame (median), {slow:.0f} ms (95th percentile), {frames[-1]:.0f} ms at worst"
        )


if __name__ == "__main__":
    main(sys.argv[1])
