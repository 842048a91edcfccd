"""The user's own source: a script, and the files of the project that it imports."""

import ast
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path

from syncscope.errors import FileError
from syncscope.fixing import syntax
from syncscope.fixing.files import is_editable, read_source

Definition = syntax.Function | ast.ClassDef

_SAME = {
    "pytorch_lightning": "lightning",
    "lightning.pytorch": "lightning",
    "torch.utils.data.dataloader": "torch.utils.data",
    "torch.utils.data.dataset": "torch.utils.data",
    "torch.distributions.normal": "torch.distributions",
}


class Source:
    def __init__(self, path: Path, text: str) -> None:
        self.path, self.text = path, text
        try:
            with warnings.catch_warnings(action="ignore"):
                self.tree = ast.parse(text.removeprefix("\ufeff"))
        except (SyntaxError, ValueError, RecursionError) as error:
            raise FileError(str(path), f"this Python cannot parse it ({error})") from None
        syntax.link_parents(self.tree)
        vars(self.tree)["source"] = self

    @cached_property
    def imports(self) -> dict[str, str]:
        """What each imported name stands for. Relative ones keep their dots."""
        return dict(self.imported())

    def imported(self) -> Iterator[tuple[str, str]]:
        for node in ast.walk(self.tree):
            if isinstance(node, ast.Import):
                for each in node.names:
                    yield each.asname or each.name, each.name
                    if not each.asname:
                        yield (top := each.name.partition(".")[0]), top
            elif isinstance(node, ast.ImportFrom):
                home = "." * node.level + (f"{node.module}." if node.module else "")
                yield from ((each.asname or each.name, home + each.name) for each in node.names)

    def statement_at(self, line: int) -> ast.stmt | None:
        holding = [each for each in syntax.nodes(self.tree, ast.stmt) if each.lineno <= line <= (each.end_lineno or 0)]
        return holding[-1] if holding else None


def source_of(node: ast.AST) -> Source:
    source: Source = vars([node, *syntax.ancestors(node)][-1])["source"]
    return source


def text_of(node: ast.AST) -> str:
    """As it is written, if that takes one line."""
    written = ast.get_source_segment(source_of(node).text.removeprefix("\ufeff"), node)
    return written if written and "\n" not in written else ast.unparse(node)


class Project:
    """`files` begins with the script. `edited` is text that stands in for files on disk."""

    def __init__(self, root: Path, files: Iterable[Path], edited: Mapping[Path, str], most_files: float) -> None:
        self.root = root
        self.sources: dict[Path, Source] = {}
        self._names: dict[ast.AST, str] = {}
        self._files: dict[tuple[Source, str], tuple[Path, str] | None] = {}
        pending = list(files)
        self._homes = (pending[0].parent, root, root / "src")
        for path in pending:
            if path not in self.sources:
                if len(self.sources) >= most_files:
                    raise FileError(str(pending[0]), f"it imports more than {most_files} files of the project")
                source = self.sources[path] = Source(path, edited[path] if path in edited else read_source(path))
                pending += [found[0] for _, name in source.imported() if (found := self._split(source, name))]
        self.script = next(iter(self.sources.values()))

    @cached_property
    def calls(self) -> list[ast.Call]:
        return [call for source in self.sources.values() for call in syntax.nodes(source.tree, ast.Call)]

    @cached_property
    def attributes(self) -> list[ast.Attribute]:
        return [each for source in self.sources.values() for each in syntax.nodes(source.tree, ast.Attribute)]

    @cached_property
    def classes(self) -> list[ast.ClassDef]:
        return [each for source in self.sources.values() for each in syntax.nodes(source.tree, ast.ClassDef)]

    @cached_property
    def _code(self) -> str:
        return "\n".join(ast.unparse(source.tree) for source in self.sources.values())

    def mentions(self, pattern: str) -> str:
        """The first match outside comments, where strings have single quotes; or nothing."""
        return found[0] if (found := re.search(pattern, self._code)) else ""

    def calls_of(self, *names: str) -> list[ast.Call]:
        return [call for call in self.calls if self.name_of(call) in names]

    def name_of(self, node: ast.AST) -> str:
        """The dotted name, by imports and aliases, of a reference or of what a call calls. Else empty."""
        if node not in self._names:
            self._names[node] = self._dotted(node.func if isinstance(node, ast.Call) else node, 0)
        return self._names[node]

    def member(self, node: ast.AST) -> tuple[Source, str] | None:
        """The project's file and the name in it that a reference stands for."""
        source, name = source_of(node), self._dotted(node, 0)
        if name.partition(".")[0] not in {each.partition(".")[0] for each in source.imports.values()}:
            return None
        for _ in range(5):  # A package may pass on what it imports.
            if not name or not (found := self._split(source, name)) or found[0] not in self.sources:
                return None
            source, name = self.sources[found[0]], found[1]
            if name not in source.imports:
                return source, name
            name = source.imports[name]
        return None

    def definition(self, node: ast.AST) -> Definition | None:
        """Of the project's own function or class that a reference names."""
        if found := self.member(node):
            scopes, name = [found[0].tree], found[1]
        elif isinstance(node, ast.Name):
            scopes, name = [source_of(node).tree], node.id
        else:
            return None
        inner = [each for each in syntax.ancestors(node) if isinstance(each, syntax.Function) and not found]
        defined = [each for scope in (*inner, *scopes) for each in scope.body if isinstance(each, Definition)]
        return next((each for each in defined if each.name == name), None)

    def lineage(self, own: ast.ClassDef) -> tuple[list[ast.ClassDef], list[str]]:
        """The class with its bases in the project, and the names of its other bases."""
        classes, foreign = [own], []
        for each in classes:
            for base in each.bases:
                base = base.value if isinstance(base, ast.Subscript) else base
                if not isinstance(found := self.definition(base), ast.ClassDef):
                    foreign.append(self.name_of(base))
                elif found not in classes:
                    classes.append(found)
        return classes, foreign

    def _dotted(self, node: ast.AST, depth: int) -> str:
        name = ""
        if isinstance(node, ast.Attribute):
            name = f"{base}.{node.attr}" if (base := self._dotted(node.value, depth)) else ""
        elif isinstance(node, ast.Name):
            bindings = [each for each in syntax.occurrences(node) if syntax.is_binding(each)]
            if not bindings:
                name = source_of(node).imports.get(node.id, node.id)
            elif len(bindings) == 1 and depth < 5 and (value := syntax.assigned_value(bindings[0])):
                name = self._dotted(value, depth + 1)
        return _SAME.get(name) or next(
            (new + name.removeprefix(old) for old, new in _SAME.items() if name.startswith(f"{old}.")), name
        )

    def _split(self, source: Source, name: str) -> tuple[Path, str] | None:
        """A dotted name as a file of the project, and the rest."""
        if (key := (source, name)) not in self._files:
            level, parts = len(name) - len(name.lstrip(".")), name.lstrip(".").split(".")
            homes = source.path.parents[level - 1 : level] if level else self._homes
            candidates = (
                (file, ".".join(parts[length:]))
                for length in range(len(parts), 0 if not level else -1, -1)
                for home in homes
                for file in (
                    Path(f"{home.joinpath(*parts[:length])}.py"),
                    home.joinpath(*parts[:length], "__init__.py"),
                )
            )
            self._files[key] = next(((f.resolve(), rest) for f, rest in candidates if is_editable(f, self.root)), None)
        return self._files[key]
