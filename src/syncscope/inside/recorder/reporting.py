"""Prints the report on a recording that has just ended."""

import contextlib
import os
import sys
import time
from pathlib import Path

from syncscope.inside.orders import VARIABLE
from syncscope.inside.recorder.settings import TRACE_SUFFIX

_OTHER_RANKS_SECONDS = 30


def is_reporting_rank() -> bool:
    """The first rank on each machine reports for all."""
    return os.environ.get("LOCAL_RANK", "0") == "0"


def print_report(directory: Path, began_ns: int, waits: bool = True) -> bool:
    """On the traces written since `began_ns`. False if there are none. It `waits` for those of other ranks."""
    import subprocess

    ranks = os.environ.get("LOCAL_WORLD_SIZE") or os.environ.get("WORLD_SIZE", "")
    # After an exception the other ranks may be stuck until this one exits.
    expected = int(ranks) if waits and ranks.isdecimal() and not hasattr(sys, "last_value") else 1
    deadline = time.monotonic() + _OTHER_RANKS_SECONDS
    while 0 < len(traces := _traces_since(directory, began_ns)) < expected and time.monotonic() < deadline:
        time.sleep(0.1)
    if not traces:
        return False
    with contextlib.suppress(OSError, ValueError):
        sys.stdout.flush()
    in_notebook = "ipykernel" in sys.modules  # Which shows only what goes through sys.stdout
    # A process of its own, in which nothing that the program imported or patched is in the way.
    result = subprocess.run(
        [sys.executable, "-P", "-m", "syncscope", "analyze", *traces],
        env={name: value for name, value in os.environ.items() if name != VARIABLE},
        stdout=subprocess.PIPE if in_notebook else None,
        stderr=subprocess.STDOUT if in_notebook else None,
        text=True,
        check=False,
    )
    if in_notebook:
        print(result.stdout, end="")
    return True


def _traces_since(directory: Path, began_ns: int) -> list[str]:
    stamps = {
        path: path.name.removesuffix(TRACE_SUFFIX).rpartition(".")[2] for path in directory.glob(f"*{TRACE_SUFFIX}")
    }
    traces = sorted(path for path, stamp in stamps.items() if stamp.isdecimal() and int(stamp) >= began_ns)
    return [str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path) for path in traces]
