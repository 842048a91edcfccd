"""Adds a helper file to the user's project, and imports it."""

import ast
from collections.abc import Mapping, Sequence
from pathlib import Path

from syncscope.fixes.writing import Request
from syncscope.source import editing, syntax
from syncscope.source.edits import DeclinedError, Edit
from syncscope.source.python import PythonFile, file_of


def importing(request: Request, helper: Path, users: Mapping[ast.AST, Sequence[str]]) -> list[Edit]:
    """`users` has the first use in each file, and the names that it needs.

    The helper goes beside the script. If a package's module uses it, it goes into that package.
    """
    text = helper.read_text(encoding="utf-8")
    packages = [file_of(each).path.parent for each in users if _is_in_a_package(request, file_of(each))]
    top = request.project.root if _is_run_as_module(request) else request.main.path.parent
    path = next(iter(packages), top) / helper.name
    if request.project.exists(path) and request.project.text(path) != text:
        raise DeclinedError(f"the project has another {helper.name} already")
    edits = [] if request.project.exists(path) else [editing.new_file(path, text)]
    for node, names in users.items():
        file = file_of(node)
        if taken := {each.id for each in file.nodes if isinstance(each, ast.Name)} & {*names}:
            raise DeclinedError(f"{file.path.name} uses the name {min(taken)} already")
        if packages and file.path.parent == path.parent:
            module = f".{helper.stem}"
        elif path.is_relative_to(top) and all(map(str.isidentifier, parts := path.relative_to(top).parts[:-1])):
            module = ".".join([*parts, helper.stem])
        else:
            raise DeclinedError("the step is spread over several packages")
        line = f"from {module} import {', '.join(sorted(names))}"
        edits.append(editing.after_imports(file.tree, line, syntax.position(node)[0]))
    return edits


def _is_in_a_package(request: Request, file: PythonFile) -> bool:
    if any(isinstance(each, ast.ImportFrom) and each.level for each in file.tree.body):
        return True
    if _is_run_as_module(request):
        return file.path.parent != request.project.root
    return file.path.parent != request.main.path.parent and request.project.exists(file.path.with_name("__init__.py"))


def _is_run_as_module(request: Request) -> bool:
    return "-m" in request.words and not any(word.endswith(request.main.path.name) for word in request.words)
