"""Python imports this at start-up in each process of `syncscope bench`, which puts this folder on PYTHONPATH."""

import contextlib
import importlib
import os
import sys

_HERE = os.path.dirname(__file__)

sys.path.remove(_HERE)
# A version's variables may replace the PYTHONPATH on which syncscope was found.
sys.path.append(os.path.normpath(os.path.join(_HERE, "..", "..", "..")))
with contextlib.suppress(ImportError, SyntaxError):  # The script may start an older Python.
    importlib.import_module("syncscope.timing.inside").install()
sys.path.pop()

# The recorder's is next on the path, and passes on to the environment's own.
del sys.modules["sitecustomize"]
importlib.import_module("sitecustomize")
