"""Worker processes, and that none outlives a parent that is killed."""

import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

import pytest

import syncscope
from syncscope.analysis.job import workers
from syncscope.support.worker_process import Worker, WorkerDied, tell_progress

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

# Each parent hands its worker a pipe that never delivers, so the worker is in the middle of a task.
PARENTS = {
    "ranks": "syncscope.analyze(['stuck.json', trace], workers=2)",
    "handler": """
profiler = types.SimpleNamespace(export_chrome_trace=lambda path: os.symlink(os.path.abspath('stuck.json'), path))
syncscope.report_handler('logs')(profiler)
if not (loader := os.fork()):  # As a data loader does
    os.read(0, 1)
    os._exit(0)
open('spared', 'w').write(str(loader))
time.sleep(600)
""",
    "server": """
from syncscope.web.process import Limits, WorkerProcess
from syncscope.web.tasks import REPORT, Run, Task
WorkerProcess(Limits()).perform(Task(Run('key', 'name', '.', ('stuck.json',)), REPORT, '.'), lambda done: None)
""",
    "reader": "syncscope.analyze('stuck.json')",
}


def eventually(probe):
    deadline = time.monotonic() + 60
    while not (result := probe()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return result


def running():
    """The parent of each process that is no zombie."""
    parents = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            state, parent, *_ = stat.read_text().rpartition(")")[2].split()
            parents |= {int(stat.parent.name): int(parent)} if state != "Z" else {}
    return parents


@on_linux
@pytest.mark.parametrize("kind", PARENTS)
def test_no_worker_outlives_a_killed_parent(kind, tmp_path, traces):
    if kind == "reader" and len(os.sched_getaffinity(0)) < 2:
        pytest.skip("needs two cores")
    os.mkfifo(tmp_path / "stuck.json")
    trace = traces / "harmless_item/before.pt.trace.json.gz"
    program = f"import os, time, types, syncscope\ntrace = {str(trace)!r}\n{PARENTS[kind]}"
    with subprocess.Popen([sys.executable, "-c", program], cwd=tmp_path, stdin=subprocess.PIPE) as parent:
        try:
            with open(tmp_path / "stuck.json", "wb") as pipe:  # Opens once the task reads it
                if kind == "reader":
                    pipe.write(b'{"traceEvents": [' + b'{"ph": "X", "cat": "cpu_op", "name": "aten::mm"},' * 200_000)
                spared = tmp_path / "spared"
                loader = int(eventually(lambda: spared.exists() and spared.read_text())) if kind == "handler" else None
                children = eventually(lambda: {pid for pid, of in running().items() if of == parent.pid} - {loader})
                parent.kill()
                eventually(lambda: not children & running().keys())
        finally:
            parent.kill()


def test_a_worker_gives_results_progress_and_errors_and_ignores_stray_output():
    heard = []
    with closing(Worker()) as worker:
        assert worker.call(partial(print, "stray")) is None
        assert worker.call(partial(os.write, 1, b"stray")) == 5
        assert worker.call(partial(divmod, 7, 2)) == (3, 1)
        worker.call(partial(tell_progress, 0.5), heard.append)
        with pytest.raises(ValueError, match="invalid literal"):
            worker.call(partial(int, "x"))
        with pytest.raises(WorkerDied):
            worker.call(partial(os._exit, 1))
    assert heard == [0.5]


def test_a_file_of_the_users_does_not_shadow_a_module_that_only_the_worker_needs(tmp_path, traces):
    (tmp_path / "msgspec.py").write_text("raise SystemExit")
    shutil.copy(traces / "harmless_item/before.pt.trace.json.gz", tmp_path / "trace")
    program = """
import shutil, types, syncscope
syncscope.report_handler('logs')(types.SimpleNamespace(export_chrome_trace=lambda path: shutil.copy('trace', path)))
"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    assert '"reported"' in (tmp_path / "logs/syncscope-reports/index.json").read_text()


@on_linux
@pytest.mark.parametrize(("deaths", "ranks"), [(1, [0, 1, 2, 3]), (2, [0, 2, 3])])
def test_a_rank_whose_worker_is_killed_is_read_once_more(deaths, ranks, traces, monkeypatch):
    left = [signal.SIGKILL] * deaths

    class Mortal(Worker):
        def call(self, task):
            if "rank1" in task.args[0] and left:
                self.process.send_signal(left.pop())
            return super().call(task)

    monkeypatch.setattr(workers, "Worker", Mortal)
    report = syncscope.analyze(traces / "ddp_straggler", workers=2)
    assert [each.rank for each in report.traces] == ranks
    assert ["was killed" in each.message for each in report.warnings] == [True] * (deaths - 1)
