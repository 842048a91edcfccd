"""Real processes. Scripts with no torch in them start at once, and are timed whole."""

import importlib.util
import json
import os
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest
from click.testing import CliRunner

import syncscope
from syncscope.cli import main
from syncscope.timing.places import prepare
from syncscope.timing.rounds import compare
from syncscope.timing.trial import Runner, ScriptError
from syncscope.timing.versions import Settings, Version

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="follows processes through /proc")
needs_torch = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs torch")

LEAVES_A_DAEMON = """
    import os, subprocess, time
    daemon = subprocess.Popen(["sleep", "300"], start_new_session=True)
    open("pids.part", "w").write(f"{os.getpid()} {daemon.pid}")
    os.rename("pids.part", "pids")
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    monkeypatch.setenv("TMPDIR", str(tmp_path))


def write(name, *parts):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text("".join(map(textwrap.dedent, parts)))


def run_once(version, stop_after=None, **settings):
    place = prepare(version, Path(os.environ["TMPDIR"], f"checkout{time.monotonic_ns()}"))
    return Runner("after", version, place, Settings(**settings)).run(
        time.monotonic() + 120, lambda _: False, stop_after
    )


def survivors():
    return [pid for pid in Path("pids").read_text().split() if Path("/proc", pid).exists()]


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
    with pytest.raises(ScriptError, match=r'(?s)a.py \(before\) took no step for 2 s.*a.py", line 6 in <module>'):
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
    wait_until(Path("pids").exists)
    command.send_signal(number)
    assert command.wait() == code
    wait_until(lambda: not survivors())


def test_a_script_runs_as_under_python(tmp_path):
    write("site/sitecustomize.py", "import builtins; builtins.customized = True")
    seen = "[__name__, __file__, sys.argv, sys.path, customized, 'torch' in sys.modules, os.environ['A']]"
    write("tools/a.py", f"import json, os, sys; json.dump({seen}, open('../seen', 'w'))")
    variables = {"A": "1", "PYTHONPATH": os.path.abspath("site")}
    subprocess.run([sys.executable, "tools/a.py", "-x", "a b"], env={**os.environ, **variables}, check=True)
    expected = json.loads((tmp_path / "seen").read_text())
    for sources in ({}, {Path("tools/a.py"): Path("tools/a.py").read_text()}):
        (tmp_path / "seen").unlink()
        run_once(Version("tools/a.py", ["-x", "a b"], variables, sources))
        assert json.loads((tmp_path / "seen").read_text()) == expected


def test_edited_sources_reach_imports_spawned_workers_and_tracebacks_but_not_the_disk():
    script = """
        import inspect, multiprocessing
        from parts import model

        def answer():
            return "disk", model.size()

        if __name__ == "__main__":
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                raise SystemExit(f"{answer()} {pool.apply(answer)} {inspect.getsource(model.size)}")
    """
    write("a.py", script)
    write("parts/model.py", "def size(): return 1\n")
    sources = {
        Path("a.py"): Path("a.py").read_text().replace("disk", "mémoire"),
        Path("parts/model.py"): "def size(): return 2\n",
    }
    on_disk = contents()
    with pytest.raises(ScriptError) as raised:
        run_once(Version("a.py", sources=sources))
    assert "('mémoire', 2) ('mémoire', 2) def size(): return 2" in raised.value.output
    with pytest.raises(ScriptError, match=r"\('disk', 1\) \('disk', 1\)"):
        run_once(Version("a.py"))
    assert contents() == on_disk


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
    root, on_disk = Path.cwd(), contents()
    os.chdir("run")
    for name, seen in (("HEAD:a.py", "old old"), ("HEAD:run/a.py", "old old"), ("a.py", "new new")):
        with pytest.raises(ScriptError, match=f"{seen} data"):
            run_once(Version.named(name, [], {"PYTHONPATH": str(root / "src")}, is_module=False))
    for name, message in (("nope:a.py", "knows no revision 'nope'"), ("HEAD:b.py", "no such file in that revision")):
        with pytest.raises(syncscope.SyncscopeError, match=message):
            syncscope.bench(name, "a.py")
    os.chdir(root)
    assert contents() == on_disk


@needs_torch
def test_an_endless_unseeded_loop_is_stopped_timed_and_compared():
    script = """
        import sys, time, torch
        model = torch.nn.Linear(4, 4)
        try:
            while True:
                model(torch.randn(4))
                time.sleep(float(sys.argv[1]))
        finally:
            open("published", "w")
    """
    write("a.py", script)
    settings = Settings(steps=5, budget=90)
    result = compare(Version("a.py", ["0.2"]), Version("a.py", ["0.05"]), settings, give_up=lambda so_far: True)
    assert (result.steps.source, result.results.status) == ("forward", "identical")
    assert result.before.step_ms >= 200
    assert result.after.step_ms >= 50
    assert os.listdir() == ["a.py"]


@needs_torch
def test_checkpoints_are_read_back_but_replace_nothing():
    script = """
        import os, pathlib, shutil, torch
        for name in ("last.pt", "weights", "new.pt"):
            torch.save(1, name)
            assert torch.load(name) == 1 and os.path.getsize(name) > 100
        with open("opened.ckpt", "wb") as file:
            torch.save(2, file)
        torch.save(3, pathlib.Path("part.tmp"))
        os.replace("part.tmp", "moved")
        shutil.copy2("last.pt", "best")
        os.remove("old.pth")
        assert [torch.load(name) for name in ("opened.ckpt", "moved", "best")] == [2, 3, 1]
        assert not os.path.exists("part.tmp")

        model = torch.nn.Linear(2, 2)
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for x in torch.utils.data.DataLoader(torch.ones(99, 2), num_workers=1):
            model(x).sum().backward()
            optimizer.step()
    """
    write("a.py", script)
    for name in ("last.pt", "weights", "opened.ckpt", "moved", "best", "old.pth"):
        write(name, "a week of training")
    on_disk = contents()
    trial = run_once(Version("a.py"), stop_after=10)
    assert (trial.source, len(trial.step_ms), trial.was_stopped) == ("optimizer", 10, True)
    assert len(trial.computed["losses"]) == 10
    assert contents() == on_disk
