"""Turns what the user named into a command. A revision's files are laid over the working tree in the workspace."""

import os
import shlex
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from syncscope.errors import FileError
from syncscope.running import Command

_REGULAR = ("100644", "100755")


def version_named(name: str, arguments: Sequence[str], variables: Mapping[str, str], is_module: bool) -> Command:
    """`name` is a script, a module, a program, or a whole command in one string. REVISION: may come before it."""
    revision, sources = None, None
    is_line = " " in name.strip() and not os.path.exists(name.rpartition(":")[2])
    if ":" in (name.split()[0] if is_line else name).partition("=")[0] and not os.path.exists(name):
        revision, _, name = name.partition(":")
        name, sources = _files_at(revision, name, is_script=not (is_module or is_line or shutil.which(name)))
    words = [f"{name} {shlex.join(arguments)}"] if is_line else [name, *arguments]
    return replace(Command.parse(words, is_module, variables, sources=sources), revision=revision)


def _files_at(revision: str, script: str, is_script: bool) -> tuple[str, dict[Path, str | bytes | None]]:
    """The script's path from here, and each file that the revision has otherwise. None is for one that it lacks."""

    def git(*arguments: str, failure: str = "") -> bytes:
        try:
            done = subprocess.run(["git", "--no-optional-locks", *arguments], capture_output=True, check=False)
        except OSError as error:
            raise FileError(f"{revision}:{script}", f"no such file, and git cannot be run: {error.strerror}") from None
        if done.returncode:
            raise FileError(
                f"{revision}:{script}", failure or f"git cannot read it: {os.fsdecode(done.stderr).strip()}"
            )
        return done.stdout

    def text(*arguments: str, failure: str = "") -> str:
        return os.fsdecode(git(*arguments, failure=failure)).removesuffix("\n")

    outside = "no such file, and the working directory is in no git repository that could hold such a revision"
    root = Path(text("rev-parse", "--show-toplevel", failure=outside)).resolve()
    unknown = f"no such file, and git knows no revision '{revision}'"
    tree = text("rev-parse", "--verify", "--end-of-options", f"{revision}^{{tree}}", failure=unknown)
    in_root = ("-C", str(root))

    files: dict[Path, str | bytes | None] = {}
    fields = text(*in_root, "diff-index", "--raw", "-z", "--no-renames", "--ignore-submodules", tree).split("\0")
    for change, name in zip(fields[::2], fields[1::2], strict=False):
        mode, _, blob, *_ = change.removeprefix(":").split()
        if mode in _REGULAR:
            files[root / name] = git(*in_root, "cat-file", "--filters", f"--path={name}", blob)
        elif mode == "000000":
            files[root / name] = None
    if not is_script:
        return script, files

    # Relative to the working directory, as on the command line; or to the root, as git has it.
    path = Path(os.path.normpath(Path.cwd().resolve() / script))
    if not path.is_relative_to(root):
        raise FileError(f"{revision}:{script}", f"the script is outside the repository {root}")
    listed = text(*in_root, "ls-tree", "-r", "-z", "--name-only", tree).split("\0")
    found = next((name for name in (path.relative_to(root).as_posix(), script) if name in listed), None)
    if found is None:
        raise FileError(f"{revision}:{script}", "no such file in that revision")
    return os.path.relpath(root / found), files
