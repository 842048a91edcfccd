"""Finds `[tool.syncscope]` in the project's pyproject.toml."""

from pathlib import Path
from typing import Any

from syncscope.errors import FileError


def find_table(start: Path) -> tuple[Path, Any] | None:
    """The nearest file that has the table, looking no higher than the repository's root."""
    for folder in (start, *start.parents):
        file = folder / "pyproject.toml"
        if file.is_file() and (table := read_table(file)) is not None:
            return file, table
        if (folder / ".git").exists():
            break
    return None


def read_table(file: Path) -> Any:
    import tomllib

    try:
        tools = tomllib.loads(file.read_text(encoding="utf-8-sig")).get("tool")
    except OSError as error:
        raise FileError(str(file), error.strerror or str(error)) from None
    except (tomllib.TOMLDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise FileError(str(file), f"not valid TOML ({error})") from None
    return tools.get("syncscope") if isinstance(tools, dict) else None
