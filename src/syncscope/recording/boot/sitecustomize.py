"""Python imports this at start-up in each process of `syncscope run`, which puts this folder on PYTHONPATH."""

import contextlib
import importlib
import os
import sys


def _boot() -> None:
    here = os.path.dirname(__file__)
    sys.path[:] = [entry for entry in sys.path if entry != here]
    # The program may start another Python, which need not have syncscope.
    with contextlib.suppress(ImportError):
        from syncscope.recording.launch import install

        install()

    # The environment's own sitecustomize, which this one hides, must run too.
    this = sys.modules.pop("sitecustomize")
    try:
        importlib.import_module("sitecustomize")
    except ModuleNotFoundError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", this)


_boot()
