"""Python imports this at start-up in each process of `syncscope bench`, which puts this folder on PYTHONPATH."""

import contextlib
import importlib
import os
import sys

_HERE = os.path.dirname(__file__)

sys.path.remove(_HERE)
# A version's variables may replace the PYTHONPATH on which syncscope was found.
sys.path.insert(0, os.path.normpath(os.path.join(_HERE, "..", "..", "..")))
with contextlib.suppress(ImportError, SyntaxError):  # The script may start an older Python.
    try:
        importlib.import_module("syncscope")
    finally:
        del sys.path[0]
    importlib.import_module("syncscope.timing.inside").install()

# The recorder's is next on the path, and passes on to the environment's own.
del sys.modules["sitecustomize"]
importlib.import_module("sitecustomize")
