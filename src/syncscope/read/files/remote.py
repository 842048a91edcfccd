"""Paths that fsspec opens."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from syncscope.errors import FileError, missing_extra
from syncscope.read.files.filenames import own_path

_URL = re.compile(r"(?:[a-z0-9]+::)*[a-z][a-z0-9+.-]+://", re.IGNORECASE)
_MOST_PAGES = 1000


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
    first = own_path(url)
    with remote_errors(url):
        if url.lower().startswith(("http://", "https://")):
            return _linked_files(system, url) if system.info(url).get("mimetype") == "text/html" else None
        if system.isfile(inner) or not system.isdir(inner):
            return None
        prefix = inner.rstrip("/")
        names = [name[len(prefix) :].lstrip("/") for name in system.find(inner) if name.startswith(prefix)]
    return [f"{first if first.endswith('/') else first + '/'}{name}{url[len(first) :]}" for name in names]


def _linked_files(system: Any, url: str) -> list[str]:
    """HTTP has no folders, only pages that link to what is under them."""
    pages, files = [url.rstrip("/") + "/"], []
    for page in pages:
        links = [link for link in system.ls(page, detail=False) if link.startswith(page) and len(link) > len(page)]
        links = [link for link in links if not re.search(r"[?#]|(?:^|/)\.", link[len(page) :])]
        files += [link for link in links if not link.endswith("/")]
        pages += [link for link in links if link.endswith("/") and link not in pages]
        if len(pages) > _MOST_PAGES:
            raise OSError(f"it links to more than the limit of {_MOST_PAGES:,} folders; name one further down")
    if not files:
        raise OSError("it is a web page that lists no files, so it cannot be read as a folder; name each trace's URL")
    return files
