"""Reads what a program printed, and the stacks that its processes dumped."""

import contextlib
from collections.abc import Iterable
from pathlib import Path

SHOWN_LINES = 30
_SHOWN_BYTES = 64_000
_OWN_CODE = str(Path(__file__).parents[1])
_HELPERS = ("_worker_loop", "resource_tracker.py", "compile_worker", "forkserver.py", "distributed/launcher/api.py")


def tail(path: Path) -> list[str]:
    with contextlib.suppress(OSError), path.open("rb") as file:
        skipped = file.seek(max(path.stat().st_size - _SHOWN_BYTES, 0))
        lines = file.read().decode(errors="replace").split("\n")
        # A cut line may hold half a secret. Of a progress bar, only its last state is kept.
        lines = [line.rstrip().rpartition("\r")[2] for line in lines[bool(skipped) :]]
        return [line for line in lines if line]
    return []


def main_stack(dumps: Iterable[Path]) -> list[str]:
    """The main thread of the process that trains. `dumps` has launchers before the processes that they start."""
    stacks = []
    for dump in dumps:
        frames: list[str] = []
        for line in tail(dump):  # The main thread comes last.
            frames = [line.strip(), *frames] if line.lstrip().startswith("File ") else []
        if frames and not any(helper in frame for frame in frames for helper in _HELPERS):
            stacks.append([frame for frame in frames if _OWN_CODE not in frame])
    return stacks[-1] if stacks else []
