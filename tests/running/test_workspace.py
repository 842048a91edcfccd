import importlib.util
import os
import tempfile
import textwrap
import time
import venv
from dataclasses import replace
from pathlib import Path

import psutil
import pytest
from running.commands import contents, output_of, script

from syncscope import running


def test_every_kind_of_write_is_read_back_and_none_is_real(project, route):
    for name in ("log", "mapped", "old/a", "gone/a", "moved", "mode", "cut", "../results/weights", "../far/a"):
        (project / name).parent.mkdir(exist_ok=True)
        (project / name).write_text("real")
    (project / "large.pt").write_bytes(bytes(3 << 20))
    (project / "linked").symlink_to(project.parent / "far")
    command = script(
        """
        import mmap, os, pathlib, shutil, sqlite3, subprocess, sys
        open("log", "a").write("+")
        with open("mapped", "r+b") as file, mmap.mmap(file.fileno(), 0) as memory:
            memory[:1] = b"R"
        os.rename("old", "older")
        os.replace("moved", "../results/moved")
        shutil.rmtree("gone")
        os.link("log", "hard")
        os.symlink("log", "soft")
        os.chmod("mode", 0o600)
        os.utime("mode", (0, 0))
        os.truncate("cut", 2)
        sqlite3.connect("runs.db").execute("create table steps(step)")
        subprocess.run("echo child > large.pt; echo far > linked/a", shell=True, check=True)
        pathlib.Path(sys.argv[1]).write_text("trial")
        for name in "log mapped older/a ../results/moved hard soft cut large.pt ../far/a ../results/weights".split():
            print(open(name).read())
        print(os.path.exists("gone"))
        """,
        project.parent / "results/weights",
    )
    before = contents(project.parent)
    for _ in range(2):  # The second starts from the same state.
        assert " ".join(output_of(command)) == "real+ Real real real real+ real+ re child far trial False"
    assert contents(project.parent) == before
    assert not list((project.parents[1] / "tmp").glob("syncscope-*"))


def test_written_files_can_be_read_and_shared_folders_are_real(project, route):
    (project / "ours").mkdir()
    (project / "untouched").write_text("")
    command = script("for name in 'model.pt', '../results/b', 'ours/steps', 'a.pyc': open(name, 'w').write(name)")
    with running.start(command, shared=[project / "ours"]) as program:
        assert program.wait(60) == 0
        written = {path: file.read_text() for path, file in program.written().items()}
    assert written == {project / "model.pt": "model.pt", project.parent / "results/b": "../results/b"}
    assert (project / "ours/steps").read_text() == "ours/steps"


@pytest.mark.parametrize("protected", [True, False])
def test_edited_and_new_sources_are_laid_in(project, route, protected):
    (project / "base.yaml").write_text("old")
    sources = {
        Path("train.py"): "import helper; print(helper.NAME, open('base.yaml').read())",
        project / "helper.py": "NAME = 'added'",
        Path("base.yaml"): "new",
    }
    command = replace(script("print('old')"), sources=sources)
    before = contents(project)
    assert output_of(command, protected=protected) == ["added", "new"]
    assert contents(project) == before


def test_a_revision_can_add_its_script_and_take_a_file_away(project, route):
    (project / "newer.txt").write_text("")
    sources = {Path("old.py"): b"import os; print(*os.listdir())", Path("newer.txt"): None}
    command = replace(running.Command.parse(["old.py", "-x"], sources=sources), revision="main")
    assert (command.label, output_of(command)) == ("main:old.py -x", ["old.py"])
    assert os.listdir() == ["newer.txt"]


def test_pause_stack_and_end_reach_a_process_that_left_the_group(project, route):
    (project / "loop.py").write_text(
        "import os, time\nwhile True:\n    print(os.getpid(), flush=True); time.sleep(.01)"
    )
    command = script("import subprocess, sys; subprocess.run([sys.executable, 'loop.py'], start_new_session=True)")
    with running.start(command) as program:
        while not program.stdout.read_text():
            assert program.wait(0.02) is None
        child = psutil.Process(int(program.stdout.read_text().split()[0]))
        assert f'{project}/loop.py", line 3' in program.stack()[-1]
        program.pause()
        while child.status() != psutil.STATUS_STOPPED:
            time.sleep(0.01)
        program.resume()
        assert child.status() != psutil.STATUS_STOPPED
        program.pause()
    assert not child.is_running()


def test_absolute_paths_in_the_script_are_written_and_read_back(project, route):
    results = project.parents[1] / "elsewhere/results"
    (results / "old").mkdir(parents=True)
    (results / "old/a").write_text("real")
    command = script(f"""
        import glob, os, pathlib, shutil, sqlite3, tempfile
        results = pathlib.Path("{results}")
        shutil.rmtree(results / "old")
        (results / "new/deep").mkdir(parents=True)
        with tempfile.NamedTemporaryFile("w", delete=False) as file:
            file.write("trial")
        os.replace(file.name, results / "new/deep/a")
        sqlite3.connect(results / "runs.db").execute("create table steps(step)")
        (pathlib.Path.home() / "log").write_text("")
        print(*sorted(os.listdir(results)), (results / "new/deep/a").resolve().read_text(), *results.rglob("a"))
    """)
    before = contents(results)
    assert output_of(command) == ["new", "runs.db", "trial", str(results / "new/deep/a")]
    assert contents(results) == before
    assert not (Path.home() / "log").exists()


def test_modules_that_python_imports_as_it_starts_see_the_workspace_too(project, route):
    results, environment = project.parents[1] / "elsewhere/results", project.parents[1] / "environment"
    (results / "old").mkdir(parents=True)
    (results / "old/a").write_text("real")
    venv.create(environment, symlinks=True)
    [packages] = environment.glob("lib/*/site-packages")
    (packages / "early.pth").write_text("import bz2, glob, pathlib, shutil, tarfile\n")
    Path("train.py").write_text(
        textwrap.dedent(f"""
            import pathlib, shutil, tarfile
            results = pathlib.Path("{results}")
            shutil.rmtree(results / "old")
            tarfile.open(results / "new.tar", "w").close()
            print(*(each.name for each in results.rglob("*")))
        """)
    )
    before = contents(results)
    assert output_of(running.Command.parse([str(environment / "bin/python"), "train.py"])) == ["new.tar"]
    assert contents(results) == before


def test_a_data_set_is_not_copied_and_looks_as_usual(project, route):
    for folder in ("data/train", "old_run"):
        (project / folder).mkdir(parents=True)
        for number in range(2100):
            (project / folder / str(number)).touch()
    with open("shard.bin", "wb") as file:
        file.truncate(100 << 30)
    command = script("""
        import numpy, os, pathlib, shutil
        tokens = numpy.memmap("shard.bin", shape=8)
        tokens[0] = 7
        assert tokens[:2].tolist() == [7, 0]
        open("data/index", "w").close()
        shutil.rmtree("old_run")
        print(len(list(pathlib.Path("data").rglob("*"))), sum(len(names) for *_, names in os.walk(".")))
        print(os.path.getsize("shard.bin") >> 30, os.path.islink("shard.bin"))
    """)
    with running.start(command) as program:
        assert program.wait(60) == 0, program.last_words()
        assert program.stdout.read_text().split() == ["2102", "2103", "100", "False"]
        assert list(program.written()) == [project / "data/index"]
        assert sum(len(names) for *_, names in os.walk(program.folder)) < 2500  # An overlay notes each deletion.
    assert len(os.listdir("old_run")) == 2100


def test_a_write_from_c_to_a_fixed_path_never_reaches_the_file(project, route):
    (kept := project.parents[1] / "kept").write_text("real")
    before = contents(project.parents[1])[kept]
    Path("train.sh").write_text(f"chmod 600 {kept}; touch {kept}; truncate -s 0 {kept}; echo trial > {kept}")
    with running.start(running.Command.parse(["train.sh"])) as program:
        assert bool(program.wait(60)) == (route == "copy")
        assert route == "overlay" or f"refused a write to {kept}" in program.last_words()[-1]
    assert contents(project.parents[1])[kept] == before


def test_shared_memory_is_usable_and_left_as_it_was(project, route):
    with tempfile.NamedTemporaryFile(dir="/dev/shm") as real:
        Path("train.sh").write_text(f"rm {real.name}; echo new > {real.name}.new; cat {real.name}.new")
        assert output_of(running.Command.parse(["train.sh"])) == ["new"]
        assert (os.path.exists(real.name), os.path.exists(f"{real.name}.new")) == (True, False)


def test_an_edit_is_imported_through_the_real_projects_path(project, route, monkeypatch):
    (project / "src").mkdir()
    (project / "src/net.py").write_text("NAME = 'old'")
    monkeypatch.setenv("PYTHONPATH", str(project / "src"))
    command = replace(script("import net; print(net.NAME)"), sources={Path("src/net.py"): "NAME = 'new'"})
    assert output_of(command) == ["new"]


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs torch")
@pytest.mark.parametrize("route", ["copy"], indirect=True)
def test_torch_saves_to_a_fixed_path_and_maps_it_back(project, route):
    (path := project.parents[1] / "last.pt").write_text("a week")
    source = f"import torch; torch.save(torch.tensor(7), '{path}'); print(torch.load('{path}', mmap=True).item())"
    assert output_of(script(source)) == ["7"]
    assert path.read_text() == "a week"
