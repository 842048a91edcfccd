"""The TensorBoard tab in a real browser. One TensorBoard serves all tests, each of which fills its log directory."""

import os
import shutil
import time

import pytest
from built import item_loop, write_job

expect = pytest.importorskip("playwright.sync_api").expect

STAMP = 1_700_000_000_000_000_000


class Logs:
    def __init__(self, board, root, page, eventually):
        self.board, self.root, self.page, self.eventually = board, root, page, eventually
        self.tab = page.frame_locator("iframe[src*=syncscope]")
        self.headline = self.tab.get_by_role("heading", level=1)

    def single(self, name, host_ms=8, **metadata):
        (self.root / name).parent.mkdir(exist_ok=True)
        path = item_loop(host_ms, **metadata).write(self.root / name)
        os.utime(path, (0, 0))
        return path

    def job(self, run, late, cycle=0, process=100, start_ms=0):
        def step(program, rank, _):
            program.host(30 if rank == late else 1)
            program.kernel(5)
            return program.item

        name = f"node_{process}{{}}.{STAMP + cycle}.pt.trace.json"
        write_job(self.root / run, 3, step, first_step=1 + 10 * cycle, start_ms=start_ms + 5000 * cycle, name=name)
        paths = [self.root / run / name.format(rank) for rank in range(3)]
        for path in paths:
            os.utime(path, (0, 0))
        return paths

    def listing(self):
        return self.board.call("GET", "/data/plugin/syncscope/internal/choices").json()

    def open(self):
        """Once the tab has seen all that was written."""
        written = {path.name for path in self.root.rglob("*.json") if path.name != "settings.json"}

        def seen():
            ready = [choice for choice in self.listing().get("choices", []) if choice["key"]]
            return {file for choice in ready for file in choice["files"]} == written

        self.eventually(seen, "the scan")
        self.page.goto(f"{self.board.url}/#syncscope")

    def picker(self, label):
        return self.tab.get_by_label(label, exact=True)

    def shown_in(self, label):
        return self.picker(label).locator("option:checked")


@pytest.fixture(scope="module")
def board(tensorboard, tmp_path_factory):
    with tensorboard("--logdir", (root := tmp_path_factory.mktemp("logs")), alone=True) as running:
        yield running, root


@pytest.fixture
def logs(board, page, eventually):
    for path in board[1].iterdir():
        shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()
    return Logs(*board, page, eventually)


def test_the_empty_page_says_why_and_a_plain_trace_json_is_listed_under_its_real_run(logs):
    (logs.root / "settings.json").write_text('{"lr": 0.1}')
    logs.open()
    expect(logs.tab.get_by_text("holds 1 file, and none is a trace")).to_be_visible()
    (logs.root / "latest").symlink_to("run7")
    logs.single("run7/trace.json")
    expect(logs.headline).to_be_visible()
    expect(logs.picker("Run").locator("option")).to_have_text(["run7"])


def test_a_run_with_ranks_opens_as_a_job_and_cycles_and_launches_stay_apart(logs):
    logs.job("ddp", late=2)[0].unlink()
    logs.job("ddp", late=2, cycle=1)
    logs.job("ddp", late=1, process=200, start_ms=600_000)
    logs.open()
    expect(logs.shown_in("Worker")).to_have_text("All workers, as one job")
    expect(logs.picker("Launch").locator("option")).to_have_text(["3 ranks (launch 2)", "3 ranks (launch 1)"])
    expect(logs.picker("Worker").locator("option")).to_contain_text(["All", "node_2000", "node_2001", "node_2002"])
    expect(logs.tab.locator(".ranks tbody th")).to_have_text(["Rank 0", "Rank 1late", "Rank 2"])
    logs.picker("Launch").select_option(index=1)
    expect(logs.picker("Cycle").locator("option")).to_have_text(["Cycle 2", "Cycle 1 (2 of 3 ranks)"])
    expect(logs.tab.locator(".ranks tbody th")).to_have_text(["Rank 0", "Rank 1", "Rank 2late"])


def test_todays_launch_opens_with_its_date_and_a_sweeps_folders_are_runs(logs):
    today = STAMP + 86_400 * 10**9
    logs.single(f"a/gpu1_4100.{STAMP}.pt.trace.json", baseTimeNanoseconds=STAMP)
    logs.single(f"a/gpu1_5200.{today}.pt.trace.json", 0.1, baseTimeNanoseconds=today)
    for run in ("lora_rank8", "lora_rank16", "worker2", "worker3"):
        logs.single(f"{run}/t.json")
    logs.open()
    expect(logs.picker("Run").locator("option")).to_have_text(["a", "lora_rank8", "lora_rank16", "worker2", "worker3"])
    dates = [time.strftime("%Y-%m-%d %H:%M", time.localtime(each // 10**9)) for each in (today, STAMP)]
    expect(logs.picker("Launch").locator("option")).to_contain_text(dates)
    expect(logs.picker("Worker").locator("option")).to_have_text(["gpu1_5200"])
    expect(logs.tab.locator(".summary")).to_contain_text("Limited by the GPU")
    logs.picker("Launch").select_option(index=1)
    expect(logs.tab.locator(".summary")).to_contain_text("Limited by host syncs")
    logs.tab.get_by_role("button", name="Show it").click()
    expect(logs.shown_in("Worker")).to_have_text("gpu1_5200")


def test_choosing_the_other_side_of_a_comparison_swaps_the_sides(logs):
    logs.single("fast/t.json", 0.1)
    logs.single("slow/t.json")
    logs.open()
    logs.picker("Compare with (as before)").select_option(index=1)
    expect(logs.tab.locator(".sides dd b")).to_contain_text(["slow", "fast"])
    logs.picker("Run").select_option("slow")
    expect(logs.tab.locator(".sides dd b")).to_contain_text(["fast", "slow"])
    expect(logs.headline).to_contain_text("slower")


def test_a_reload_shows_the_same_rank_worker_and_comparison(logs, page):
    logs.single("a/alone.json")
    logs.job("b", late=2, process=300)
    logs.open()
    logs.picker("Run").select_option("b")
    logs.tab.get_by_role("button", name="Rank 1", exact=True).first.click()
    page.reload()
    expect(logs.shown_in("Trace")).to_have_text("Rank 1")

    logs.picker("Worker").select_option("node_3002")
    logs.picker("Compare with (as before)").select_option(label="b · 3 ranks · All workers, as one job · Cycle 1")
    page.reload()
    expect(logs.tab.get_by_role("note")).to_contain_text("only rank 2 of the job")
    expect(logs.tab.locator(".changes")).not_to_contain_text("Fixed")
    expect(logs.tab.locator(".sides dd b")).to_contain_text(["All workers", "node_3002 (rank 2)"])
    logs.tab.get_by_role("button", name="Swap").click()
    expect(logs.tab.locator(".sides dd b")).to_contain_text(["node_3002 (rank 2)", "All workers"])


def test_the_view_stays_when_files_are_deleted_touched_or_renamed(logs):
    earlier, shown = (logs.single(f"run/node.{STAMP + cycle}.pt.trace.json", 8 + cycle) for cycle in (0, 1))
    logs.open()
    cycles = logs.picker("Cycle").locator("option")
    logs.picker("Cycle").select_option(cycles.and_(logs.tab.locator(f'[value*="{shown.name}"]')).get_attribute("value"))
    logs.tab.get_by_label("All rows").check()

    earlier.unlink()
    shown.touch()
    renamed = shown.rename(shown.with_name("best.json"))
    expect(logs.picker("Worker").locator("option")).to_have_text(["best"])
    expect(logs.tab.get_by_label("All rows")).to_be_checked()

    logs.single("run/other.json")
    renamed.unlink()
    expect(logs.tab.get_by_text("run/best.json is not in the log directory")).to_be_visible()
    expect(logs.tab.get_by_label("All rows")).to_be_checked()
    logs.tab.get_by_role("button", name="Show what is there").click()
    expect(logs.shown_in("Worker")).to_have_text("other")


def test_pickers_stay_open_show_long_names_and_ask_only_for_the_run_they_stop_at(logs, page):
    long = "z-resnet50-lr0.1-batch256-warmup5-cosine-mixup-seed1234"
    for run in ("p", "q", "r", long):
        logs.single(f"{run}/{run[0]}.json")
    logs.open()
    expect(logs.tab.locator(".timeline")).to_be_visible()
    asked = set()
    page.on("request", lambda request: "/traces/" in request.url and asked.add(request.url.split("/traces/")[1][:16]))
    picker = logs.picker("Run")
    picker.evaluate("""(box) => {
      for (const index of [1, 2, 3]) Object.assign(box, { selectedIndex: index }).dispatchEvent(new Event("change"));
    }""")
    expect(logs.tab.locator(".timeline")).to_be_visible()
    assert asked == {logs.listing()["choices"][-1]["key"]}
    assert picker.bounding_box()["width"] > 6 * len(long)

    opened = picker.element_handle()
    picker.click()
    was_open = opened.evaluate("(box) => box.matches(':open')")
    logs.single("s/s.json")
    expect(picker.locator("option")).to_have_count(5)
    assert opened.evaluate("(box) => [box.isConnected, box.matches(':open')]") == [True, was_open]


def test_an_error_has_a_next_step_and_goes_when_the_file_is_mended(logs, page):
    page.expected.append("status of (422|404)")
    (logs.root / "bad.pt.trace.json").write_text("[this is no trace]")
    os.utime(logs.root / "bad.pt.trace.json", (0, 0))
    logs.open()
    expect(logs.tab.get_by_role("alert")).to_contain_text("Choose another trace above")
    expect(logs.tab.get_by_role("button", name="Try again")).to_have_count(0)
    logs.single("bad.pt.trace.json")
    expect(logs.headline).to_be_visible()
    expect(logs.tab.get_by_role("alert")).to_have_count(0)
