"""Collects the facts of a small program in this process."""

import inspect
import json
import linecache
import multiprocessing
import runpy
from contextlib import contextmanager

import msgspec

from syncscope.recorded.facts import Facts


@contextmanager
def forking():
    """The small programs have no `__main__` guard, so their loaders' workers must fork. Python 3.14 no longer does."""
    before = multiprocessing.get_start_method(allow_none=True)
    multiprocessing.set_start_method("fork", force=True)
    try:
        yield
    finally:
        multiprocessing.set_start_method(before, force=True)


@contextmanager
def observing(steps=4, step_on="auto", settings_files=()):
    """Gives a function that returns the facts so far. Files are named by their absolute paths, outside a repository.

    Import Lightning, transformers or accelerate before, if the program uses them.
    """
    import torch

    from syncscope.inside.facts.collector import Collector
    from syncscope.inside.steps import StepFinder, StepListener

    # torch wraps a class's step only once, and so for the finder of an earlier test.
    wrapped = {kind: kind.step for kind in vars(torch.optim).values() if isinstance(kind, type)}
    for kind, step in wrapped.items():
        kind.step = inspect.unwrap(step, stop=lambda each: not hasattr(each, "hooked"))
    collector = Collector(steps, dict.fromkeys(map(str, settings_files), True))
    finder = StepFinder(step_on)
    finder.listen(collector)
    finder.listen(StepListener())  # In place of the recorder, which keeps the finder going
    try:
        with forking():
            yield lambda: msgspec.json.decode(json.dumps(collector.stored()), type=Facts)
    finally:
        finder.close()
        collector.close()
        for kind, step in wrapped.items():
            kind.step = step


def facts_of(script, **options):
    """Runs the script. The stacks begin with the frames of the test."""
    linecache.checkcache()
    with observing(**options) as facts:
        variables = runpy.run_path(str(script), run_name="__main__")  # noqa: F841  They keep its objects alive.
        return facts()
