"""What the examples did on a GPU, as tests/gpu/catalogue_runs.py stored it, and whether that bears an entry out."""

import gzip
import json
from pathlib import Path

from syncscope.catalogue import load_catalogue
from syncscope.findings.report import Frame

STORED = Path(__file__).with_name("recorded.json.gz")
CATALOGUE = load_catalogue()


def stored_runs():
    return json.loads(gzip.decompress(STORED.read_bytes()))


def store_runs(runs, file):
    file.write_bytes(gzip.compress(json.dumps(runs, sort_keys=True).encode(), mtime=0))


def stack_of(sync):
    return [Frame(file=file, function=function, line=0, source=source) for file, function, source in sync["stack"]]


def entry_of(sync):
    return CATALOGUE.match(stack_of(sync), sync["ops"], sync["kind"])


def count(syncs, entry=None):
    return sum(sync["count"] for sync in syncs if entry is None or entry_of(sync) == entry)


def assert_borne_out(entry, run):
    assert "error" not in run, run["error"]
    before = count(run["before"], entry)
    assert before, "no sync matches the entry"
    if entry.owner in ("user", "setting"):
        assert count(run["after"], entry) < (before if entry.partial else 1), "the sync is still there"
        assert count(run["after"]) < count(run["before"]), "the sync has only moved"
        assert run["difference"] is None, run["difference"]
