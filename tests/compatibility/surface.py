"""Lists all that a program can rely on in the syncscope that is installed, one fact a line."""

import importlib
import inspect
import re
import tomllib
from pathlib import Path

import click
import msgspec

import syncscope
from syncscope.cli import main
from syncscope.rules import RULES

TRACE = Path(__file__).parents[2] / "traces/two_sites/before.stack.pt.trace.json.gz"
_DOCUMENTS = {
    "findings.document": ["Report"],
    "findings.answers": ["WhatIf", "CriticalPath", "Scaling"],
    "findings.bench": ["Bench"],
    "findings.fixes": ["Fixed"],
    "gate.result": ["GateResult"],
    "gate.diff": ["Diff"],
    "gate.settings": ["Settings"],
    "watch.entries": ["Index"],
}


def commands():
    context = click.Context(main)
    for name in main.list_commands(context):
        yield f"command {name}"
        command = main.get_command(context, name)
        for at, argument in enumerate(each for each in command.params if isinstance(each, click.Argument)):
            yield f"command {name} argument {at}{' repeats' * (argument.nargs < 0)}"
            if argument.nargs < 0 and name in ("run", "fix"):  # A command is also a script and its arguments.
                yield from (f"command {name} argument {at}", f"command {name} argument {at + 1} repeats")
        for option in (each for each in command.params if isinstance(each, click.Option)):
            facts = ["is a flag" if option.is_flag else "takes a value"]
            facts += ["repeats"] * option.multiple + ["is optional"] * (not option.required)
            facts += [f"takes {choice}" for choice in getattr(option.type, "choices", ())]
            facts += [f"reads {option.envvar}"] * bool(option.envvar)
            yield from (
                f"command {name} {flag} {fact}" for flag in option.opts + option.secondary_opts for fact in facts
            )
    yield from (f"command explain {rule}" for rule in RULES)


def routes():
    from syncscope.web.uploads import create_upload_app

    for rule in create_upload_app(None, None, None, 1).url_map.iter_rules():
        if not rule.rule.startswith("/internal/"):
            yield from (f"route {method} {re.sub('<.*?>', 'ID', rule.rule)}" for method in rule.methods)


def python():
    from syncscope.inside.recorder import Capture

    report = syncscope.analyze(TRACE)
    named = {name: getattr(syncscope, name) for name in syncscope.__all__} | {"capture()": Capture}
    for name, value in named.items():
        yield f"python {name}"
        yield from _arguments(f"python {name}", value) if inspect.isfunction(value) else ()
        yield from _members(f"python {name}", value) if inspect.isclass(value) else ()
    for table in ("findings", "syncs", "events"):
        frame = getattr(report, table)
        yield from (f"python Report.{table} column {at} {column}" for at, column in enumerate(frame.columns))
        yield f"python Report.{table} index {frame.index.name}"
    graph = report.to_networkx()
    yield from (f"python Report.to_networkx node {key}" for _, node in graph.nodes(data=True) for key in node)
    yield from (f"python Report.to_networkx edge {key}" for *_, edge in graph.edges(data=True) for key in edge)
    yield from (f"python Report.to_networkx edge type {kind}" for *_, kind in graph.edges(data="type"))


def callbacks():
    """Both trainers' callbacks take these. Their own modules would import the trainers."""
    from syncscope.inside.recorder.callback import RecordingCallback

    yield from _arguments("callbacks", RecordingCallback)
    yield from _members("callbacks", RecordingCallback)


def documents():
    for module, names in _DOCUMENTS.items():
        for name in names:
            kind = msgspec.inspect.type_info(getattr(importlib.import_module(f"syncscope.{module}"), name))
            yield from _fields(f"documents {name}", kind)


def package():
    project = tomllib.loads((Path(syncscope.__file__).parents[2] / "pyproject.toml").read_text())["project"]
    yield from (f"package extra {name}" for name in project["optional-dependencies"])
    for group, points in {"scripts": project["scripts"], **project["entry-points"]}.items():
        yield from (f"package {group} {name}" for name in points)


def _members(prefix, kind):
    for name, member in vars(kind).items():
        if not name.startswith("_") or name in ("__enter__", "__exit__", "__getitem__", "_repr_html_"):
            yield f"{prefix}.{name}{'()' * inspect.isfunction(member)}"
            if inspect.isfunction(member) and not name.startswith("_"):
                yield from _arguments(f"{prefix}.{name}()", member)


def _arguments(prefix, function):
    parameters = inspect.signature(function).parameters.values()
    yield f"{prefix} requires {[each.name for each in parameters if each.default is each.empty]}"
    for at, each in enumerate(parameters):
        if each.kind != each.POSITIONAL_ONLY:
            yield f"{prefix} takes {each.name}"
        if each.kind != each.KEYWORD_ONLY:
            yield f"{prefix} takes {each.name} at {at}"


def _fields(prefix, kind, around=()):
    if getattr(kind, "cls", None) in around:
        return  # A finding holds findings.
    for inner in getattr(kind, "types", ()) or filter(None, [getattr(kind, "item_type", None)]):
        yield from _fields(prefix, inner, around)
    for field in getattr(kind, "fields", ()):
        yield f"{prefix}.{field.encode_name}"
        yield from _fields(f"{prefix}.{field.encode_name}", field.type, (*around, kind.cls))


PARTS = {"command": commands, "route": routes} | {
    each.__name__: each for each in (python, callbacks, documents, package)
}
