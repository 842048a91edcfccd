"""A warning filter that stays ahead of the program's own: "ignore" would hide a sync, and "error" would raise."""

import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from syncscope.inside.patching import AnyFunction, patched, uncompiled

_warnings: Any = warnings
# Python calls this after each change to its filters.
_ON_CHANGE = "_filters_mutated_lock_held" if hasattr(warnings, "_filters_mutated_lock_held") else "_filters_mutated"


class FirstFilter:
    """Stands in a filter for the message's pattern, and hides each message for which `hides` is true.

    Python consults it before it builds a warning, which makes it far cheaper than `showwarning`, and keeps it
    clear of whatever the program does to log or collect its warnings.
    """

    def __init__(self, pattern: str, hides: Callable[[str], bool]) -> None:
        self.pattern = pattern
        self.match = hides
        self._entry = ("ignore", self, UserWarning, None, 0)

    def __reduce__(self) -> tuple[AnyFunction, tuple[str]]:
        # scikit-learn, for one, sends the filters to its worker processes.
        return re.compile, (self.pattern,)

    @contextmanager
    def installed(self) -> Iterator[None]:
        """catch_warnings may bring the entry back afterwards, so `hides` must then hide nothing."""
        tell_python = getattr(warnings, _ON_CHANGE)
        first_list, is_installed = _filters_in_force(), True

        @uncompiled(callees=True)
        def on_change() -> None:
            if is_installed:
                self.put_first()
            tell_python()

        try:
            with patched(warnings, _ON_CHANGE, on_change):
                with warnings.catch_warnings():
                    pass  # Also makes Python forget which warnings it has shown already.
                yield
        finally:
            is_installed = False
            for filters in (first_list, _filters_in_force(), _warnings.filters):
                if self._entry in filters:
                    filters.remove(self._entry)

    def put_first(self) -> None:
        for filters in (_filters_in_force(), _warnings.filters):
            if not filters or filters[0] is not self._entry:
                filters[:] = [self._entry, *(each for each in filters if each is not self._entry)]


def _filters_in_force() -> Any:
    """From Python 3.14 on, each context may have filters of its own. Other threads then use the module's."""
    return _warnings._get_filters() if hasattr(warnings, "_get_filters") else warnings.filters
