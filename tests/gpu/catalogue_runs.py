"""Records the catalogue's examples, before and after, and stores each sync's stack for the tests without a GPU.

Usage: PYTHONPATH=tests python tests/gpu/catalogue_runs.py [KEY...]
"""

import importlib.util
import multiprocessing
import os
import sys
import tempfile
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager

import numpy as np
from catalogue.example_runs import EXAMPLES, assert_agree, result_of
from catalogue.recorded import STORED, store_runs, stored_runs

import syncscope
from syncscope.graph import build_graph
from syncscope.graph.arrays import pick
from syncscope.graph.attribution.code_locations import Places
from syncscope.graph.attribution.recorded_stacks import site_of_calls
from syncscope.graph.waiting.syncs import SyncKind
from syncscope.read import read_trace
from syncscope.trace import Role

DIRECTIONS = {Role.TO_DEVICE: "upload", Role.TO_HOST: "download"}


def syncs_of(path):
    """Each sync as the matcher is given it, with its count."""
    graph = build_graph(read_trace(path))
    syncs, places, found = graph.syncs, Places(graph), Counter()
    rows = np.flatnonzero(syncs.counted)
    calls, copies = syncs.call[rows], pick(graph.work.event, syncs.own_work[rows])
    forward, sites = (
        graph.forward_of(graph.backward_node(calls)),
        site_of_calls(graph.trace, syncs.last_call[rows], graph.nesting),
    )
    for at, row in enumerate(rows):
        place = places.at(int(calls[at]), int(forward[at]), int(sites[at]))
        direction = DIRECTIONS.get(graph.trace.role[copies[at]]) if copies[at] >= 0 else None
        kind = "free" if syncs.kind[row] == SyncKind.FREE else direction or "wait"
        stack = [(frame.file, frame.function, frame.source) for frame in place.stack]
        found[as_a_script(stack), place.ops, kind] += 1
    return [{"stack": stack, "ops": ops, "kind": kind, "count": count} for (stack, ops, kind), count in found.items()]


def as_a_script(stack):
    """Without the frames that only run the example."""
    start = next((at for at, (file, _, _) in enumerate(stack) if file == "<step>"), 0)
    kept = [frame for frame in stack[start:] if not frame[0].endswith("example_runs.py")]
    return tuple(("train.py" if file in ("<setup>", "<step>", "<entry>") else file, *rest) for file, *rest in kept)


def record(example):
    run, results = {}, {}

    @contextmanager
    def observing():
        with tempfile.TemporaryDirectory() as folder:
            with syncscope.capture(folder, steps=None) as capture:
                yield
            run[side] = syncs_of(capture.path)

    try:
        for side in example.sides:
            results[side] = result_of(example, side, "cuda", observing)
    except Exception:
        return run | {"error": traceback.format_exc()}
    try:
        assert_agree(example, results["before"], results.get("after", results["before"]))
    except AssertionError as difference:
        return run | {"difference": str(difference)}
    return run | {"difference": None}


def can_run(example):
    return example.only_on != "cpu" and all(map(importlib.util.find_spec, example.needs))


def record_all(examples):
    with ProcessPoolExecutor(min(os.cpu_count(), 8), multiprocessing.get_context("spawn")) as pool:
        runs = zip(examples, pool.map(record, examples, chunksize=4), strict=True)
        return {example.key: run | {"fingerprint": example.fingerprint} for example, run in runs}


if __name__ == "__main__":
    chosen = [EXAMPLES[key] for key in sys.argv[1:] or EXAMPLES]
    kept = {key: run for key, run in stored_runs().items() if key in EXAMPLES}
    store_runs(kept | record_all(list(filter(can_run, chosen))), STORED)
