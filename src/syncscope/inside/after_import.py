"""Acts on a module once the program has imported it."""

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


def after_import(name: str, action: Callable[[], None]) -> None:
    """Actions for one module run in the order in which they were given."""
    if name in sys.modules:
        action()
        return
    hook = next((each for each in sys.meta_path if isinstance(each, _Hook) and each.name == name), None)
    if hook is None:
        sys.meta_path.insert(0, hook := _Hook(name))
    hook.actions.append(action)


class _Hook:
    def __init__(self, name: str) -> None:
        self.name = name
        self.actions: list[Callable[[], None]] = []

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name != self.name:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in later)), None)
        if spec is None or spec.loader is None:
            return spec
        loader: Any = spec.loader
        load = loader.exec_module

        def load_and_act(module: ModuleType) -> None:
            vars(loader).pop("exec_module", None)
            load(module)
            sys.meta_path.remove(self)
            for action in self.actions:
                action()

        loader.exec_module = load_and_act
        return spec
