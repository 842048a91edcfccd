import importlib.util
import os
import signal
import subprocess
import sys
import time

import pytest
from click.testing import CliRunner
from inside.recorder.loops import step_names
from programs import content_of, only_trace, python, report_of, run_script, write_script

from syncscope.cli import main

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs torch")


@pytest.fixture(autouse=True)
def programs_see_no_gpu(monkeypatch):
    """They work on the CPU, and `run` would wait for them to use a GPU that is there."""
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


def test_the_script_runs_as_under_python_and_the_report_follows(tmp_path):
    (tmp_path / "site").mkdir()
    write_script(tmp_path / "site", "import builtins; builtins.customized = True", "sitecustomize.py")
    source = """
        import os, sys

        print(__name__, sys.argv, sys.path[0] == os.getcwd(), "torch" in sys.modules, customized)
        import torch

        os.chdir("site")
        model = torch.nn.Linear(2, 2)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        schedule = torch.optim.lr_scheduler.StepLR(optimizer, 2)
        for x in torch.utils.data.DataLoader(torch.ones(20, 2), num_workers=1, multiprocessing_context="fork"):
            model(x).sum().backward()
            optimizer.step()
            schedule.step()
        print("done")
        sys.exit(7)
    """
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(tmp_path / "site"), *sys.path])}
    result = run_script(tmp_path, source, arguments=["-o", "--help", "a b"], env=environment)
    assert result.returncode == 7
    first, second, *report = result.stdout.splitlines()
    assert (first, second) == ("__main__ ['train.py', '-o', '--help', 'a b'] True False True", "done")
    assert "5 steps" in " ".join(report)
    assert "Warning" not in result.stderr

    events = content_of(only_trace(tmp_path / "out"))["traceEvents"]
    steps = [(e["ts"], e["ts"] + e["dur"]) for e in events if e["name"].startswith("ProfilerStep")]
    updates = [(e["ts"], e["ts"] + e["dur"]) for e in events if e["name"].startswith("Optimizer.step")]
    assert [sum(begin <= start and end <= stop for start, end in updates) for begin, stop in steps] == [1] * 5


def test_a_module_that_raises_keeps_what_was_recorded(tmp_path):
    source = """
        import torch

        model = torch.nn.Linear(2, 2)
        for _ in range(9):
            model(torch.ones(2))
        raise ValueError("its own")
    """
    write_script(tmp_path, source)
    result = python("-m", "syncscope", "run", "-o", "out", "-m", "train", cwd=tmp_path)
    assert result.returncode == 1
    assert "ValueError: its own" in result.stderr
    assert report_of(only_trace(tmp_path / "out")).steps == 2


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_keeps_what_was_recorded(tmp_path, number):
    source = """
        import signal, time, torch

        signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job ignores it.
        torch.ones(2).neg()
        print("ready", flush=True)
        while True:  # Python sleeps through a signal that comes just before a sleep begins.
            time.sleep(0.05)
    """
    command = [
        sys.executable,
        "-m",
        "syncscope",
        "run",
        "-o",
        "out",
        "--step-on",
        "none",
        write_script(tmp_path, source),
    ]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline() == "ready\n"
            process.send_signal(number)
            process.communicate(timeout=90)
        finally:
            process.kill()
    assert process.returncode == -number
    assert "aten::neg" in str(content_of(only_trace(tmp_path / "out")))


WATCHED = """
    import ctypes, os, signal, sys, threading, time, torch

    signal.signal(signal.SIGINT, signal.default_int_handler)
    model = torch.nn.Linear(2, 2)
    for _ in range(40):
        model(torch.ones(2))
    for thread in threading.enumerate()[1:]:
        thread.join()
    if sys.argv[1] == "SIGKILL":  # A child still dies of SIGTERM, and alone.
        if (child := os.fork()) == 0:
            time.sleep(100)
        os.kill(child, signal.SIGTERM)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGTERM
    print("ready", flush=True)
    if sys.argv[1] == "SIGTERM":  # As in a collective that hangs, Python never runs again.
        mutex = ctypes.create_string_buffer(64)
        for _ in range(2):
            ctypes.CDLL(None).pthread_mutex_lock(mutex)
    while True:  # Python sleeps through a signal that comes just before a sleep begins.
        time.sleep(0.05)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs POSIX signals and fork")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_after_the_window_keeps_the_whole_run(tmp_path, number):
    def steps_saved():
        return content_of(next((tmp_path / "out").glob("[!.]*")))["syncscope"]["run"]["end_step"]

    script = write_script(tmp_path, WATCHED)
    command = [sys.executable, "-m", "syncscope", "run", "-o", "out", "--skip", "2", script, number.name]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline() == "ready\n"
            deadline = time.monotonic() + 60
            while number == signal.SIGKILL and steps_saved() < 40 and time.monotonic() < deadline:
                time.sleep(0.1)
            process.send_signal(number)
            process.communicate(timeout=90)
        finally:
            process.kill()
    assert (process.returncode, steps_saved()) == (-number, 40)


def test_under_torchrun_all_ranks_record_the_same_steps_and_one_reports(tmp_path):
    source = """
        import itertools, time, torch

        torch.distributed.init_process_group("gloo")
        model = torch.nn.Linear(2, 2)
        for step in itertools.count():
            time.sleep(0.1 if step % 13 == 0 and torch.distributed.get_rank() == 0 else 0)
            torch.distributed.all_reduce(model(torch.ones(2)).detach())
    """
    write_script(tmp_path, source)
    torchrun = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    result = python(*torchrun, "-m", "syncscope", "run", "-o", "out", "--stop", "train.py", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    paths = sorted((tmp_path / "out").iterdir())
    assert [(path.name[:5], report_of(path).rank) for path in paths] == [("rank0", 0), ("rank1", 1)]
    assert step_names(paths[0]) == step_names(paths[1])
    assert "ProfilerStep#7" not in step_names(paths[0])
    assert result.stdout.split() == python("-m", "syncscope", "analyze", "out", cwd=tmp_path).stdout.split()


def test_a_script_with_no_steps_is_explained(tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "earlier_1.1000.pt.trace.json.gz").touch()
    result = run_script(tmp_path, "print('hello')")
    assert (result.returncode, result.stdout) == (2, "hello\n")
    assert "no trace to report on" in result.stderr


def test_a_jax_script_is_told_how_to_record_itself(tmp_path, monkeypatch):
    write_script(tmp_path, "", "jax.py")
    result = run_script(tmp_path, "import jax")
    assert "cannot record JAX" in result.stderr
    assert "jax.profiler.trace" in result.stderr
    assert "--step-on" not in result.stderr

    monkeypatch.delitem(sys.modules, "torch", raising=False)
    monkeypatch.setattr(importlib.util, "find_spec", lambda _: None)
    without_torch = CliRunner().invoke(main, ["run", str(tmp_path / "train.py")])
    assert without_torch.exit_code == 2
    assert "cannot record JAX" in without_torch.output


def test_a_missing_script_is_bad_usage():
    result = CliRunner().invoke(main, ["run", "absent.py"])
    assert result.exit_code == 2
    assert "absent.py: no such file" in result.output


def test_recording_needs_only_torch(tmp_path):
    source = """
        import sys

        sys.modules.update(dict.fromkeys(["numpy", "msgspec", "click", "rich", "isal", "pandas"]))
        import syncscope

        assert "torch" not in sys.modules
        with syncscope.capture("out", steps=None):
            pass
    """
    result = python(write_script(tmp_path, source), cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert content_of(only_trace(tmp_path / "out"))["syncscope"]["version"] == 1


@pytest.mark.skipif(sys.platform != "linux", reason="needs a workspace")
def test_stop_ends_a_shell_script_and_changes_nothing_but_the_traces(tmp_path):
    source = """
        import shutil, threading, torch

        def train():
            model = torch.nn.Linear(2, 2)
            try:
                while True:
                    model(torch.ones(2))
            finally:
                print("uploaded", flush=True)

        shutil.rmtree("out")
        threading.Thread(target=train).start()
    """
    write_script(tmp_path, source)
    (tmp_path / "train.sh").write_text("export PYTHONPATH=.\npython train.py\necho next line\n")
    (tmp_path / "out").mkdir()
    (tmp_path / "out/final.pt").write_text("a week")
    result = python(
        "-m", "syncscope", "run", "-o", "out", "--stop", "--steps=3", "train.sh", "--token", "a", cwd=tmp_path
    )
    assert result.returncode == 0, result.stderr
    assert "3 steps" in result.stdout
    assert report_of(next((tmp_path / "out").glob("*.gz"))).command == ["train.sh", "--token", "***"]
    assert "uploaded" not in result.stdout
    assert "next line" not in result.stdout
    assert f"recorded 3 steps in {tmp_path / 'out'}" in result.stderr
    assert (tmp_path / "out/final.pt").read_text() == "a week"


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("send", ["kill", "killpg"])
def test_the_program_gets_a_signal_once(tmp_path, send):
    source = """
        import signal, sys, time

        heard = []
        signal.signal(signal.SIGUSR1, lambda *_: heard.append(1))
        time.sleep(0.2)
        print(flush=True)
        while not heard:
            time.sleep(0.01)
        time.sleep(0.5)
        sys.exit(10 + len(heard))
    """
    command = [sys.executable, "-m", "syncscope", "run", write_script(tmp_path, source)]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, start_new_session=True) as process:
        process.stdout.readline()
        getattr(os, send)(process.pid, signal.SIGUSR1)
    assert process.returncode == 11
