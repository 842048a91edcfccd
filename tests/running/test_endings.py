"""Refusals, kills and a full disk. Where a test needs limits of its own, it runs in a user namespace."""

import os
import signal
import subprocess
import sys
import time

import psutil
import pytest
from running.commands import script

from syncscope import running

LOOP = """
    import os, subprocess, time
    print(subprocess.Popen(["sleep", "100"], start_new_session=True).pid, flush=True)
    time.sleep(100)
"""


def syncscope_after(setup, *arguments):
    line = ["unshare", "-Urm", "sh", "-c", f'{setup} && exec "$@"', "-"]
    if subprocess.run(["sh", "-c", '"$@"', "-", *line, "true"], capture_output=True, check=False).returncode:
        pytest.skip("needs user namespaces")
    return subprocess.run([*line, sys.executable, "-m", "syncscope", *arguments], capture_output=True, text=True)


def left_over(project):
    return list((project.parents[1] / "tmp").glob("syncscope-*"))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_signal_to_syncscope_leaves_no_process_or_workspace(project, route, number):
    script(LOOP)
    run = "import signal as s, syncscope.cli as c; s.signal(s.SIGINT, s.default_int_handler); c.main()"
    command = [sys.executable, "-c", run, "run", "--stop", sys.executable, "train.py"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        child = psutil.Process(int(process.stdout.readline()))
        process.send_signal(number)
        _, errors = process.communicate(timeout=60)  # The keeper holds the pipes until it has cleaned up.
    assert not child.is_running()
    if number == signal.SIGKILL:  # The recorder's own small folder goes with the next start.
        with running.start(running.Command(("true",))):
            pass
    else:
        assert (process.returncode, errors) == (130, "Interrupted.\n")
    assert not left_over(project)


def test_a_killed_keeper_is_told_and_its_processes_are_ended(project, route):
    with pytest.raises(running.WorkspaceError, match="died"), running.start(script(LOOP)) as program:
        while not program.stdout.read_text():
            time.sleep(0.01)
        child = psutil.Process(int(program.stdout.read_text()))
        child.parent().parent().kill()
        program.wait()
    while child.is_running() and child.status() != psutil.STATUS_ZOMBIE:
        assert time.time() - child.create_time() < 60
    assert not left_over(project)


def test_a_full_disk_is_named(project, route):
    script("open('checkpoint', 'wb').write(bytes(64 << 20))")
    result = syncscope_after('mount -t tmpfs -o size=16m none "$TMPDIR"', "run", "--stop", sys.executable, "train.py")
    assert result.returncode == 2
    assert "is full. Free some space, or set TMPDIR" in result.stderr
    assert not os.path.exists("checkpoint")


def test_with_namespaces_denied_it_takes_the_other_route_or_refuses(project, route, monkeypatch):
    script("open('checkpoint', 'w'); print('ran')")
    deny, run = "echo 0 > /proc/sys/user/max_mnt_namespaces", ("run", "--stop", sys.executable, "train.py")
    if route == "copy":
        monkeypatch.delenv("SYNCSCOPE_WORKSPACE")
        assert syncscope_after(deny, *run).stdout == "ran\n"
    else:
        result = syncscope_after(deny, *run)
        assert (result.returncode, result.stdout) == (2, "")
        assert "mount namespaces are not allowed" in result.stderr
        assert "--write-checkpoints" in result.stderr
    assert not os.path.exists("checkpoint")
    syncscope_after(deny, "run", "--write-checkpoints", *run[1:])
    assert os.path.exists("checkpoint")
