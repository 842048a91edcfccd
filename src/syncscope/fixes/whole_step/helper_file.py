"""Adds a helper file to the user's project, and imports it."""

import ast
from collections.abc import Sequence
from pathlib import Path

from syncscope.fixes.writing import Request
from syncscope.source import editing, syntax
from syncscope.source.edits import DeclinedError, Edit
from syncscope.source.python import file_of


def importing(request: Request, node: ast.AST, helper: Path, names: Sequence[str]) -> list[Edit]:
    """The helper goes beside the script. For a module of a package it goes into that package."""
    file, text = file_of(node), helper.read_text(encoding="utf-8")
    script = request.main.path
    is_relative = any(isinstance(each, ast.ImportFrom) and each.level for each in file.tree.body)
    is_run_as_module = "-m" in request.words and not any(word.endswith(script.name) for word in request.words)
    if is_run_as_module:
        in_package = is_relative or file.path.parent != request.project.root
    else:
        in_package = file.path.parent != script.parent and request.project.exists(file.path.with_name("__init__.py"))
    in_package |= is_relative
    path = (file.path if in_package or is_run_as_module else script).with_name(helper.name)
    if request.project.exists(path) and request.project.text(path) != text:
        raise DeclinedError(f"the project has another {helper.name} already")
    taken = {each.id for each in file.nodes if isinstance(each, ast.Name)} & {*names}
    if taken:
        raise DeclinedError(f"{file.path.name} uses the name {min(taken)} already")
    line = f"from {'.' * in_package}{helper.stem} import {', '.join(sorted(names))}"
    added = [] if request.project.exists(path) else [editing.new_file(path, text)]
    return [*added, editing.after_imports(file.tree, line, syntax.position(node)[0])]
