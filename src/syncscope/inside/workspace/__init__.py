"""Helps a Python program feel at home in its workspace. Local files are protected by the operating system, not here."""

import contextlib
import faulthandler
import json
import os
import signal
from typing import TypedDict

VARIABLE = "SYNCSCOPE_LAYOUT"
FOLDERS = STACKS, PORTS, EDITED = "stacks", "ports", "edited"


class Layout(TypedDict):
    folder: str  # The scratch folder, which holds FOLDERS
    route: str
    project: str
    prefix: str  # What the program sees in front of real paths
    sources: list[str]  # The real paths of edited files
    shared: list[str]
    own_ports: bool
    began_ns: int


def layout() -> Layout | None:
    found: Layout | None = json.loads(os.environ.get(VARIABLE, "null"))
    return found


def boot() -> None:
    if not (here := layout()):
        return
    from syncscope.inside.workspace import (
        bytecode,
        edited,
        hub,
        imports,
        mapped,
        mirrored,
        ports,
        remote_storage,
        renames,
        wandb_mode,
    )

    with contextlib.suppress(OSError):
        dump = os.open(f"{here['folder']}/{STACKS}/{os.getpid()}", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        faulthandler.register(signal.SIGURG, dump)  # A process that does not listen ignores this signal.
    if here["own_ports"]:
        ports.keep_apart(f"{here['folder']}/{PORTS}")
    if here["route"] != "none":
        renames.allow_across_layers()
        mapped.spare_data_sets(here["began_ns"])
        remote_storage.drop_writes()
        wandb_mode.keep_disabled()
    elif here["sources"]:
        edited.show(here["sources"], f"{here['folder']}/{EDITED}")
    if bytecode.VARIABLE in os.environ:
        bytecode.keep_in(os.environ[bytecode.VARIABLE])
    if hub.OURS in os.environ:
        hub.allow_only_downloads()
    if here["prefix"]:
        imports.prefer_copy(here["project"], here["prefix"], here["sources"])
        mirrored.Mirror(here["prefix"], [here["folder"], *here["shared"]]).install()
