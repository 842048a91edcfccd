import ast
import subprocess

import pytest

from syncscope.errors import FileError
from syncscope.source import editing, scopes, syntax, values
from syncscope.source.edits import DeclinedError, OverlapError
from syncscope.source.imports import with_imported
from syncscope.source.patch import hunks
from syncscope.source.project import Project


@pytest.fixture
def parse(tmp_path):
    def parse(text):
        (tmp_path / "train.py").write_bytes(text.encode())
        project = Project(tmp_path)
        file = project.python(tmp_path / "train.py")
        return file, lambda *edits: project.edited(edits)[file.path]

    return parse


def test_edits_nest_in_any_order(parse):
    file, edited = parse("for x in batches:\n    y = model(x.to(device))  # Forward\n")
    outer, upload = file.calls
    statement = syntax.statement_of(outer)
    edits = [
        editing.add_argument(upload, "non_blocking=True"),
        editing.called_through(outer, "compiled"),
        editing.replace(outer, outer, ".float()"),
        editing.enclose("with autocast:", statement),
        editing.insert_after(statement, "done()"),
    ]
    call = "compiled(model, x.to(device, non_blocking=True)).float()"
    wanted = f"for x in batches:\n    with autocast:\n        y = {call}  # Forward\n    done()\n"
    assert edited(*edits) == edited(*edits[::-1]) == edited(*edits, *edits) == wanted


def test_two_edits_of_one_text_are_refused(parse):
    file, edited = parse("y = f(g(x))\n")
    with pytest.raises(OverlapError, match=r"line 1 of train\.py"):
        edited(editing.replace(file.calls[0], "1"), editing.replace(file.calls[1], "2"))


def test_a_file_keeps_its_mark_line_ends_tabs_and_strings(parse):
    file, edited = parse('\ufeffif ready:\r\n\tprint("é", """a\r\n b""", f(x))')
    call = file.calls[1]
    assert edited(editing.enclose("if often:", syntax.statement_of(call)), editing.add_argument(call, "n=1")) == (
        '\ufeffif ready:\r\n\tif often:\r\n\t\tprint("é", """a\r\n b""", f(x, n=1))'
    )


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("f()", "f(n=1)"),
        ("f((a), )", "f((a), n=1, )"),
        ("f(a for a in b)", "f((a for a in b), n=1)"),
        ("f(\n    a,  # (First)\n)", "f(\n    a,  # (First)\n    n=1,\n)"),
    ],
)
def test_an_argument_is_added_in_the_calls_own_style(before, after, parse):
    file, edited = parse(before)
    assert edited(editing.add_argument(file.calls[0], "n=1")) == after


def test_a_line_with_two_statements_is_left_alone(parse):
    file, _ = parse("a(); b()\n")
    with pytest.raises(DeclinedError, match="one statement of its own"):
        editing.remove(file.tree.body[0])


def test_a_syntax_error_names_its_file_and_line(parse):
    with pytest.raises(FileError, match=r"train\.py.*line 2 has a syntax error"):
        parse("x = 1\ny = (\n")


def test_names_go_by_scope(parse):
    file, _ = parse("import torch as t\ndef f(t):\n    t.ones()\nt.zeros([t.eye() for t in []])\n")
    assert [scopes.name_of(call) for call in file.calls] == ["", "torch.zeros", ""]


@pytest.mark.parametrize(
    ("code", "value"),
    [
        ("a = 1\nb = a\nf(b)", "1"),
        ("b = 1\nb = 2\nf(b)", "2"),
        ("b = 1\nif c:\n    b = 2\nf(b)", "b"),
        ("b = 1\nwhile c:\n    f(b)\n    b = 2", "b"),
        ("class A:\n    def m(self):\n        self.b = 3\n    def n(self):\n        f(self.b)", "3"),
    ],
)
def test_a_value_is_followed_only_while_it_is_certain(code, value, parse):
    assert ast.unparse(values.value_of(parse(code)[0].calls[0].args[0])) == value


def test_imports_are_followed_inside_the_project_alone(tmp_path):
    texts = {
        "train.py": "import os, lab.data as data\nfrom lab import (\n    model,  # The net\n)\nimport outside\n",
        "lab/data.py": "from .. import shared\nfrom .tools import tool\n",
        "lab/model.py": "",
        "lab/tools/__init__.py": "",
        "shared.py": "",
        "unused.py": "",
    }
    root = tmp_path / "project"
    for name, text in texts.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    (tmp_path / "elsewhere.py").touch()
    (root / "outside.py").symlink_to(tmp_path / "elsewhere.py")
    found = with_imported(Project(root), [root / "train.py"])
    assert {each.relative_to(root).as_posix() for each in found} == texts.keys() - {"unused.py"}


def test_the_hunk_of_a_new_file_says_so(tmp_path):
    old, new = tmp_path / "train.py", tmp_path / "helper.py"
    found = hunks(tmp_path, {old: ""}, {old: "x = 1\n", new: "y = 2\n"})
    assert [(each.file, each.new_file) for each in found] == [("train.py", False), ("helper.py", True)]


def test_git_takes_the_diff_with_a_new_file_and_no_last_newline(parse, tmp_path):
    file, _ = parse("f()")
    edits = [editing.add_argument(file.calls[0], "1"), editing.new_file(tmp_path / "my helper.py", "x = 1\n")]
    subprocess.run(["git", "apply"], input=Project(tmp_path).diff(edits).encode(), cwd=tmp_path, check=True)
    assert [(tmp_path / name).read_text() for name in ("train.py", "my helper.py")] == ["f(1)", "x = 1\n"]
