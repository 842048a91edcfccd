"""A value that comes from the command line is changed there."""

import ast
import json
from collections.abc import Collection

from syncscope.fixes.change import Option
from syncscope.fixes.writing import Request
from syncscope.source import syntax
from syncscope.source.settings import Value


def changed(request: Request, key: str, old: object, value: Value) -> Option | None:
    """For a flag that the command has: `--workers 2`, `-j2`, `--data.workers=2` or `data.workers=2`."""
    declaration = _declaration(request, key)
    return changed_in(request.words, key, value, _spellings(declaration) if declaration else (), old)


def changed_in(
    words: tuple[str, ...], key: str, value: Value, spellings: Collection[str] = (), old: object = ...
) -> Option | None:
    """The last mention counts. With `old`, it must have given that value."""
    for at in range(len(words) - 1, 0, -1):
        word, following = words[at], words[at + 1 : at + 2]
        flag, sign, given = word.partition("=")
        if word[:2] in spellings and word[2:].isdigit():
            flag, sign, given = word[:2], "", word[2:]
        is_named = flag.lstrip("+-").rpartition(".")[2].replace("-", "_") == key and (sign or flag.startswith("--"))
        if flag not in spellings and not is_named:
            continue
        if given:
            found = Option((word,), () if value is None else (f"{flag}{sign}{_word(value)}",))
        elif following and not following[0].startswith("-"):
            found, given = Option((word, *following), () if value is None else (word, _word(value))), following[0]
        else:
            return Option((word,), ()) if isinstance(value, bool) and old is not value else None
        if old is ... or given.lower() == str(old).lower():
            return found
    return None


def added(request: Request, key: str, value: Value) -> Option | None:
    """For a flag that the program declares to argparse, and that the command leaves at its default."""
    if (declaration := _declaration(request, key)) is None or not request.words:
        return None
    flag = max(_spellings(declaration), key=len)
    action = syntax.keyword(declaration, "action")
    if action is None:
        # bool("False") is True.
        return None if value is False else Option((), (flag, _word(value)))
    switches_to = {"store_true": True, "store_false": False}.get(str(syntax.literal(action)), True)
    return Option((), (flag,)) if value is switches_to else None


def appended(flag: str, value: Value) -> Option:
    return Option((), (flag, _word(value)))


def _word(value: Value) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _declaration(request: Request, key: str) -> ast.Call | None:
    for file in request.sources("add_argument"):
        for call in file.calls:
            if syntax.method(call) == "add_argument" and (spellings := _spellings(call)):
                first = next((each for each in spellings if each.startswith("--")), spellings[0])
                name = syntax.literal(syntax.keyword(call, "dest"))
                if (first.lstrip("-").replace("-", "_") if name is ... else name) == key:
                    return call
    return None


def _spellings(declaration: ast.Call) -> list[str]:
    return [each for each in map(syntax.literal, declaration.args) if isinstance(each, str) and each.startswith("-")]
