"""What to run: arguments, variables and a folder."""

import contextlib
import io
import os
import shlex
import shutil
import sys
import tokenize
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from syncscope.errors import FileError, SyncscopeError
from syncscope.support.masking import mask_words, secrets_in

Sources = Mapping[Path, str | bytes | None]  # What the program finds in place of these files. None is no file.


@dataclass(frozen=True)
class Command:
    argv: tuple[str, ...]
    variables: Mapping[str, str] = field(default_factory=dict)  # Added to our own
    directory: Path = field(default_factory=Path.cwd)
    sources: Sources = field(default_factory=dict)
    revision: str | None = None  # Where `sources` come from, for the label
    implied: int = 0  # How many words at the start of `argv` the user did not type

    @classmethod
    def parse(
        cls,
        words: Sequence[str],
        is_module: bool = False,
        variables: Mapping[str, str] | None = None,
        directory: Path | None = None,
        sources: Sources | None = None,
    ) -> Self:
        """`words` is a script, a module or a program, and its arguments. NAME=VALUE may come first, as in a shell."""
        words, variables, directory = list(words), dict(variables or {}), directory or Path.cwd()
        while len(words) > 1 and "=" in words[0] and words[0].partition("=")[0].isidentifier():
            name, _, value = words.pop(0).partition("=")
            variables.setdefault(name, value)
        if not words:
            raise SyncscopeError("name a script or a command to run")
        sources = sources or {}
        if is_module:
            return cls((sys.executable, "-m", *words), variables, directory, sources, implied=1)
        laid = {os.path.realpath(directory / path): content for path, content in sources.items()}
        script = os.path.realpath(directory / words[0])
        if script not in laid:
            starter = _starter(words[0], directory, variables)
        elif (content := laid[script]) is None:
            starter = None
        else:
            starter = _file_starter(Path(words[0]), encoded(content), is_executable=False)
        if starter is None:
            if len(words) == 1 and " " in words[0].strip():  # The whole command in quotes, as hyperfine takes it
                return cls._parse_line(words[0], variables, directory, sources)
            raise FileError(mask_words(words)[0], "no such file or program")
        if not starter and (directory / words[0]).is_file() and os.sep not in words[0]:
            words[0] = os.path.join(os.curdir, words[0])
        return cls((*starter, *words), variables, directory, sources, implied=len(starter))

    @classmethod
    def _parse_line(cls, line: str, variables: Mapping[str, str], directory: Path, sources: Sources) -> Self:
        if set(line) & set("|&;<>$`*\n"):
            return cls(("sh", "-c", line), variables, directory, sources)
        try:
            return cls.parse(shlex.split(line), False, variables, directory, sources)
        except ValueError as error:
            raise SyncscopeError(f"the command cannot be split into words: {error}") from None

    @property
    def words(self) -> tuple[str, ...]:
        """As the user typed them."""
        return self.argv[self.implied :]

    @property
    def script(self) -> Path | None:
        """The first Python file that the command names."""
        paths = (self.directory / word for word in self.words if word.endswith(".py"))
        return next((path for path in paths if os.path.isfile(path)), None)

    @property
    def label(self) -> str:
        """For people to read, with secrets masked."""
        settings = mask_words([f"{name}={value}" for name, value in self.variables.items()])
        assigned = [f"{name}={_quote(value)}" for name, _, value in (setting.partition("=") for setting in settings)]
        words = " ".join(map(_quote, mask_words(self.words)))
        version = f"{self.revision}:{words}" if self.revision else f"{words} (edited)" if self.sources else words
        return " ".join([*assigned, version])

    @property
    def masked_words(self) -> tuple[str, ...]:
        """With the variables first. `parse` takes them, or a command line does."""
        return tuple(mask_words([*(f"{name}={value}" for name, value in self.variables.items()), *self.words]))

    @property
    def secrets(self) -> set[str]:
        return secrets_in(self.argv, self.variables)


def _quote(word: str) -> str:
    plain = word.replace("***", "x")
    return word if shlex.quote(plain) == plain else shlex.quote(word)


def _starter(name: str, directory: Path, variables: Mapping[str, str]) -> list[str] | None:
    """The words that must come before `name` to run it. None if there is nothing of that name."""
    path = directory / name
    if os.path.isfile(path):
        try:
            with path.open("rb") as file:
                first_line = file.readline(256)
        except OSError as error:
            raise FileError(name, error.strerror or "cannot be read") from None
        return _file_starter(path, first_line, os.access(path, os.X_OK))
    if os.path.isfile(path / "__main__.py"):
        return [sys.executable]
    return [] if shutil.which(name, path=search_path({**os.environ, **variables})) else None


def _file_starter(path: Path, head: bytes, is_executable: bool) -> list[str]:
    if path.suffix in (".py", ".pyc", ".pyz", ".zip"):
        return [sys.executable]
    if head.startswith(b"#!"):
        return [] if is_executable else os.fsdecode(head.splitlines()[0][2:]).split()
    if b"\0" in head or path.suffix in (".exe", ".bat", ".cmd"):
        return []
    return ["bash" if shutil.which("bash") else "sh"] if path.suffix in (".sh", ".bash") else [sys.executable]


def encoded(content: str | bytes) -> bytes:
    """Text as Python will read it back, by its own `coding` line."""
    if isinstance(content, bytes):
        return content
    data = content.encode(errors="surrogateescape")
    with contextlib.suppress(SyntaxError, UnicodeError):
        return content.encode(tokenize.detect_encoding(io.BytesIO(data).readline)[0].removesuffix("-sig"))
    return data


def search_path(environment: Mapping[str, str]) -> str:
    """The programs of syncscope's own environment come last, for when it is not activated."""
    folders = environment.get("PATH", os.defpath).split(os.pathsep)
    return os.pathsep.join(dict.fromkeys([*folders, os.path.dirname(sys.executable)]))
