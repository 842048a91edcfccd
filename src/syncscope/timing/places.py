"""Where a version runs: in the working directory, or in a checkout of its revision outside the repository."""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

from syncscope.errors import FileError
from syncscope.timing.versions import Version

_SUBMODULE = "160000 "


@dataclass(frozen=True)
class Place:
    directory: Path
    script: str
    moved: tuple[str, str] | None = None  # The repository, and the checkout that stands in for it


def prepare(version: Version, checkout: Path) -> Place:
    """Checks that the script is there. `checkout` is a folder to make, if the version needs one."""
    place = _check_out(version, checkout) if version.revision else Place(Path.cwd(), version.script)
    if not version.is_module and not (place.directory / place.script).exists():
        cause = "no such file"
        if version.script in ("python", "python3"):
            cause = "not a script; leave it out: syncscope bench before.py after.py"
        raise FileError(version.name, cause)
    for path in version.sources:
        if not (place.directory / path).is_file():
            raise FileError(str(path), "no such file to run edited text in place of")
    return place


def _check_out(version: Version, checkout: Path) -> Place:
    def git(folder: Path, *arguments: str, failure: str = "", own_index: bool = False) -> str:
        # With an index of its own, git changes nothing in the repository.
        variables = {**os.environ, "GIT_INDEX_FILE": f"{checkout}.index"} if own_index else None
        try:
            done = subprocess.run(["git", *arguments], cwd=folder, env=variables, capture_output=True, check=False)
        except OSError as error:
            raise FileError(version.name, f"no such file, and git cannot be run: {error.strerror}") from None
        if done.returncode:
            raise FileError(version.name, failure or f"git cannot check it out: {os.fsdecode(done.stderr).strip()}")
        return os.fsdecode(done.stdout).removesuffix("\n")

    here = Path.cwd().resolve()
    outside = "no such file, and the working directory is in no git repository that could hold such a revision"
    repository = Path(git(here, "rev-parse", "--show-toplevel", failure=outside)).resolve()
    unknown = f"no such file, and git knows no revision '{version.revision}'"
    tree = git(here, "rev-parse", "--verify", "--end-of-options", f"{version.revision}^{{tree}}", failure=unknown)
    checkout.mkdir()
    whole = ("-c", "core.sparseCheckout=false", "-c", "core.splitIndex=false")
    git(repository, *whole, "read-tree", tree, own_index=True)
    git(repository, *whole, "checkout-index", "--all", f"--prefix={checkout}/", own_index=True)

    # Data sets and builds are not in git, so the checkout borrows them.
    untracked = git(repository, "ls-files", "-z", "--others", "--directory").split("\0")
    entries = git(repository, "ls-files", "-z", "--stage").split("\0")
    submodules = [entry.partition("\t")[2] for entry in entries if entry.startswith(_SUBMODULE)]
    for name in filter(None, untracked + submodules):
        _borrow(repository / name, checkout / name)

    directory = checkout / here.relative_to(repository)
    directory.mkdir(parents=True, exist_ok=True)
    script = version.script
    if not version.is_module:
        # Relative to the working directory, as on the command line; or to the root, as git has it.
        path = Path(os.path.normpath(here / script))
        if not path.is_relative_to(repository):
            raise FileError(version.name, f"the script is outside the repository {repository}")
        listed = git(repository, "ls-tree", "-r", "-z", "--name-only", tree).split("\0")
        found = next((name for name in (path.relative_to(repository).as_posix(), script) if name in listed), None)
        if found is None:
            raise FileError(version.name, "no such file in that revision")
        script = os.path.relpath(checkout / found, directory)
    return Place(directory, script, (str(repository), str(checkout)))


def _borrow(original: Path, link: Path) -> None:
    if original.name == "__pycache__" or link.is_symlink():
        return
    if link.is_dir() and original.is_dir():
        for entry in original.iterdir():
            if entry.name != ".git":
                _borrow(entry, link / entry.name)
    elif not link.exists() and not any(parent.is_file() for parent in link.parents):
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(original)
