#!/usr/bin/env python3
"""Runs syncscope or its tests from a clone, setting up .venv first. Needs only Python.

python3 dev.py test [PYTEST_ARGUMENT ...]
python3 dev.py analyze TRACE      (or any other syncscope command)
"""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
EXTRAS = {"test": "test", "serve": "web", "run": "capture", "bench": "capture", "fix": "capture,fix"}


def set_up(extra):
    stamp = VENV / f"installed-{extra or 'core'}"
    if stamp.exists() and stamp.stat().st_mtime >= (ROOT / "pyproject.toml").stat().st_mtime:
        return
    print(f"Setting up {VENV}; this happens once.", file=sys.stderr)
    if not PYTHON.exists():
        subprocess.run([sys.executable, "-m", "venv", str(VENV)], check=True)
    install = [str(PYTHON), "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--editable"]
    subprocess.run([*install, f".[{extra}]" if extra else "."], cwd=ROOT, stdout=sys.stderr, check=True)
    stamp.touch()


def main(arguments):
    if sys.version_info < (3, 11):  # noqa: UP036
        return "syncscope needs Python 3.11 or later."
    command = arguments[0] if arguments else ""
    try:
        set_up(EXTRAS.get(command))
    except subprocess.CalledProcessError:
        return f"The set-up failed, for the reason above. Delete {VENV} before you try again."
    if command == "test":
        return subprocess.call(
            [str(PYTHON), "-m", "pytest", "-q", "-n", "auto", "--maxprocesses", "4", *arguments[1:]], cwd=ROOT
        )
    return subprocess.call([str(PYTHON), "-m", "syncscope", *arguments])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
