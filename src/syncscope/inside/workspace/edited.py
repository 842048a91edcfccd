"""With no workspace, edited files cannot be laid over the real ones. Python reads them from the scratch folder."""

import builtins
import io
import os
import sys
import tokenize
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import spec_from_file_location
from types import CodeType, ModuleType
from typing import Any

from syncscope.inside.workspace.wrapping import wrap

_RUN_MAIN = f"__import__('sys').modules['{__name__}'].run_main()"
_copies: dict[str, str] = {}


def show(sources: Sequence[str], prefix: str) -> None:
    _copies.update({path: prefix + path for path in sources})
    loader: Any = SourceFileLoader
    get_code = loader.get_code
    loader.get_code = lambda self, name: _compiled(self.path) if _copy_of(self.path) else get_code(self, name)
    for module, name in ((builtins, "open"), (io, "open"), (io, "open_code"), (tokenize, "_builtin_open")):
        wrap(module, name, _open)
    sys.meta_path.append(_NewModules())
    if _copy_of(sys.argv[0]):  # The interpreter opens its main script by itself.
        os.execv(sys.executable, [*sys.orig_argv[: -len(sys.argv)], "-c", _RUN_MAIN, *sys.argv])


def run_main() -> None:
    """As `python SCRIPT ARG...` would."""
    del sys.argv[0]
    path = os.path.abspath(sys.argv[0])
    if sys.path[0] == "":
        sys.path[0] = os.path.dirname(os.path.realpath(path))
    main = vars(sys.modules["__main__"])
    main.update(__file__=path, __cached__=None, __loader__=SourceFileLoader("__main__", path))
    exec(_compiled(path), main)


class _NewModules:
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        files = (os.path.join(folder, name.rpartition(".")[2] + ".py") for folder in path or sys.path)
        return next(
            (spec_from_file_location(name, file) for file in files if os.path.exists(_copy_of(file) or "")), None
        )


def _copy_of(path: object) -> str | None:
    if not isinstance(path, str | os.PathLike) or not any(
        copy.endswith(os.path.basename(str(path))) for copy in _copies
    ):
        return None
    return _copies.get(os.path.realpath(path))


def _open(original: Callable[..., Any], /, file: Any, *arguments: Any, **options: Any) -> Any:
    is_read = set(arguments[0] if arguments else options.get("mode", "r")) <= set("rbt")
    return original((is_read and _copy_of(file)) or file, *arguments, **options)


def _compiled(path: str) -> CodeType:
    with open(path, "rb") as file:
        return compile(file.read(), path, "exec", dont_inherit=True)
