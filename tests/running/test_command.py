import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from running.commands import output_of

from syncscope.errors import FileError
from syncscope.running import Command


@pytest.mark.parametrize(
    ("words", "argv"),
    [
        (["train.py", "-m"], (sys.executable, "train.py", "-m")),
        (["job", "1"], ("/bin/sh", "-e", "job", "1")),
        (["tool"], ("./tool",)),
        (["env", "python", "train.py"], ("env", "python", "train.py")),
        (["FAST=1", "train.py", "lr=1"], (sys.executable, "train.py", "lr=1")),
        (["train.py --name 'a b'"], (sys.executable, "train.py", "--name", "a b")),
        (["cd src && python train.py"], ("sh", "-c", "cd src && python train.py")),
    ],
)
def test_words_become_a_command(project, words, argv):
    Path("train.py").touch()
    for name in ("job", "tool"):
        Path(name).write_text("#!/bin/sh -e\n")
    Path("tool").chmod(0o755)
    assert Command.parse(words).argv == argv


def test_a_missing_program_is_named(project):
    with pytest.raises(FileError, match="absent: no such file or program"):
        Command.parse(["absent", "train.py"])


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
def test_the_agent_boots_in_an_interpreter_with_no_packages(project, route, monkeypatch):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", ".venv"], check=True)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    Path("train.py").write_text("import sys; print('syncscope.inside.agent' in sys.modules, sys.prefix[-5:])")
    Path("train.sh").write_text("source .venv/bin/activate\nexport PYTHONPATH=.\npython train.py")
    assert output_of(Command.parse(["train.sh"])) == ["True", ".venv"]
