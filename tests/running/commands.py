import os
import textwrap
from pathlib import Path

from syncscope import running


def contents(folder):
    return {
        path: (os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes(), *stamp(path))
        for path in folder.rglob("*")
    }


def stamp(path):
    return path.lstat().st_mode, path.lstat().st_mtime_ns


def script(text, *arguments):
    Path("train.py").write_text(textwrap.dedent(text))
    return running.Command.parse(["train.py", *map(str, arguments)])


def output_of(command, **options):
    with running.start(command, **options) as program:
        assert program.wait(60) == 0, "\n".join(program.last_words())
        return program.stdout.read_text().split()
