"""No failure loses a file, prints a traceback or passes for a failed gate."""

import os
import shutil
import signal
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import pytest
from click.testing import CliRunner

from syncscope.cli import main
from syncscope.support.atomic_write import replacing, write_whole

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full, signals and resource limits")
COMMAND = [sys.executable, "-m", "syncscope"]


@pytest.fixture
def job(tmp_path, traces, monkeypatch):
    shutil.copytree(traces / "ddp_straggler", tmp_path / "job")
    monkeypatch.chdir(tmp_path)
    return Path("job")


def invoke(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)))


@pytest.mark.parametrize("command", ["analyze", "check", "what-if", "path", "export"])
@pytest.mark.parametrize(
    "given", ["job", "./job/", "file://{}/job", "link.json.gz", "job/rank0.pt.trace.json.gz#rank0"]
)
def test_an_input_is_never_overwritten(job, command, given):
    rank = job / "rank0.pt.trace.json.gz"
    before = rank.read_bytes()
    os.link(rank, "link.json.gz")
    options = ["--queue-depth", 9] * (command == "what-if")
    result = invoke(command, given.format(Path.cwd()), *options, "-o", rank)
    assert (result.exit_code, "also an input" in result.stderr, rank.read_bytes()) == (2, True, before)


@pytest.mark.parametrize("given", ["ranks.zip!/a.json.gz", "zip://a.json.gz::ranks.zip", "zip://::file://ranks.zip"])
def test_nor_is_the_zip_around_it(job, given):
    with zipfile.ZipFile("ranks.zip", "w") as archive:
        archive.write(job / "rank0.pt.trace.json.gz", "a.json.gz")
    assert "also an input" in invoke("analyze", given, "-o", "ranks.zip").stderr


def test_nor_is_standard_input(job):
    rank = job / "rank0.pt.trace.json.gz"
    with rank.open("rb") as content:
        done = subprocess.run([*COMMAND, "analyze", "-", "-o", rank], stdin=content, capture_output=True, text=True)
    assert (done.returncode, "also an input" in done.stderr) == (2, True)


def test_a_report_among_the_traces_can_be_written_again(job):
    assert [invoke("analyze", job, "--format", "json", "-o", job / "report.json").exit_code for _ in "12"] == [0, 0]


@pytest.mark.parametrize("command", [["analyze", "--format", "json"], ["export"]])
def test_a_failed_write_leaves_the_old_file(job, command):
    import resource

    Path("old.json").write_text("old")
    done = subprocess.run(
        [sys.executable, "-B", *COMMAND[1:], *command, job / "rank0.pt.trace.json.gz", "-o", "old.json"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000)),
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr.count("\n"), "old.json: cannot write it" in done.stderr) == (2, 1, True)
    assert (Path("old.json").read_text(), sorted(os.listdir())) == ("old", ["job", "old.json"])


@pytest.mark.parametrize("new", [b"n", b"longer than the old"])
def test_a_file_that_cannot_be_replaced_is_written_in_place(tmp_path, monkeypatch, new):
    monkeypatch.setattr("syncscope.support.atomic_write._can_be_replaced", lambda _: False)
    (file := tmp_path / "mounted").write_bytes(b"old")
    with pytest.raises(ZeroDivisionError), replacing(file) as content:
        content.write(b"%d" % (1 // 0))
    assert file.read_bytes() == b"old"
    write_whole(file, new)
    assert file.read_bytes() == new


def test_a_link_and_its_targets_permissions_are_kept(tmp_path):
    real, link = tmp_path / "real", tmp_path / "link"
    real.touch(0o640)
    link.symlink_to(real)
    write_whole(link, b"new")
    assert (link.is_symlink(), real.read_bytes(), real.stat().st_mode & 0o777) == (True, b"new", 0o640)


@pytest.mark.parametrize("arguments", [["--help"], ["check", "job/rank0.pt.trace.json.gz"]])
@pytest.mark.parametrize(("sink", "words"), [("pipe", "was closed"), ("/dev/full", "No space left")])
def test_output_that_goes_nowhere(job, arguments, sink, words):
    if sink == "pipe":
        reader, sink = os.pipe()
        os.close(reader)
    with open(sink, "wb") as output:
        done = subprocess.run([*COMMAND, *arguments], stdout=output, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr.count("\n"), words in done.stderr) == (2, 1, True)


@pytest.mark.parametrize(
    ("error", "code", "words"),
    [(MemoryError, 2, "out of memory"), (KeyboardInterrupt, 130, "Interrupted"), (KeyError, 70, "a bug in syncscope")],
)
def test_only_the_gate_exits_with_1(job, monkeypatch, error, code, words):
    def fail(*_, **__):
        raise error

    monkeypatch.setattr("syncscope.analysis.analyze_paths", fail)
    result = invoke("check", job)
    assert (result.exit_code, words in result.stderr, "Traceback" in result.stderr) == (code, True, code == 70)


def test_ctrl_c_ends_the_workers_quietly(job):
    os.mkfifo("stuck.json")
    command = [*COMMAND, "analyze", job, "stuck.json", "--workers", "2"]
    restore = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    with (
        subprocess.Popen(command, stderr=subprocess.PIPE, text=True, process_group=0, preexec_fn=restore) as process,
        open("stuck.json", "wb"),  # Opens once a worker reads it
    ):
        time.sleep(0.1)
        os.killpg(process.pid, signal.SIGINT)
        assert (process.communicate(timeout=60)[1], process.returncode) == ("Interrupted.\n", 130)
