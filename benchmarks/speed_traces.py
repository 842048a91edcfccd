"""Writes the traces that speed.py measures.

speed_traces.py repeat SOURCE COPIES OUTPUT
speed_traces.py syncs|sites|frames|streams|threads COUNT OUTPUT
"""

import gzip
import itertools
import json
import re
import sys
from pathlib import Path

STEPS = 5
NUMBERED = re.compile(
    rb'(?P<time>"ts": )\d+|(?P<step>ProfilerStep#)\d+'
    rb'|(?P<id>"(?:id|correlation|External id|Sequence number|Python id|Python parent id)": )\d+'
)


def repeat(source: Path, copies: int, output: Path) -> None:
    """A gzipped Kineto trace several times end to end, in its own layout, with later times and fresh ids."""
    text = gzip.decompress(source.read_bytes())
    spans = [event for event in json.loads(text)["traceEvents"] if event["ph"] == "X"]
    length = max(span["ts"] + span["dur"] for span in spans) - min(span["ts"] for span in spans)
    steps = {span["name"] for span in spans if span["name"].startswith("ProfilerStep#")}
    stride = {"time": int(length) + 1000, "step": len(steps), "id": 10**7}
    head, marker, rest = text.partition(b'"traceEvents": [')
    events, bracket, tail = rest.rpartition(b"]")

    with output.open("wb") as file:
        file.write(head + marker + events)
        for copy in range(1, copies):

            def shifted(found: re.Match[bytes], copy: int = copy) -> bytes:
                prefix = found[found.lastgroup]
                return b"%s%d" % (prefix, int(found[0].removeprefix(prefix)) + copy * stride[found.lastgroup])

            file.write(b"," + NUMBERED.sub(shifted, events))
        file.write(bracket + tail)


def generate(dimension: str, count: int, output: Path) -> None:
    """Steps made of `count` units: a launch, a 40 us kernel and an .item(). Units differ only along `dimension`."""
    ids = itertools.count(1)
    events = []

    def add(category: str, name: str, start: int, length: int, pid: int, tid: int, **args: int) -> None:
        events.append(
            {"ph": "X", "cat": category, "name": name, "pid": pid, "tid": tid, "ts": start, "dur": length, "args": args}
        )

    now = 1_000_000
    for step in range(STEPS):
        add("user_annotation", f"ProfilerStep#{step}", now, count * 100, 100, 100)
        for unit in range(count):
            site, stream, thread = (unit * (dimension == name) for name in ("sites", "streams", "threads"))
            host, gpu, place = (100, 100 + thread), (0, 7 + stream), {"device": 0, "stream": 7 + stream}
            launch, copy, sync = itertools.islice(ids, 3)
            if dimension == "frames":  # Each stays open to the end of the step, inside the one before.
                add("python_function", f"train.py({unit + 1}): part_{unit}", now + 1, (count - unit) * 100 - 2, *host)
            else:
                add("python_function", f"train.py({site + 1}): part_{site}", now + 1, 90, *host)
            add("cpu_op", "aten::mm", now + 2, 10, *host)
            add("cuda_runtime", "cudaLaunchKernel", now + 4, 5, *host, correlation=launch)
            add("kernel", "gemm", now + 10, 40, *gpu, correlation=launch, **place)
            add("cpu_op", "aten::item", now + 14, 46, *host)
            add("cpu_op", "aten::_local_scalar_dense", now + 15, 44, *host)
            add("cuda_runtime", "cudaMemcpyAsync", now + 16, 4, *host, correlation=copy)
            add("gpu_memcpy", "Memcpy DtoH (Device -> Pinned)", now + 51, 2, *gpu, correlation=copy, bytes=4, **place)
            add("cuda_runtime", "cudaStreamSynchronize", now + 21, 35, *host, correlation=sync)
            now += 100
    output.write_text(json.dumps({"traceEvents": events}))


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["repeat", source, copies, output]:
            repeat(Path(source), int(copies), Path(output))
        case ["syncs" | "sites" | "frames" | "streams" | "threads" as dimension, count, output]:
            generate(dimension, int(count), Path(output))
        case _:
            sys.exit(__doc__)
