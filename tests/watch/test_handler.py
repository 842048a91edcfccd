import json
import os
import pickle
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from types import SimpleNamespace

import pytest

import syncscope

JOB = """
import os, shutil, sys, types
import syncscope
from syncscope.watch.handler import _Reporter
logs, recording = sys.argv[1:]
profiler = types.SimpleNamespace(export_chrome_trace=lambda path: shutil.copyfile(recording, path))
"""


def run_job(script, logs, recording):
    command = [sys.executable, "-c", JOB + script, logs, recording]
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=120)


def states(logs):
    return [entry["state"] for entry in json.loads((logs / "syncscope-reports/index.json").read_text())["traces"]]


def test_ranks_share_one_index_and_watch_redoes_none_of_it(tmp_path, two_sites):
    script = """
handler = syncscope.report_handler(logs, use_gzip=True)
handler(profiler)
handler(profiler)
assert "numpy" not in sys.modules
"""
    with ThreadPoolExecutor() as ranks:
        jobs = list(ranks.map(lambda _: run_job(script, tmp_path, two_sites("before")), range(3)))
    assert [job.stdout + job.stderr for job in jobs] == [""] * 3
    assert states(tmp_path) == ["reported"] * 6
    watch = subprocess.run([sys.executable, "-m", "syncscope", "watch", tmp_path, "--once"], capture_output=True)
    assert (watch.returncode, watch.stdout) == (0, b"")


@pytest.mark.skipif(not hasattr(signal, "SIGSTOP"), reason="needs SIGSTOP")
def test_an_analysis_that_hangs_does_not_hold_up_the_job(tmp_path, two_sites):
    script = """
import signal
handler = syncscope.report_handler(logs, wait_at_exit=0.2, worker_name="w" * 200)
profiler.export_chrome_trace = lambda path: open(path, "w").close()
handler(profiler)
os.kill(_Reporter.worker.process.pid, signal.SIGSTOP)
print(_Reporter.worker.process.pid)
for _ in range(400):  # More than the pipe holds
    handler(profiler)
"""
    job = run_job(script, tmp_path, two_sites("before"))
    os.kill(int(job.stdout), signal.SIGKILL)
    assert len(list(tmp_path.glob("*.json"))) == 401


def test_an_analysis_that_dies_is_started_again(tmp_path, two_sites):
    script = """
handler = syncscope.report_handler(logs, use_gzip=True)
handler(profiler)
_Reporter.worker.process.kill()
_Reporter.worker.process.wait()
handler(profiler)
"""
    run_job(script, tmp_path, two_sites("before"))
    assert "reported" in states(tmp_path)


def test_a_handler_for_each_epoch_needs_only_one_process(tmp_path, two_sites):
    script = """
for epoch in range(3):
    syncscope.report_handler(f"{logs}/{epoch}", use_gzip=True, formats=["csv"])(profiler)
    print(_Reporter.worker.process.pid)
"""
    assert len(set(run_job(script, tmp_path, two_sites("before")).stdout.split())) == 1
    assert [states(tmp_path / str(epoch)) for epoch in range(3)] == [["reported"]] * 3


def test_errors_are_logged_and_never_raised(tmp_path, caplog):
    def full_disk(path):
        raise OSError("No space left on device")

    (tmp_path / "file").touch()
    for logs in (tmp_path, tmp_path / "file"):
        handler = pickle.loads(pickle.dumps(syncscope.report_handler(logs)))
        handler(SimpleNamespace(export_chrome_trace=full_disk))
    assert ["No space left" in record.message for record in caplog.records] == [True, False]


def test_an_unknown_format_is_refused_before_the_job_starts(tmp_path):
    with pytest.raises(syncscope.SyncscopeError, match="'pdf'"):
        syncscope.report_handler(tmp_path, formats=["pdf"])


@pytest.mark.skipif(not find_spec("torch"), reason="needs torch")
def test_it_is_a_handler_for_the_real_profiler(tmp_path):
    script = """
import torch
schedule = torch.profiler.schedule(wait=0, warmup=1, active=2, repeat=2)
with torch.profiler.profile(schedule=schedule, on_trace_ready=syncscope.report_handler(logs)) as profiler:
    for _ in range(6):
        torch.ones(8, 8).sum()
        profiler.step()
"""
    run_job(script, tmp_path, "")
    assert states(tmp_path) == ["reported"] * 2


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_rank_gets_its_last_report(tmp_path, two_sites):
    script = """
import multiprocessing
handler = syncscope.report_handler(logs, use_gzip=True)
handler(profiler)
rank = multiprocessing.get_context("fork").Process(target=handler, args=[profiler])
rank.start()
rank.join()
"""
    assert run_job(script, tmp_path, two_sites("before")).stderr == ""
    assert states(tmp_path) == ["reported"] * 2


def test_a_job_that_does_not_wait_still_gets_its_report(tmp_path, two_sites):
    run_job("syncscope.report_handler(logs, use_gzip=True, wait_at_exit=0)(profiler)", tmp_path, two_sites("before"))
    deadline = time.monotonic() + 60
    while not (tmp_path / "syncscope-reports/index.html").exists():
        assert time.monotonic() < deadline
        time.sleep(0.05)
    assert states(tmp_path) == ["reported"]
