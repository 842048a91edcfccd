"""What a keeper is asked to do, and what each route makes of it."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field


class Unavailable(Exception):
    """This route does not work here. The message says why."""


@dataclass
class Plan:
    """All paths are absolute, with no links in them."""

    route: str
    argv: list[str]
    environment: dict[str, str]
    directory: str
    sources: dict[str, str | None]  # Bytes, as Latin-1
    shared: list[str]
    scratch: str
    is_attached: bool


@dataclass
class Workspace:
    argv: list[str]
    environment: dict[str, str]
    enter: Callable[[], None]  # Runs in the command's process, just before the command
    on_start: Callable[[], None] = lambda: None  # Runs in the keeper, just after
    release: Callable[[], None] = lambda: None
    layers: dict[str, str] = field(default_factory=dict)  # For a real folder, the one that holds what is written there
    prefix: str = ""  # What the program sees in front of real paths
    store: str | None = None  # Where its writes take room, if not in the scratch folder
    refused: list[str] = field(default_factory=list)


def is_under(path: str, *folders: str) -> bool:
    return any(path == folder or path.startswith(folder.rstrip("/") + "/") for folder in folders)


def lay(path: str, content: str | None) -> None:
    """Puts a new file at `path`, or none. It never writes through a link."""
    os.makedirs(os.path.dirname(path), exist_ok=True)
    mode = os.stat(path).st_mode if os.path.exists(path) else 0o755 if (content or "").startswith("#!") else 0o644
    if os.path.lexists(path):
        os.unlink(path)
    if content is not None:
        with open(path, "xb") as file:
            file.write(content.encode("latin-1"))
        os.chmod(path, mode)
