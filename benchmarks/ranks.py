"""Time and coordinator memory for jobs of 8, 64 and 512 ranks, made from a real trace.

Usage: python benchmarks/ranks.py [TRACE]      (Linux or macOS)
"""

import gzip
import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SIZES = (8, 64, 512)
DEFAULT = Path(__file__).parent.parent / "traces/ddp_straggler/rank0.pt.trace.json.gz"
# RUSAGE_SELF leaves the workers out.
COORDINATOR = """
import resource, sys
from syncscope.cli import main
main(["analyze", sys.argv[1], "--format", "json", "-o", sys.argv[2], "--workers", "2"], standalone_mode=False)
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024))
"""


def write_job(content, folder, ranks):
    folder.mkdir()
    content = re.sub(rb'"world_size": \d+', b'"world_size": %d' % ranks, content, count=1)
    for rank in range(ranks):
        own = re.sub(rb'"rank": \d+', b'"rank": %d' % rank, content, count=1)
        (folder / f"rank{rank}.pt.trace.json.gz").write_bytes(gzip.compress(own, 1))


def main():
    content = gzip.decompress(Path(sys.argv[1] if len(sys.argv) > 1 else DEFAULT).read_bytes())
    print("| Ranks | Time | For each rank | Coordinator's peak memory |\n|--:|--:|--:|--:|")
    for ranks in SIZES:
        with tempfile.TemporaryDirectory() as scratch:
            folder, report = Path(scratch, "job"), Path(scratch, "report.json")
            write_job(content, folder, ranks)
            began = time.perf_counter()
            peak = int(subprocess.check_output([sys.executable, "-c", COORDINATOR, folder, report]))
            seconds = time.perf_counter() - began
            job = json.loads(report.read_text())["job"]
        if len(job["ranks"]) != ranks or job["step_ms"] is None:
            sys.exit(f"The job of {ranks} ranks was not analyzed whole: {job['warnings']}")
        print(f"| {ranks} | {seconds:.1f} s | {seconds / ranks * 1000:.0f} ms | {peak / 1e6:.0f} MB |", flush=True)


if __name__ == "__main__":
    main()
