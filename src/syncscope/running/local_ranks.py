"""`torchrun -m syncscope run --stop` starts syncscope once for each rank, but ranks must see each other's files.

So the first one starts all the ranks of its machine in one workspace, through this file, and the others have no work.
"""

import os
import subprocess
import sys

_NUMBERED = ("RANK", "LOCAL_RANK", "ROLE_RANK")


def count() -> int:
    """How many ranks torchrun started in this very way. Behind a wrapper, each may have been set up differently."""
    if "TORCHELASTIC_RUN_ID" not in os.environ or sys.orig_argv[1:3] != ["-u", "-m"]:
        return 1
    return int(os.environ.get("LOCAL_WORLD_SIZE", 1))


def _start_all(ranks: int, argv: list[str]) -> int:
    processes = [
        subprocess.Popen(argv, env={**os.environ, **{name: str(int(os.environ[name]) + rank) for name in _NUMBERED}})
        for rank in range(ranks)
    ]
    for _ in processes:
        if code := os.waitstatus_to_exitcode(os.wait()[1]):
            return abs(code)
    return 0


if __name__ == "__main__":
    sys.exit(_start_all(int(sys.argv[1]), sys.argv[2:]))
