"""Runs an entry's `before` or `after` code in the program that examples/<library>.toml gives it.

A file's `setup` runs first, then the example's own. `step` then runs twice, and the second time is the one observed.
Either may call `run(**names)`, which is the entry's code; a `step` that is left out is just that.
"""

import gc
import hashlib
import linecache
import os
import tempfile
import tomllib
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

from syncscope.catalogue import load_catalogue

ENTRIES = {entry.key: entry for entry in load_catalogue().entries}


@dataclass(frozen=True)
class Example:
    key: str
    needs: list[str]  # Modules
    setup: str
    step: str = "run()"
    result: str = "None"  # An expression, which must agree before and after
    tolerance: float = 1e-4
    only_on: str | None = None

    @property
    def sides(self):
        return ("before", "after") if self.key in ENTRIES and ENTRIES[self.key].after else ("before",)

    @property
    def fingerprint(self):
        """Changes with any code that a recording of this example rests on."""
        entry = ENTRIES[self.key]
        code = (entry.before, entry.after, self.setup, self.step, self.result, self.tolerance)
        return hashlib.sha256(repr(code).encode()).hexdigest()[:12]


def read_examples(file):
    document = tomllib.loads(file.read_text(encoding="utf-8"))
    for name, table in document["example"].items():
        needs = [*document["needs"], *table.pop("needs", [])]
        setup = f"{document['setup']}\n{table.pop('setup', '')}"
        yield Example(f"{file.stem}/{name}", needs, setup, **table)


EXAMPLES = {
    example.key: example
    for file in sorted(Path(__file__).with_name("examples").glob("*.toml"))
    for example in read_examples(file)
}


def result_of(example, side, device, observing=nullcontext):
    import torch

    def execute(source, part):
        source, file = source.replace('"cuda"', f'"{device}"'), f"<{part}>"
        linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
        exec(compile(source, file, "exec"), names)

    def run(**more):
        names.update(more)
        execute(getattr(ENTRIES[example.key], side), "entry")

    with ExitStack() as undo:
        undo.enter_context(mock.patch.dict(os.environ))
        undo.enter_context(torch.random.fork_rng())
        folder = undo.enter_context(tempfile.TemporaryDirectory())
        names = {"__name__": "example", "torch": torch, "run": run, "undo": undo, "folder": folder}
        torch.manual_seed(0)
        execute(example.setup, "setup")
        gc.freeze()  # Trainers collect garbage several times a run, which is slow with so many modules loaded.
        undo.callback(gc.unfreeze)
        execute(example.step, "step")
        torch.manual_seed(1)
        with observing():
            execute(example.step, "step")
        return eval(example.result, names)


def assert_agree(example, before, after):
    import torch

    torch.testing.assert_close(after, before, rtol=example.tolerance, atol=example.tolerance, check_device=False)
