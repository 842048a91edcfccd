"""Patches a program, on facts that are read off its text: each call does what its name says."""

import ast
import re

from syncscope.fixes.whole_step import writer
from syncscope.fixes.writing import Request
from syncscope.recorded.facts import Environment, Event, Facts, Place, Transfer, Value
from syncscope.source import syntax
from syncscope.source.project import Project

_EVENTS = {
    "call": r"(self\.)?(model|net\w*|critic|maker|agent\.get_\w+)",
    "fetch": r"next",
    "backward": r".*\.backward",
    "zero_grad": r".*\.zero_grad",
    "clip": r".*clip_grad_norm_",
    "optimizer": r"(self\.)?optimizer\w*\.step",
    "scheduler": r"(self\.)?scheduler\.step",
    "unscale": r"(self\.)?scaler\.unscale_",
    "scaler_step": r"(self\.)?scaler\.step",
    "scaler_update": r"(self\.)?scaler\.update",
}
_HOST, _GPU = (Value(type="torch.Tensor", device="cpu"),), (Value(type="torch.Tensor", device="cuda"),)


def facts_of(file, name, never=()):
    """`never` has words of the calls that did not run."""
    events, transfers = [], []
    for call in file.calls:
        text, stack = ast.unparse(call.func), _stack(name, call)
        if any(word in file.text.splitlines()[call.lineno - 1] for word in never):
            continue
        above = [each for each in syntax.ancestors(call) if isinstance(each, ast.With)]
        has_grad = not any("no_grad" in ast.unparse(each.items[0]) for each in above)
        for kind in (kind for kind, pattern in _EVENTS.items() if re.fullmatch(pattern, text)):
            holder = text if kind == "call" else text.rpartition(".")[0]
            events.append(Event(kind=kind, stack=stack, holder=holder, grad_enabled=has_grad))
        if syntax.method(call) in ("to", "to_device") and "_like" not in text:
            transfers.append(Transfer(stack=stack, operation="to", values=_HOST, target="cuda"))
        elif text == "Tensor":
            transfers.append(Transfer(stack=stack, operation="sync"))
        elif syntax.method(call) in ("item", "cpu"):
            transfers.append(Transfer(stack=stack, operation=syntax.method(call), values=_GPU))
    for node in syntax.nodes(file.tree, ast.Subscript):
        if (index := ast.unparse(node.slice)).endswith("_inds"):
            names = {index: Value(type="numpy.ndarray")}
            transfers.append(Transfer(stack=_stack(name, node), operation="sync", names=names))
    environment = Environment(device="cuda", versions={"torch": "2.11.0"})
    return Facts(environment=environment, steps=(tuple(events),), transfers=tuple(transfers))


def _stack(name, node):
    ends = {"end_line": node.end_lineno, "end_column": node.end_col_offset}
    return (Place(file=name, line=node.lineno, column=node.col_offset, **ends),)


def request_for(root, name="train.py", script=None, never=()):
    project = Project(root)
    facts = facts_of(project.python(root / name), name, never)
    return Request(project=project, files={name: root / name}, report=None, facts=facts, script=root / (script or name))


def patched(root, *args, **options):
    """The new text of each file."""
    request = request_for(root, *args, **options)
    return request.project.edited(writer.write(request).edits)
