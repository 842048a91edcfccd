"""The catalogue of known places, with the entries that the project's settings add."""

from functools import partial
from pathlib import Path

from syncscope.catalogue import Catalogue, load_catalogue
from syncscope.errors import FileError
from syncscope.graph.attribution.libraries import is_library
from syncscope.support.pyproject import find_table


def catalogue(keeps_folders: bool) -> Catalogue:
    return load_catalogue(_own_files(), is_library=partial(is_library, keeps_folders=keeps_folders))


def _own_files() -> list[Path]:
    try:
        found = find_table(Path.cwd())
    except (FileError, OSError):
        return []  # A broken file of some other project must not stop an analysis. `check` reports it.
    if found is None or not isinstance(found[1], dict):
        return []
    file, listed = found[0], found[1].get("catalogue", [])
    if not isinstance(listed, list) or not all(isinstance(each, str) for each in listed):
        raise FileError(str(file), 'tool.syncscope.catalogue must be a list of paths, such as ["syncs.toml"]')
    return [file.parent / each for each in listed]
