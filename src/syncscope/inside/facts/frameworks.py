"""Trainers and other libraries that run the loop, and have switches of their own."""

import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial, reduce
from typing import Any

from syncscope.inside.facts.hooks import Hooks
from syncscope.inside.facts.libraries import CLASSES
from syncscope.inside.facts.origins import Origin, Register, origin_of, passed_to
from syncscope.inside.facts.user_frames import UserFrames
from syncscope.inside.facts.values import plain_fields
from syncscope.inside.patching import GradScaler

_MOST = 16


class Frameworks:
    def __init__(self, user_frames: UserFrames) -> None:
        self._user_frames = user_frames
        self._followed: set[type] = set()
        self._made = Register[Origin]()
        self._listed: list[tuple[str, Origin, dict[str, Any]]] = []

    def follow(self, hooks: Hooks) -> None:
        """Call again when another of the libraries has been imported."""
        classes = [(GradScaler, "scaler", ("_enabled",)), *_imported()]
        for owner, kind, settings in (each for each in classes if each[0] not in self._followed):
            self._followed.add(owner)
            # The __init__ of a dataclass is written anew for each subclass.
            method = "__post_init__" if kind == "training-arguments" else "__init__"
            hooks.around(owner, method, partial(self._making, kind, settings, getattr(owner, method, None)))

    def _making(
        self, kind: str, names: tuple[str, ...], init: Any, made: object, /, *args: Any, **kwargs: Any
    ) -> Callable[[Any], None] | None:
        if self._made.get(made) or len(self._listed) >= _MOST:
            return None
        origin = self._made.add(made, origin_of(made, self._user_frames, partial(passed_to, init, args, kwargs)))
        return lambda _: self._listed.append((kind, origin, _settings(made, names)))

    def stored(self) -> list[dict[str, Any]]:
        return [
            {"kind": kind, "origin": origin.stored(self._user_frames), "settings": settings}
            for kind, origin, settings in self._listed
        ]


def _settings(made: object, names: tuple[str, ...]) -> dict[str, Any]:
    found = {}
    for name in names:
        with suppress(AttributeError):  # Another version's
            found[name.rpartition(".")[2].lstrip("_")] = reduce(getattr, name.split("."), made)
    return plain_fields(found)


def _imported() -> Iterator[tuple[type, str, tuple[str, ...]]]:
    for module, (name, kind, settings) in CLASSES.items():
        if owner := getattr(sys.modules.get(module), name, None):
            yield owner, kind, settings
