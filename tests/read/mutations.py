"""Seeded ways to damage a trace. To fuzz for longer: python -m read.mutations SEEDS, from the folder of the tests."""

import gzip
import json
import random
import sys
import tempfile
import traceback
from copy import deepcopy
from pathlib import Path

import numpy as np

from syncscope.errors import FileError
from syncscope.read import read_trace
from syncscope.trace import Kind

SAMPLES = [
    "harmless_item/before.stack.pt.trace.json.gz",
    "side_stream/before.stack.pt.trace.json.gz",
    "jax_loop/before.trace.json.gz",
]
TOKENS = [*(bytes([byte]) for byte in b'{}[]",:\\\n\x00\xff-.e0'), b"},{", b'":', b"\\u", b"null", b"1e999", b"9" * 30]
VALUES = [None, True, -1, 0, 1.5, 2**31, 2**63 - 1, -(2**63), 2**64, 1e300, float("nan"), [], [[1]], {}, {"a": 1}]
VALUES += ["", "7", "-7", "1e5", "\u00b2", "9" * 5000, "\ud800", "B", "E", "M", "kernel", "cuda_sync", "gpu_memcpy"]
ARGS = ["device", "stream", "correlation", "bytes", "kind", "fromDevice", "toDevice", "External id", "step_num", "name"]
ARGS += ["Collective name", "In msg nelems", "Input Dims", "memcpy_details", "correlation_id", "wait_on_stream"]
ARGS += ["Call stack", "Sequence number", "Python id", "size"]
METADATA = ["distributedInfo", "deviceProperties", "baseTimeNanoseconds", "host_name", "syncscope"]


def damage_bytes(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 3, 30])):
        at = rng.randrange(len(data))
        other = rng.randrange(len(data))
        data[at : at + rng.choice([0, 1, 1, 9, 300])] = rng.choice([b"", data[other : other + 50], *TOKENS])
    return bytes(data[: rng.randrange(len(data))] if rng.random() < 0.3 else data)


def damage_values(data, rng):
    parsed = json.loads(data)
    events = parsed["traceEvents"]
    if rng.random() < 0.4:
        events[:] = [event for event in events if event.get("ph") == "M"] + rng.sample(events, rng.choice([1, 5, 99]))
    for event in rng.choices(events, k=rng.choice([1, 20, 300])):
        if rng.random() < 0.5 and isinstance(event.setdefault("args", {}), dict):
            event["args"][rng.choice(ARGS)] = deepcopy(rng.choice(VALUES))
        else:
            event[rng.choice(["ph", "cat", "name", "pid", "tid", "ts", "dur", "args"])] = deepcopy(rng.choice(VALUES))
    parsed[rng.choice(METADATA)] = rng.choice(VALUES)
    text = json.dumps(parsed).encode()
    return text[: len(text) * 9 // 10] if rng.random() < 0.2 else text


def damaged(samples, seed):
    rng = random.Random(seed)
    data = rng.choice(samples)
    if rng.random() < 0.1:
        return damage_bytes(gzip.compress(data, 1, mtime=0), rng)
    return rng.choice([damage_bytes, damage_values])(data, rng)


def check_promises(trace):
    """What the layers above rely on, whatever the file held."""
    assert trace.start[0] == 0
    assert (np.diff(trace.start) >= 0).all()
    assert (trace.end >= trace.start).all()
    assert trace.kind.max() <= Kind.OVERHEAD
    assert 0 <= trace.name.min() <= trace.name.max() < len(trace.names)
    assert ((trace.lane >= 0) == (trace.kind != Kind.OVERHEAD)).all()
    is_stream = np.array([lane.device is not None for lane in trace.lanes] + [False])
    assert (is_stream[trace.lane] == trace.on_gpu).all()
    assert min(trace.correlation.min(), trace.sequence.min(), trace.nbytes.min()) >= -1
    assert "".join(trace.names).encode().decode() == "".join(trace.names)
    assert abs(trace.origin_ns) < 2**63


if __name__ == "__main__":
    folder = Path(__file__).parents[2] / "traces"
    samples = [gzip.decompress((folder / name).read_bytes()) for name in SAMPLES]
    with tempfile.NamedTemporaryFile() as file:
        for seed in range(int(sys.argv[1])):
            Path(file.name).write_bytes(damaged(samples, seed))
            try:
                check_promises(read_trace(file.name))
            except FileError:
                pass
            except Exception as error:
                print(f"seed {seed}: {error!r:.150} at {traceback.extract_tb(error.__traceback__)[-1].line}")
