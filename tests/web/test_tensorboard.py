"""The tab in a real TensorBoard, and how it finds traces."""

import os
import subprocess
import sys
import time

import pytest
from built import write_job

from syncscope.web.logdirs import Logdirs, parse_logdirs

PLUGIN = "/data/plugin/syncscope"
STAMP = 1_700_000_000_000_000_000


def write(folder, worker, cycle, content, age=10, suffix=".gz"):
    """As `tensorboard_trace_handler` names it."""
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{worker}.{STAMP + cycle}.pt.trace.json{suffix}"
    path.write_bytes(content)
    os.utime(path, (time.time() - age,) * 2)
    return path


def scanned(root):
    logdirs = Logdirs([("", str(root))])
    logdirs.scan()
    return [(choice.run, choice.worker, choice.cycle_label, choice.key is not None) for choice in logdirs.choices]


def test_traces_are_found_by_run_worker_and_cycle(tmp_path):
    for cycle in (0, 1):
        name = f"node_{{}}.{STAMP + cycle}.pt.trace.json"
        write_job(
            tmp_path / "exp" / "lr", 2, lambda *_: None, first_step=10 * cycle + 1, start_ms=1000 * cycle, name=name
        )
    for path in (tmp_path / "exp" / "lr").iterdir():
        os.utime(path, (0, 0))
    write(tmp_path, "unrenamed", 1, b"{", suffix=".tmp")
    (tmp_path / "exp" / "loop").symlink_to(tmp_path)
    assert scanned(tmp_path) == [
        ("exp/lr", worker, cycle, True) for worker in ("", "node_0", "node_1") for cycle in ("Cycle 2", "Cycle 1")
    ]


@pytest.mark.parametrize(
    ("share", "age", "opens"), [(1, 0, False), (1, 10, True), (0.5, 10, False), (0, 10, False), (0.5, 1000, True)]
)
def test_a_half_written_file_waits_until_it_is_whole_or_abandoned(tmp_path, small, share, age, opens):
    content = small.read_bytes()
    write(tmp_path, "worker", 1, content[: int(share * len(content))], age)
    assert [ready for *_, ready in scanned(tmp_path)] == [opens]


def test_a_logdir_spec_names_its_runs_and_skips_remote_folders(tmp_path):
    found = parse_logdirs("", "one:/a,/b:c,far:gs://bucket/logs")
    assert found == [("one", "/a"), ("/b:c", "/b:c"), ("far", "gs://bucket/logs")]
    logdirs = Logdirs([("typo", str(tmp_path / "typo")), found[2]])
    logdirs.scan()
    missing, remote = logdirs.why_empty
    assert "typo is not a folder" in missing
    assert "gs://bucket/logs is not scanned" in remote


def test_the_cache_of_a_killed_tensorboard_is_swept_and_a_live_one_is_not(tmp_path):
    code = """import os
from syncscope.web.tab import _cache_folder
print(*(_cache_folder().name for _ in range(2)), flush=True)
os._exit(0)"""
    pytest.importorskip("flask")
    for _ in range(2):
        command, env = [sys.executable, "-c", code], os.environ | {"TMPDIR": str(tmp_path)}
        names = subprocess.run(command, env=env, capture_output=True, text=True, check=True).stdout.split()
        assert sorted(path.name for path in tmp_path.iterdir()) == sorted(names)


def test_tensorboard_goes_on_without_the_extra():
    pytest.importorskip("tensorboard")
    code = """import sys; sys.modules["flask"] = None
from syncscope.tensorboard_plugin import SyncscopeLoader
assert SyncscopeLoader().load(None) is None"""
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert 'pip install ".[tensorboard]"' in result.stderr


def test_the_tab_under_a_prefix_with_files_that_come_later(tensorboard, page, tmp_path, traces, small, eventually):
    from playwright.sync_api import expect

    page.expected.append("/font-roboto/")  # TensorBoard's own page asks for its fonts without the prefix.
    synced = (traces / "two_sites" / "before.pt.trace.json.gz").read_bytes()
    write(tmp_path / "a", "gpu.node_1", 1, synced)
    (tmp_path / "b").mkdir()
    spec = f"first:{tmp_path / 'a'},second:{tmp_path / 'b'}"
    with tensorboard("--logdir_spec", spec, "--path_prefix", "/team/board") as board:
        eventually(lambda: board.call("GET", "/data/plugins_listing").json()["syncscope"]["enabled"], "the tab")
        page.goto(f"{board.url}/#syncscope")
        tab = page.frame_locator("iframe[src*=syncscope]")
        expect(tab.get_by_role("heading", level=1)).to_contain_text("2 places")
        tab.locator(".finding-list button").nth(1).click()
        expect(tab.locator(".graph .picked").last).to_contain_text("aten::item")
        for box in tab.locator(".finding-list input:enabled").all()[:2]:
            box.check()
        expect(tab.locator(".combined")).to_contain_text("with 2 findings fixed")
        expect(tab.get_by_role("img", name="Predicted timeline")).to_be_visible()

        write(tmp_path / "b", "late", 1, small.read_bytes()[:2000])
        tab.get_by_label("Run", exact=True).select_option("second")
        expect(tab.get_by_text("still being written")).to_be_visible()
        write(tmp_path / "b", "late", 1, small.read_bytes())
        expect(tab.get_by_text("Limited by the GPU")).to_be_visible()
        tab.get_by_label("Compare with").select_option(index=1)
        expect(tab.get_by_role("img", name="After timeline")).to_be_visible()
        page.goto("about:blank")


def test_the_run_survives_a_visit_to_the_profile_tab_and_a_reload(tensorboard, page, tmp_path, small):
    from playwright.sync_api import expect

    pytest.importorskip("xprof")
    for run in "ab":
        write(tmp_path / run, "worker", 1, small.read_bytes())
    page.expected.append("")  # The other tab's own
    page.context.route(lambda url: not url.startswith("http://127.0.0.1:"), lambda route: route.abort())
    with tensorboard("--logdir", tmp_path) as board:
        page.goto(f"{board.url}/#syncscope")
        run = page.frame_locator("iframe[src*=syncscope]").get_by_label("Run", exact=True)
        run.select_option("b")
        page.wait_for_url("**syncscope.run=b**")
        page.locator("plugin-selector-component mat-select").click()
        page.get_by_role("option", name="profile", exact=True).click()
        expect(page.locator("iframe[src*='name=profile']")).to_be_visible()
        page.evaluate("history.replaceState(null, '', '#profile')")  # As xprof does once it shows a run
        page.get_by_role("tab", name="syncscope").click()
        page.wait_for_url("**syncscope.run=b**")
        page.reload()
        expect(run).to_have_value("b")
        page.goto("about:blank")


def test_a_bad_trace_breaks_nothing_and_the_other_profiler_tab_stays(tensorboard, tmp_path, small, eventually):
    pytest.importorskip("torch_tb_profiler")
    write(tmp_path / "bad", "worker", 1, b"[this is no trace]", suffix="")
    write(tmp_path / "good", "worker", 1, small.read_bytes())
    with tensorboard("--logdir", tmp_path) as board:
        bad, good = eventually(
            lambda: board.call("GET", f"{PLUGIN}/internal/choices").json().get("choices"), "the scan"
        )
        failure = board.settled(f"{PLUGIN}/internal/traces/{bad['key']}")
        assert (failure.status_code, failure.json()["error"].startswith("worker.")) == (422, True)
        assert board.settled(f"{PLUGIN}/internal/traces/{good['key']}").json()["traces"]

        def both_enabled():
            listing = board.call("GET", "/data/plugins_listing").json()
            return listing["syncscope"]["enabled"] and listing["pytorch_profiler"]["enabled"]

        eventually(both_enabled, "both tabs")
        for path in ("/api/traces", "/internal/choices", f"/internal/traces/{good['key']}/retry"):
            assert board.call("POST", PLUGIN + path, files={"file": b"{}"}).status_code in (404, 405)
        assert "will become an error" not in board.log.read_text()  # TensorBoard checks our headers.
