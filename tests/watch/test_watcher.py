import gzip
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from syncscope.errors import FileError
from syncscope.watch import reporter
from syncscope.watch.folder import ReportFolder
from syncscope.watch.watcher import Watcher

NOW = 1_700_000_000


class Logs:
    """A log directory with a clock of its own."""

    def __init__(self, path):
        self.path, self.reports, self.now = path, path / "reports", NOW
        self.restart()

    def restart(self, formats=("json",)):
        self._watcher = Watcher(self.path, ReportFolder(self.reports), formats, patience=60, clock=lambda: self.now)

    def write(self, name, content, clock_error=0):
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        (self.path / name).write_bytes(content)
        os.utime(self.path / name, (self.now + clock_error,) * 2)

    def scan(self, after=5):
        self.now += after
        return {entry.trace: entry.state for entry in self._watcher.scan()}

    def index(self):
        return {entry["trace"]: entry for entry in json.loads((self.reports / "index.json").read_text())["traces"]}


@pytest.fixture
def logs(tmp_path):
    return Logs(tmp_path)


@pytest.fixture(scope="module")
def packed(two_sites):
    return two_sites("before").read_bytes()


def test_each_new_trace_is_reported_once(logs, packed):
    logs.write("one/w.pt.trace.json.gz", packed)
    logs.write("one/config.json", b'{"lr": 0.1}')
    logs.write("one/w.pt.trace.json.tmp", b"{")
    assert logs.scan() == {"one/w.pt.trace.json.gz": "reported"}
    logs.write("two/w.pt.trace.json.gz", packed)
    assert logs.scan() == {"two/w.pt.trace.json.gz": "reported"}
    assert logs.scan() == {}

    assert list(logs.index()) == ["two/w.pt.trace.json.gz", "one/w.pt.trace.json.gz"]
    for entry in logs.index().values():
        assert entry["host_syncs_per_step"] == 2
        assert json.loads((logs.reports / entry["reports"]["json"]).read_text())["traces"][0]["host_syncs"] == 10


@pytest.mark.parametrize("name", ["w.pt.trace.json", "w.pt.trace.json.gz"])
def test_a_half_written_file_is_waited_for(logs, packed, name):
    content = packed if name.endswith(".gz") else gzip.decompress(packed)
    for size in (0, 5, len(content) // 2, len(content) - 4):
        logs.write(name, content[:size])
        assert logs.scan(after=0.5) == {}
        assert logs.scan(after=20) == {name: "waiting"}
        assert logs.scan(after=20) == {}
        assert not list(logs.reports.glob("*.report.*"))
    logs.write(name, content)
    assert logs.scan() == {name: "reported"}


def test_an_abandoned_file_is_reported_as_cut_off_and_again_if_it_grows(logs, packed):
    logs.write("w.pt.trace.json.gz", packed[: len(packed) * 9 // 10])
    assert logs.scan() == {"w.pt.trace.json.gz": "waiting"}
    assert logs.scan(after=60) == {"w.pt.trace.json.gz": "cut-off"}
    logs.write("w.pt.trace.json.gz", packed)
    assert logs.scan() == {"w.pt.trace.json.gz": "reported"}


@pytest.mark.parametrize("restarts", [False, True])
def test_a_deleted_file_leaves_the_index_unless_it_has_a_report(logs, packed, restarts):
    logs.write("half.pt.trace.json.gz", packed[:999])
    logs.write("whole.pt.trace.json.gz", packed)
    assert list(logs.scan().values()) == ["waiting", "reported"]
    for trace in logs.path.glob("*.gz"):
        trace.unlink()
    if restarts:
        logs.restart()
    assert logs.scan() == {}
    assert list(logs.index()) == ["whole.pt.trace.json.gz"]


def test_a_writer_whose_clock_is_ahead_is_not_waited_for_forever(logs, packed):
    logs.write("w.pt.trace.json.gz", packed, clock_error=3600)
    assert logs.scan() == {}
    assert logs.scan() == {"w.pt.trace.json.gz": "reported"}


def test_a_bad_file_stops_nothing_and_a_restart_redoes_nothing(logs, packed):
    logs.write("a.pt.trace.json", b"not a trace")
    logs.write("b.pt.trace.json.gz", packed)
    assert logs.scan(after=100) == {"a.pt.trace.json": "failed", "b.pt.trace.json.gz": "reported"}
    logs.restart()
    assert logs.scan() == {}
    assert len(logs.index()) == 2


def test_a_restart_makes_what_is_missing(logs, packed):
    logs.write("w.pt.trace.json.gz", packed)
    logs.scan()
    logs.restart(formats=["markdown"])
    assert logs.scan() == {"w.pt.trace.json.gz": "reported"}
    assert list(logs.index()["w.pt.trace.json.gz"]["reports"]) == ["json", "markdown"]
    (logs.reports / "w.pt.trace.json.gz.report.md").unlink()
    logs.restart(formats=["markdown"])
    assert logs.scan() == {"w.pt.trace.json.gz": "reported"}


def test_a_failure_that_is_not_the_files_fault_is_tried_again_after_a_restart(logs, packed, monkeypatch):
    logs.write("w.pt.trace.json.gz", packed)
    with monkeypatch.context() as patch:
        patch.setattr(reporter, "render", lambda *_: 1 / 0)
        assert logs.scan() == {"w.pt.trace.json.gz": "failed"}
    assert logs.scan() == {}
    logs.restart()
    assert logs.scan() == {"w.pt.trace.json.gz": "reported"}


def test_a_report_that_cannot_be_written_stops_nothing(logs, packed):
    logs.write("a.pt.trace.json.gz", packed)
    logs.write("b.pt.trace.json.gz", packed)
    (logs.reports / "a.pt.trace.json.gz.report.json").mkdir(parents=True)
    assert list(logs.scan().values()) == ["failed", "reported"]
    assert "cannot write it" in logs.index()["a.pt.trace.json.gz"]["message"]


@pytest.mark.skipif(sys.platform != "linux", reason="needs a file system that takes any name")
def test_file_names_stay_text_in_the_index(logs, packed):
    logs.write("<img src=x>#?.pt.trace.json.gz", packed)
    logs.write("caf\udce9.pt.trace.json.gz", packed)
    assert list(logs.scan().values()) == ["reported"] * 2
    page = (logs.reports / "index.html").read_text()
    assert "<img" not in page
    assert 'href="./%3Cimg%20src%3Dx%3E%23%3F.pt.trace.json.gz.report.json"' in page


def test_once_reports_a_fresh_file_and_refuses_a_newer_index(syncscope, packed):
    Path("w.pt.trace.json.gz").write_bytes(packed)
    assert syncscope("watch", ".", "--once").stdout.startswith("reported w.pt.trace.json.gz")
    assert Path("syncscope-reports/w.pt.trace.json.gz.report.html").exists()
    assert len(json.loads(syncscope("analyze", ".", "--format", "json").stdout)["traces"]) == 1

    (entry,) = Path("syncscope-reports/.entries").iterdir()
    entry.write_text('{"schema_version": 99}')
    result = syncscope("watch", ".", "--once")
    assert (result.exit_code, "newer syncscope" in result.stderr) == (2, True)


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
def test_the_command_runs_until_interrupted(tmp_path, packed):
    command = [sys.executable, "-m", "syncscope", "watch", tmp_path, "--interval", "0.05", "--format", "csv"]
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A background job inherits it ignored.
    ) as watch:
        try:
            assert "index.html" in watch.stderr.readline()
            (tmp_path / "partial").write_bytes(packed)
            os.utime(tmp_path / "partial", (time.time() - 10,) * 2)
            (tmp_path / "partial").rename(tmp_path / "w.pt.trace.json.gz")
            assert watch.stdout.readline().startswith("reported w.pt.trace.json.gz")
            watch.send_signal(signal.SIGINT)
            assert watch.wait(timeout=30) == 0
        finally:
            watch.kill()


@pytest.mark.parametrize("name", ["index.json", "index.html"])
def test_another_programs_index_is_not_replaced(tmp_path, name):
    ReportFolder(tmp_path).write_index()
    ReportFolder(tmp_path).write_index()
    (tmp_path / name).write_text('{"shards": []}')
    with pytest.raises(FileError, match="would be lost"):
        ReportFolder(tmp_path)
