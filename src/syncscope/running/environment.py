"""A command's variables, with the agent on the path of whichever Python it starts."""

import contextlib
import os
import re
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path

from syncscope.inside.orders import variables_for
from syncscope.running import scratch
from syncscope.running.command import Command, search_path

_REPLACES_PATH = re.compile(r"\bPYTHONPATH=(?!\S*\$\{?PYTHONPATH)|\bunset\s+PYTHONPATH")
_STARTERS = re.compile(r"\b(?:python[\d.]*|torchrun|accelerate|deepspeed|uv|poetry|srun|mpirun)\b")
_LONGEST_SCRIPT = 1 << 20
_WRAPPER = """#!/bin/sh
PATH=$(printf %s "$PATH" | tr : '\\n' | grep -vxF {folder} | paste -sd: -)
export PYTHONPATH={boot}${{PYTHONPATH:+:$PYTHONPATH}}
exec {name} "$@"
"""


@contextlib.contextmanager
def environment_of(command: Command, variables: Mapping[str, str]) -> Iterator[dict[str, str]]:
    environment = {**os.environ, **command.variables, **variables}
    if command.directory != Path.cwd():
        environment["PWD"] = str(command.directory)
    environment["PATH"] = search_path(environment)
    boot = variables_for({}, "auto")["PYTHONPATH"]
    if boot not in environment.get("PYTHONPATH", "").split(os.pathsep):
        environment["PYTHONPATH"] = variables_for(environment, "auto")["PYTHONPATH"]
    text = _shell_text(command)
    if not _REPLACES_PATH.search(text):
        yield environment
        return
    # `PYTHONPATH=. python train.py` would shut the agent out. Wrappers on the PATH let it back in.
    with scratch.new_folder() as folder:
        # Functions too, since activating an environment puts its folder before ours.
        functions = [f". {shlex.quote(environment['BASH_ENV'])}"] if environment.get("BASH_ENV") else []
        for name in {"python", "python3", *_STARTERS.findall(text)}:
            wrapper = Path(folder, name)
            wrapper.write_text(_WRAPPER.format(folder=shlex.quote(folder), boot=shlex.quote(boot), name=name))
            wrapper.chmod(0o755)
            functions.append(f'{name}() {{ {shlex.quote(str(wrapper))} "$@"; }}')
        Path(folder, "functions").write_text("\n".join(functions))
        yield {**environment, "PATH": f"{folder}:{environment['PATH']}", "BASH_ENV": f"{folder}/functions"}


def _shell_text(command: Command) -> str:
    """The command, and the shell script or makefile that it runs."""
    texts = [" ".join(command.argv)]
    for name in ("Makefile",) if command.argv[0] == "make" else command.argv[:3]:
        path = command.directory / name
        with contextlib.suppress(OSError):
            if path.suffix != ".py" and path.is_file() and path.stat().st_size < _LONGEST_SCRIPT:
                texts.append(path.read_text(errors="replace"))
    return "\n".join(texts)
