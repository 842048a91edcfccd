"""Find where the host stops running ahead of the GPU, and what each fix will gain.

The names in `__all__` are the public API. Every submodule is internal, except `syncscope.lightning` and
`syncscope.huggingface`.
"""

import importlib
from typing import TYPE_CHECKING

from syncscope._version import __version__
from syncscope.errors import SyncscopeError

if TYPE_CHECKING:
    from syncscope.api.comparing import bench, check, diff
    from syncscope.api.report import Report, analyze
    from syncscope.inside.recorder import capture
    from syncscope.watch import report_handler

__all__ = ["Report", "SyncscopeError", "__version__", "analyze", "bench", "capture", "check", "diff", "report_handler"]

# Loaded on first use: recording must work without NumPy, and analysis without torch.
_HOMES = {
    "Report": "api.report",
    "analyze": "api.report",
    "bench": "api.comparing",
    "check": "api.comparing",
    "diff": "api.comparing",
    "capture": "inside.recorder",
    "report_handler": "watch",
}


def load_ipython_extension(shell: object) -> None:
    """`%load_ext syncscope` calls this, which adds the cell magic `%%syncscope`."""
    importlib.import_module("syncscope.cli.notebook").register(shell)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'syncscope' has no attribute {name!r}")
    return getattr(importlib.import_module(f"syncscope.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
