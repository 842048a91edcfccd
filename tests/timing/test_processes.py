"""Real processes in real workspaces. Scripts with no torch in them start at once, and are timed whole."""

import importlib.util
import os
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import psutil
import pytest
from click.testing import CliRunner

import syncscope
from syncscope import timing
from syncscope.cli import main
from syncscope.running import Command
from syncscope.timing import ScriptError

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the workspace is tested on Linux")
needs_torch = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs torch")

LEAVES_A_DAEMON = """
    import os, subprocess, time
    subprocess.Popen(["sh", "-c", "sleep 300; :", os.environ["MARK"]], start_new_session=True)
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    monkeypatch.setenv("MARK", str(tmp_path))


def write(name, *parts):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text("".join(map(textwrap.dedent, parts)))


def survivors():
    return [each for each in psutil.process_iter(["cmdline"]) if os.environ["MARK"] in (each.info["cmdline"] or ())]


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_a_script_with_no_steps_is_timed_whole():
    write("a.py", "import time; time.sleep(0.5)")
    write("b.py", "")
    result = syncscope.bench("a.py", "b.py", precision=0.9, budget=4)
    assert result.steps is None
    assert result.before.step_ms > 500
    assert "whole runs were timed" in result.notes[0]


def test_a_gate_cannot_tell_from_programs_that_take_no_step():
    write("idle.py", "")
    result = CliRunner().invoke(main, ["bench", "--max-slowdown", "900%", "idle.py", "idle.py"])
    assert (result.exit_code, "A gate needs steps" in result.stdout) == (3, True)


def test_no_secret_is_shown():
    write("a.py", "import sys; sys.exit(sys.argv[2] * ('fail' in sys.argv) or 0)")
    secrets = ["--after-env", "HF_TOKEN=hf_NOTAREALTOKEN", "a.py", "--api-key", "NOTAREALTOKEN"]
    passed = CliRunner().invoke(main, ["bench", "--max-slowdown", "5%", "--format", "markdown", *secrets])
    failed = CliRunner().invoke(main, ["bench", *secrets, "fail"])
    assert (passed.exit_code, failed.exit_code) == (3, 2)
    assert "--api-key" in passed.stdout
    assert "NOTAREALTOKEN" not in passed.output + failed.output


def test_a_crash_shows_the_scripts_own_error_and_leaves_nothing():
    write("a.py", "")
    write("b.py", LEAVES_A_DAEMON, "print('noise\\n' * 99); raise ValueError('no \\x1b[2Jdata')")
    result = CliRunner().invoke(main, ["bench", "a.py", "b.py"])
    assert result.exit_code == 2
    assert "Error: b.py (after) failed with exit code 1\n    Traceback" in result.stderr
    assert result.stderr.endswith("    ValueError: no \\x1b[2Jdata\n")
    assert not survivors()


def test_a_hang_shows_where_and_leaves_nothing():
    write("a.py", LEAVES_A_DAEMON, "import signal; signal.signal(signal.SIGTERM, signal.SIG_IGN); time.sleep(300)")
    with pytest.raises(ScriptError, match=r'(?s)a.py \(before\) took no step for 2 s.*a.py", line 4 in <module>'):
        syncscope.bench("a.py", timeout=2)
    assert not survivors()


def test_the_budget_ends_a_first_run():
    write("a.py", "while True: pass")
    with pytest.raises(syncscope.SyncscopeError, match="the time budget ended"):
        syncscope.bench("a.py", budget=0.3)


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 130), (signal.SIGKILL, -9)])
def test_no_process_outlives_the_command(number, code):
    write("a.py", LEAVES_A_DAEMON, "time.sleep(300)")
    command = subprocess.Popen(
        [sys.executable, "-m", "syncscope", "bench", "a.py", "a.py"],
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    wait_until(survivors)
    command.send_signal(number)
    assert command.wait() == code
    wait_until(lambda: not survivors())


def test_a_revision_runs_its_own_files_with_the_working_trees_data():
    def git(*arguments):
        subprocess.run(["git", "-c", "user.name=a", "-c", "user.email=a@example.com", *arguments], check=True)

    write("run/a.py", 'import lib; raise SystemExit(f\'{lib.NAME} {open("config").read()} {open("data/x").read()}\')')
    write("src/lib.py", "NAME = 'old'")
    write("run/config", "old")
    write("run/data/.gitignore", "x")
    git("init", "-q")
    git("add", ".")
    git("commit", "-qm", "First")
    write("src/lib.py", "NAME = 'new'")
    write("run/config", "new")
    write("run/data/x", "data")
    write("src/lib/__init__.py", "NAME = 'new'")
    git("add", "src/lib")
    root, on_disk = Path.cwd(), contents()
    os.chdir("run")
    for name, seen in (("HEAD:a.py", "old old"), ("HEAD:run/a.py", "old old"), ("a.py", "new new")):
        with pytest.raises(ScriptError, match=f"{seen} data"):
            syncscope.bench(name, before_env={"PYTHONPATH": root / "src"}, after_env={"PYTHONPATH": root / "src"})
    for name, message in (("nope:a.py", "knows no revision 'nope'"), ("HEAD:b.py", "no such file in that revision")):
        with pytest.raises(syncscope.SyncscopeError, match=message):
            syncscope.bench(name, "a.py")
    os.chdir(root)
    assert contents() == on_disk


@needs_torch
def test_every_rank_of_an_endless_program_is_compared_and_nothing_is_written():
    script = """
        import os, torch
        torch.distributed.init_process_group("gloo")
        model = torch.nn.Linear(4, 4)
        skew = torch.distributed.get_rank() * ("SKEW" in os.environ)
        try:
            while True:
                if skew:
                    model.eval()
                torch.save(model(torch.randn(4)), "last.pt")
                torch.distributed.barrier()
        finally:
            open("published", "w")
    """
    write("a.py", script)
    write("last.pt", "a week of training")
    on_disk = contents()
    words = [
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr",
        "127.0.0.1",
        "--nproc-per-node",
        "2",
        "a.py",
    ]
    before, after = (Command.parse([sys.executable, *words], variables=each) for each in ({}, {"SKEW": "1"}))
    result = timing.compare(before, after, timing.Settings(), give_up=lambda so_far: True)
    first = result.results.first_difference
    assert (result.steps.source, result.results.status) == ("forward", "different")
    assert (first.rank, first.step, first.before, first.after) == (1, 1, "train", "eval")
    assert contents() == on_disk
