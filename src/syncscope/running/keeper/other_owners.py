"""In a user namespace, an overlay cannot copy up what has another owner or group, so nothing below it can be written.

Shared folders on a cluster are like that. The ones that the program is likely to write are copied up here, ahead.
"""

import collections
import contextlib
import os
import shutil
from collections.abc import Iterator

from syncscope.running.keeper.plan import Plan, is_under

_MOST_ENTRIES = 5_000  # Of each folder that is searched
_SMALL_BYTES, _COPIED_BYTES = 1 << 20, 32 << 20


def likely_written(plan: Plan) -> list[str]:
    arguments = {os.path.join(plan.directory, word.rpartition("=")[2]) for word in plan.argv[1:]}
    searched = {os.path.realpath(path) for path in (plan.directory, *arguments)}
    named = [*plan.shared, *plan.sources, *filter(os.path.isabs, plan.environment.values())]
    found = [path for folder in searched for path in _foreign_below(folder)]
    return sorted({*searched, *map(os.path.realpath, named), *found})


def copy_up(paths: list[str], lower: str, upper: str) -> None:
    bytes_left = _COPIED_BYTES
    for path in (path for path in paths if is_under(path, lower)):
        real, copy = lower, upper
        with contextlib.suppress(OSError):
            for name in os.path.relpath(path, lower).split("/"):
                real, copy = os.path.join(real, name), os.path.join(copy, name)
                status = os.stat(real)
                if os.path.exists(copy):
                    continue
                if os.path.isdir(real):
                    os.mkdir(copy)
                    os.chmod(copy, status.st_mode | 0o700)
                elif os.path.isfile(real) and _is_foreign(real) and status.st_size < min(_SMALL_BYTES, bytes_left):
                    shutil.copy2(real, copy)
                    bytes_left -= status.st_size


def _foreign_below(folder: str) -> Iterator[str]:
    left, waiting = _MOST_ENTRIES, collections.deque([folder])
    while waiting and left > 0:
        with contextlib.suppress(OSError), os.scandir(waiting.popleft()) as entries:
            for entry in entries:
                if (left := left - 1) < 0:
                    break
                if entry.is_dir() and entry.name != ".git":
                    waiting.append(entry.path)
                if entry.is_symlink() or _is_foreign(entry.path):
                    yield os.path.realpath(entry.path)


def _is_foreign(path: str) -> bool:
    status = os.lstat(path)
    return (status.st_uid, status.st_gid) != (os.geteuid(), os.getegid()) and os.access(path, os.W_OK)
