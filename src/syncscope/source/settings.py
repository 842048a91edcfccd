"""Keys of YAML, JSON and TOML files. An edit changes one value or adds one key, and keeps all comments."""

import json
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from syncscope.errors import FileError
from syncscope.source.edits import DeclinedError, Edit, length_in_common

SUFFIXES = (".yaml", ".yml", ".json", ".toml")

Key = tuple[str | int, ...]
Value = bool | int | float | str | dict[str, bool] | None


def tables(path: Path, text: str) -> Iterator[tuple[Key, dict[str, Any]]]:
    """Each mapping in the file, with the keys that lead to it. Raises FileError."""
    import yaml

    try:
        text = text.removeprefix("\ufeff")
        data = {".toml": tomllib.loads, ".json": json.loads}.get(path.suffix, yaml.safe_load)(text)
    except (ValueError, RecursionError, yaml.YAMLError) as error:
        raise FileError(str(path), f"cannot parse it ({str(error).splitlines()[0]})") from None
    pending: list[tuple[Key, Any]] = [((), data)]
    seen = set()  # YAML's aliases can repeat a value, or make a circle.
    for key, value in pending:
        if isinstance(value, dict | list) and id(value) not in seen:
            seen.add(id(value))
            pending += [
                ((*key, name), each) for name, each in (value.items() if isinstance(value, dict) else enumerate(value))
            ]
            if isinstance(value, dict):
                yield key, value


def set_key(path: Path, text: str, table: Key, name: str, value: Value) -> Edit:
    return (_in_toml if path.suffix == ".toml" else _in_yaml)(path, text, table, name, value)


def _in_yaml(path: Path, text: str, table: Key, name: str, value: Value) -> Edit:
    """JSON is YAML too, but for its tabs."""
    import yaml

    try:
        node: Any = yaml.compose(text.replace("\t", " ") if path.suffix == ".json" else text, yaml.SafeLoader)
        for part in table:
            is_list = isinstance(node, yaml.SequenceNode)
            node = node.value[part] if is_list else {key.value: each for key, each in node.value}[str(part)]
    except (yaml.YAMLError, KeyError, TypeError):
        raise DeclinedError(f"{path.name} does not itself hold {'.'.join(map(str, table))}") from None
    written = json.dumps(value)
    for key, old in node.value:
        if key.value == name:
            # An alias has the place of its anchor, and other keys share that value.
            if old.start_mark.index < key.end_mark.index or text[old.start_mark.index : old.end_mark.index][:1] == "&":
                raise DeclinedError(f"{name} in {path.name} shares its value with another key; change it by hand")
            return Edit(path, old.start_mark.index, old.end_mark.index, (" " * (not old.value) + written,))

    entry = f"{json.dumps(name) if path.suffix == '.json' else name}: {written}"
    if not node.value:
        return Edit(path, node.start_mark.index, node.end_mark.index, (f"{{{entry}}}",))
    key, last = node.value[-1]
    newline = "\r\n" if "\r\n" in text else "\n"
    margin = text[text.rfind("\n", 0, key.start_mark.index) + 1 : key.start_mark.index]
    is_own = last.start_mark.index >= key.end_mark.index
    if node.flow_style and is_own:
        gap = " " if margin.strip() else newline + margin
        return Edit(path, last.end_mark.index, last.end_mark.index, (f",{gap}{entry}",))
    if node.flow_style:
        return Edit(path, key.start_mark.index, key.start_mark.index, (f"{entry}, ",))
    margin = " " * len(margin)
    if is_own and isinstance(last, yaml.ScalarNode) and last.style not in ("|", ">"):
        end = last.end_mark.index + len(text[last.end_mark.index :].partition("\n")[0].rstrip("\r"))
        return Edit(path, end, end, (f"{newline}{margin}{entry}",))
    return Edit(path, key.start_mark.index, key.start_mark.index, (f"{entry}{newline}{margin}",))


def _in_toml(path: Path, text: str, table: Key, name: str, value: Value) -> Edit:
    import tomlkit

    if value is None:
        raise DeclinedError(f"remove {name} from {path.name}")
    document = tomlkit.parse(text)
    found: Any = document
    for part in table:
        found = found[part]
    found[name] = value
    new = tomlkit.dumps(document)
    start = length_in_common(text, new)
    same_end = length_in_common(text[start:][::-1], new[start:][::-1])
    return Edit(path, start, len(text) - same_end, (new[start : len(new) - same_end],))
