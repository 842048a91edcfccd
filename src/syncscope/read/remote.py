"""Paths that fsspec opens."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from syncscope.errors import FileError, missing_extra

_URL = re.compile(r"(?:[a-z0-9]+::)*[a-z][a-z0-9+.-]+://", re.IGNORECASE)


def is_url(path: str) -> bool:
    return _URL.match(path) is not None


@contextmanager
def remote_errors(url: str) -> Iterator[None]:
    """Each storage library raises its own classes, for anything from a missing package to a refused login."""
    try:
        yield
    except FileNotFoundError:
        raise FileError(url, "no such file or folder") from None
    except Exception as error:
        raise FileError(url, str(error) or type(error).__name__) from error


def file_system(url: str) -> tuple[Any, str]:
    try:
        import fsspec
    except ImportError:
        raise missing_extra(f"Reading {url}", "cluster") from None
    with remote_errors(url):
        system, path = fsspec.core.url_to_fs(url)
    return system, path


def remote_files(url: str) -> list[str] | None:
    """The URLs of the files under a folder, or None if `url` is no folder."""
    system, inner = file_system(url)
    # In zip://job::file://ranks.zip, the path that grows is the first.
    first, chain, rest = url.partition("::") if "://" in url.partition("::")[0] else (url, "", "")
    with remote_errors(url):
        if system.isfile(inner) or not system.isdir(inner):
            return None
        prefix = inner.rstrip("/")
        names = [name[len(prefix) :].lstrip("/") for name in system.find(inner) if name.startswith(prefix)]
    return [f"{first if first.endswith('/') else first + '/'}{name}{chain}{rest}" for name in names]
