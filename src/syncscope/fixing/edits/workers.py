"""More loader workers, or ones that outlive an epoch."""

import ast
import math
import sys

from syncscope.fixing import syntax
from syncscope.fixing.changes import Change, DeclinedError, Edit, Request, set_keyword
from syncscope.fixing.flow import makers
from syncscope.fixing.loaders import LOADERS, Samples, check_arguments, samples_of
from syncscope.fixing.project import Project

_MOST_WORKERS = 8
_RANDOM = (
    r"(?i)rand(?!om\.seed)|rng|shuffle|choice|augment|jitter|noise|uniform|normal\b|multinomial|bernoulli|dropout"
    r"|sampl(er|e\()"
)
_SHARED = r"self\.\w+ = [\w.]*open\(|h5py|lmdb|sqlite|connect\(|get_worker_info|\bglobal\b|\bnext\("
_CHANGES = ("append", "add", "pop", "popleft", "update", "extend", "setdefault", "seek", "insert", "remove")
_DRAWS = ("random", "integers", "randint", "choice", "normal", "uniform", "permutation", "shuffle", "standard_normal")


def add_workers(request: Request) -> Edit:
    parameters = request.finding.fix_parameters
    return more_workers(
        request.project, _loader(request), float(parameters.get("factor", 2)), parameters.get("workers")
    )


def more_workers(project: Project, loader: ast.Call, factor: float, needed: str | None = None) -> Edit:
    samples, given = _checked(project, loader), syntax.keyword(loader, "num_workers")
    present = syntax.literal(given) if given else 0
    present = present if isinstance(present, int) else 0
    wanted = min(max(int(needed or 0), math.ceil(present * factor), 2), _MOST_WORKERS)
    if wanted <= present:
        raise DeclinedError(f"the loader has {present} workers; make its samples cheaper")
    is_forked = sys.platform == "linux" and sys.version_info < (3, 14) and not project.mentions("spawn|forkserver")
    if not present and not is_forked:
        raise DeclinedError("new workers would import the script again and need a data set that can be pickled")
    is_random = samples.mention(_RANDOM)
    gives_up = "Random augmentations draw other numbers." if is_random else ""
    changes = set_keyword(loader, "num_workers", str(wanted))
    return Edit(f"Load with {wanted} workers", changes, gives_up, is_random, may_cost=True)


def keep_workers(request: Request) -> Edit:
    project = request.project
    changes: list[Change] = []
    for loader in project.calls_of(*LOADERS):
        # With none, DataLoader refuses the option.
        if isinstance(count := syntax.literal(syntax.keyword(loader, "num_workers")), int) and count > 0:
            _checked(project, loader)
            changes += set_keyword(loader, "persistent_workers", "True")
    if not changes:
        raise DeclinedError("no DataLoader has a fixed number of workers above zero")
    # Each start of workers draws a seed, so all later draws are others.
    is_random = bool(project.mentions(_RANDOM))
    gives_up = "From the second epoch on, shuffling and augmentations draw other numbers." if is_random else ""
    return Edit("Keep the workers between epochs", changes, gives_up, is_random)


def _loader(request: Request) -> ast.Call:
    project = request.project
    loaders = project.calls_of(*LOADERS)
    if len(loaders) > 1 and request.line:
        header = request.line.iter if isinstance(request.line, ast.For) else request.line
        named = {each for name in syntax.nodes(header, ast.Name) for each in makers(project, name)}
        loaders = [each for each in loaders if each in named] or loaders
    if len(loaders) > 1:
        loaders = [each for each in loaders if syntax.literal(syntax.keyword(each, "shuffle")) is True]
    if len(loaders) != 1:
        raise DeclinedError("the source does not show which DataLoader it is")
    return loaders[0]


def _checked(project: Project, loader: ast.Call) -> Samples:
    """Each worker has a copy of the data set, so that must be the same whoever asks it for a sample, and when."""
    check_arguments(loader)
    samples = samples_of(project, loader)
    if not samples.is_known:
        raise DeclinedError("the data set may be an IterableDataset, of which each worker would give every sample")
    if samples.use_gpu:
        raise DeclinedError("the data set may use the GPU, which a worker cannot")
    inner = [node for each in samples.per_sample for node in ast.walk(each)]
    draws = [syntax.receiver(each) for each in inner if syntax.method(each) in _DRAWS and not project.name_of(each)]
    if any(not syntax.is_inside(maker, syntax.scope_of(each)) for each in draws for maker in makers(project, each)):
        raise DeclinedError("the data set has a random generator of its own, whose numbers each worker would repeat")
    if samples.mention(_SHARED, anywhere=True):
        raise DeclinedError("the data set holds files or state that workers may not be able to share")
    if any(_changes_state(node) for node in inner):
        raise DeclinedError("the data set changes as it is used, and each worker would change only its own copy")
    classes = {syntax.class_of(each) for each in samples.per_sample} - {None}
    fields = {each.attr for each in inner if isinstance(each, ast.Attribute) and syntax.class_of(each) in classes}
    for each in project.attributes:
        if each.attr in fields and syntax.is_binding(each) and ast.unparse(each.value) != "self":
            raise DeclinedError(f"line {each.lineno} may change the data set, which running workers would not see")
    return samples


def _changes_state(node: ast.AST) -> bool:
    function = syntax.scope_of(node)
    if getattr(function, "name", "__init__") == "__init__":
        return False
    if isinstance(node, ast.Attribute | ast.Subscript) and syntax.is_binding(node):
        changed: ast.expr = node
    elif syntax.method(node) in _CHANGES:
        changed = syntax.receiver(node)
    else:
        return False
    while isinstance(changed, ast.Attribute | ast.Subscript):
        changed = changed.value
    return isinstance(changed, ast.Name) and (changed.id == "self" or syntax.owner_of(changed) is not function)
