"""Python imports this at start-up in each process of a command, since `orders.py` puts this folder on PYTHONPATH."""

import importlib
import importlib.util
import os
import sys

_HERE = os.path.dirname(__file__)
_OLDEST_PYTHON = (3, 10)


def _start_agent() -> None:
    """The command chooses its interpreter, which may have no syncscope or another one. sys.path stays as it is."""
    package = os.path.dirname(os.path.dirname(_HERE))
    spec = importlib.util.spec_from_file_location("syncscope", os.path.join(package, "__init__.py"))
    assert spec and spec.loader
    spec.loader.exec_module(sys.modules.setdefault("syncscope", importlib.util.module_from_spec(spec)))
    importlib.import_module("syncscope.inside.agent").install()


def _run_hidden_sitecustomize() -> None:
    this = sys.modules.pop("sitecustomize")
    try:
        importlib.import_module("sitecustomize")
    except ModuleNotFoundError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", this)


sys.path[:] = [entry for entry in sys.path if entry != _HERE]
if sys.version_info >= _OLDEST_PYTHON:
    _start_agent()
_run_hidden_sitecustomize()
