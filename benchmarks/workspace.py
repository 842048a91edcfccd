"""How long a workspace takes to start beside a large data set, and what it adds to reading one.

Usage: python benchmarks/workspace.py [FILES]
"""

import os
import sys
import tempfile
import time
from pathlib import Path

from syncscope import running

READS = """
import time
began = time.perf_counter()
for number in range(5000):
    open(f"data/{number % 1000}/{number}", "rb").close()
print((time.perf_counter() - began) / 5000)
"""


def main(files, project):
    for folder in range(1000):
        (project / f"data/{folder}").mkdir(parents=True)
        for number in range(folder, files, 1000):
            os.mknod(f"{project}/data/{folder}/{number}")
    with (project / "shard.bin").open("wb") as shard:
        shard.truncate(100 << 30)
    for route in ("none", "overlay", "copy"):
        os.environ["SYNCSCOPE_WORKSPACE"] = route
        began = time.perf_counter()
        command = running.Command((sys.executable, "-c", READS), directory=project)
        with running.start(command, protected=route != "none") as program:
            started = time.perf_counter() - began
            assert program.wait() == 0, program.last_words()
            opening = float(program.stdout.read_text())
        print(f"{route}: starts in {started:.2f} s; opening a file takes {opening * 1e6:.0f} µs")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(int(sys.argv[1]) if sys.argv[1:] else 1_000_000, Path(scratch))
