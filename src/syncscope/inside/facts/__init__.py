"""Observes what edits need to know, as plain JSON data. `syncscope.recorded.facts` says what each fact means."""

import os
import sys
from typing import TYPE_CHECKING, Any

from syncscope.inside.after_import import after_import
from syncscope.inside.agent import Agent
from syncscope.inside.facts.libraries import CLASSES
from syncscope.inside.recorder.settings import say

if TYPE_CHECKING:
    from syncscope.inside.facts.collector import Collector

SETTINGS_SUFFIXES = (".yaml", ".yml", ".json", ".toml")
_MOST_SETTINGS_FILES = 200
_LEAST_STEPS, _MOST_STEPS = 2, 8

_collectors: "list[Collector]" = []  # That of this process, once torch is in


def boot(agent: Agent, orders: dict[str, Any]) -> None:
    """The orders are the recorder's. Only the steps that it skips may be slowed."""
    settings = orders["settings"]
    steps = min(settings["skip"], _MOST_STEPS)
    if settings["steps"] is None or steps < _LEAST_STEPS or not settings["source_text"]:  # Facts name variables.
        return
    settings_files: dict[str, bool] = {}  # False for one that the program writes itself

    def note_open(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and len(settings_files) < _MOST_SETTINGS_FILES:
            name, _, flags = arguments
            if isinstance(name, str | os.PathLike) and str(name).endswith(SETTINGS_SUFFIXES):
                if flags & (os.O_WRONLY | os.O_RDWR):
                    settings_files[os.path.abspath(name)] = False
                elif "-packages" not in str(name) and os.path.isfile(name):
                    settings_files.setdefault(os.path.abspath(name), True)

    def watch() -> None:
        try:
            from syncscope.inside.facts.collector import Collector

            _collectors.append(Collector(steps, settings_files))
        except Exception as error:  # The program's import of torch must not fail.
            say(f"with this torch the recording will have no facts for syncscope fix: {error!r}")
        else:
            agent.listen(_collectors[0])

    # A program may read its settings before it imports torch, and with any parser.
    sys.addaudithook(note_open)
    agent.after_torch(watch)
    for module in CLASSES:  # Not once torch is in: one of these may be what is importing it.
        after_import(module, lambda: _collectors[0].follow_libraries() if _collectors else None)


def stored() -> dict[str, Any]:
    """The fields to add to a recording."""
    facts = _collectors[0].stored() if _collectors else None
    return {"facts": facts} if facts else {}


def close() -> None:
    """Takes the last hooks off."""
    for collector in _collectors:
        collector.close()
