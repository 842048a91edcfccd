"""What the source tells of a DataLoader and its data set."""

import ast
import re
from dataclasses import dataclass, field

from syncscope.fixing import syntax
from syncscope.fixing.changes import DeclinedError
from syncscope.fixing.flow import origins
from syncscope.fixing.project import Project

LOADERS = ("torch.utils.data.DataLoader", "torch_geometric.loader.DataLoader")

_WRAPPERS = tuple(f"torch.utils.data.{name}" for name in ("Subset", "ConcatDataset", "random_split"))
_PLAIN_BASES = ("torch.utils.data.Dataset", "object", "typing.Generic")
_ON_GPU = re.compile(r"cuda|device")


@dataclass
class Samples:
    """The code that makes a loader's batches."""

    code: list[ast.AST] = field(default_factory=list)
    per_sample: list[ast.AST] = field(default_factory=list)  # Of that, what is not a constructor
    is_known: bool = True  # A map-style data set, all of whose code is here or is torch's own

    def mention(self, pattern: str | re.Pattern[str], *, anywhere: bool = False) -> bool:
        return any(re.search(pattern, ast.unparse(each)) for each in (self.code if anywhere else self.per_sample))

    @property
    def use_gpu(self) -> bool:
        return self.mention(_ON_GPU, anywhere=True)


def check_arguments(loader: ast.Call) -> None:
    if len(loader.args) > 3:
        raise DeclinedError(f"the DataLoader on line {loader.lineno} takes its options by position")


def samples_of(project: Project, loader: ast.Call) -> Samples:
    samples = Samples()
    pending = [loader.args[0] if loader.args else syntax.keyword(loader, "dataset") or loader]
    for dataset in pending:
        for node, _ in origins(project, dataset):
            name = project.name_of(node)
            own = project.definition(node.func) if isinstance(node, ast.Call) else None
            if isinstance(node, ast.Call) and name in _WRAPPERS and node.args:
                parts = node.args[0].elts if isinstance(node.args[0], ast.List) else node.args[:1]
                pending += [each for each in parts if each not in pending]
            elif name == "torch.utils.data.TensorDataset":
                _reach(project, node, samples.code)
            elif isinstance(node, ast.Call) and isinstance(own, ast.ClassDef):
                _add_class(project, node, own, samples)
            else:
                samples.is_known &= name.startswith("torchvision.datasets.")
                _reach(project, node, samples.per_sample)
    for option in ("collate_fn", "sampler", "batch_sampler", "worker_init_fn"):
        if given := syntax.keyword(loader, option):
            _reach(project, given, samples.per_sample)
    samples.code += samples.per_sample
    return samples


def _add_class(project: Project, made: ast.Call, own: ast.ClassDef, samples: Samples) -> None:
    classes, bases = project.lineage(own)
    members = [each for part in classes for each in part.body]
    functions = [each for each in members if isinstance(each, syntax.Function)]
    methods = {each.name for each in functions}
    samples.is_known &= "__getitem__" in methods and "__iter__" not in methods and {*bases} <= {*_PLAIN_BASES}
    samples.code += members
    for argument in (*made.args, *made.keywords):
        _reach(project, argument, samples.code)
    for function in functions:
        if function.name != "__init__":
            _reach(project, function, samples.per_sample)


def _reach(project: Project, start: ast.AST, found: list[ast.AST]) -> None:
    """Adds the code itself, the project's functions that it names, and what made the objects that it calls."""
    if start in found:
        return
    found.append(start)
    is_expression = not isinstance(start, ast.stmt)
    for node in ast.walk(start):
        if not isinstance(node, ast.Name | ast.Attribute) or syntax.is_binding(node):
            continue
        if definition := project.definition(node):
            _reach(project, definition, found)
        elif is_expression or getattr(syntax.parent(node), "func", None) is node:
            for origin, _ in origins(project, node):
                if isinstance(origin, ast.expr) and not syntax.is_inside(origin, start):
                    _reach(project, origin, found)
