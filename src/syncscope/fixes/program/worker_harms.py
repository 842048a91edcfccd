"""What goes wrong when a data set is read by workers, each of which has a copy of it."""

import ast
import re

from syncscope.fixes.change import Change
from syncscope.fixes.program import loaders, models
from syncscope.fixes.writing import Request
from syncscope.recorded.facts import Loader
from syncscope.source import scopes, syntax, values
from syncscope.source.edits import DeclinedError
from syncscope.source.python import file_of

_UNSEEN = "Workers do not see a change that is made to the data set, or to what it reads, during an epoch."
_KEPT = "Each batch that the program keeps holds a file open, and a process runs out at about 1,000."
_DRAWS = r"(?i)rand|rng|shuffle|choice|bernoulli|multinomial|uniform|normal[_(]"
_OPENS = r"open\(|h5py|lmdb|sqlite|connect\(|Client\(|Session\(|get_worker_info"


def check(change: Change, request: Request, loader: Loader) -> None:
    """Names each harm of more workers that the facts and the source do not rule out."""
    call = request.call_at(loaders.as_written(request, loader).origin.stack)
    # The recording shows a few samples. Another may take a branch that they did not.
    own = [each for found in models.classes(request, [loader.dataset]) for each in found.body]
    reading = [each for each in own if isinstance(each, ast.FunctionDef) and each.name != "__init__"]
    if loader.draws_random != () or any(re.search(_DRAWS, ast.unparse(each)) for each in reading):
        change.doubt("Random augmentations draw other numbers.")
        change.redraws = True
    if loader.iterable_style:
        change.doubt("An IterableDataset may give its samples in another order.")
    if loader.own_generator:
        change.doubt("Each worker repeats the numbers of the data set's own generator.", display_only=True)
    samplers = [str(loader.settings.get(name)) for name in ("sampler", "batch_sampler")]
    if not all(each == "None" or each.startswith("<torch.") for each in samplers):
        change.doubt("The sampler is asked for more batches ahead, so a change to it takes effect later.")
    stores = [node for each in reading for node in ast.walk(each) if syntax.is_binding(node)]
    if loader.changes_when_read is not False or any(ast.unparse(each).startswith("self.") for each in stores):
        change.doubt("What the data set notes as it is read, such as a cache or a count, stays in each worker's copy.")
    file, (start, end) = file_of(call), file_of(call).span(call)
    if change.options or any(each.path != file.path or not start <= each.start <= end for each in change.edits):
        change.doubt("Other loaders that share this setting get more workers too.")
    if not loaders.workers_of(loader):
        _check_first_workers(change, request, loader, call)


def _check_first_workers(change: Change, request: Request, loader: Loader, call: ast.Call) -> None:
    if loader.batch and loaders.holds_gpu_tensors(loader.batch):
        raise DeclinedError("the data set gives GPU tensors, which a worker cannot make")
    if request.known.environment.start_method not in ("", "fork"):
        if not _is_guarded(request, loader):
            raise DeclinedError("new workers would run the script again; put it under `if __name__ == '__main__':`")
        change.doubt("The data set must be one that can be pickled, and workers do not see globals that main() sets.")
    if loader.changes and not loader.changes_when_read:
        change.doubt(_UNSEEN, display_only=loader.epochs < 2)
    elif not _stays_as_made(request, call) or not all(_is_constant(request, each) for each in loader.reads):
        change.doubt(_UNSEEN)
    if loader.batches_kept or _may_keep_batches(request, loader):
        change.doubt(_KEPT, display_only=bool(loader.batches_kept))
    own = models.classes(request, [loader.dataset])
    makers = [each for found in own for each in found.body if getattr(each, "name", "") == "__init__"]
    is_known = bool(own) or loader.dataset.startswith("torchvision.")
    if not is_known or any(re.search(rf"self\.\w+ = .*({_OPENS})", ast.unparse(each)) for each in makers):
        change.doubt("Workers share the files and connections that the data set holds open, which can mix up reads.")


def _is_guarded(request: Request, loader: Loader) -> bool:
    places = [each for stack in loader.iterated for each in stack if each.function == "<module>"]
    tops = [request.node_at(each) for each in places]
    tests = [[each.test for each in syntax.ancestors(top) if isinstance(each, ast.If)] for top in tops if top]
    return all(any("__main__" in ast.unparse(test) for test in each) for each in tests)


def _stays_as_made(request: Request, call: ast.Call) -> bool:
    """Whether no line could change the data set: none uses it again, or changes what it was made from."""
    given = call.args[0] if call.args else syntax.keyword(call, "dataset")
    made = values.value_of(given) if given else None
    if not isinstance(made, ast.Call) or not isinstance(given, ast.Call | ast.Name):
        return False
    others = [each for each in scopes.occurrences(given) if each is not given] if isinstance(given, ast.Name) else []
    if any(not syntax.is_binding(each) and scopes.name_of(syntax.parent(each)) != "len" for each in others):
        return False
    passed = [each for part in (*made.args, *made.keywords) for each in syntax.nodes(part, ast.Name)]
    later = [use for each in passed for use in scopes.occurrences(each) if syntax.position(use) > syntax.position(call)]
    reached = [
        each
        for file in request.sources(r"\.dataset\b")
        for each in file.nodes
        if getattr(each, "attr", "") == "dataset"
    ]
    return not any(map(_may_change, later)) and all(scopes.name_of(syntax.parent(each)) == "len" for each in reached)


def _may_change(use: ast.AST) -> bool:
    if isinstance(syntax.parent(use), ast.AugAssign):
        return True
    while isinstance(above := syntax.parent(use), ast.Attribute | ast.Subscript) and above.value is use:
        use = above
    return syntax.is_binding(use) or (
        isinstance(above, ast.Call) and scopes.name_of(above) not in ("len", "range", "print")
    )


def _is_constant(request: Request, name: str) -> bool:
    """A global that is set once, to a number or a text."""
    name = name.rpartition(".")[2]
    named = [each for file in request.sources(rf"\b{re.escape(name)}\b") for each in file.nodes]
    sets = [
        each for each in named if getattr(each, "id", getattr(each, "attr", "")) == name and syntax.is_binding(each)
    ]
    return len(sets) == 1 and isinstance(syntax.literal(syntax.assigned_value(sets[0])), int | float | str)


def _may_keep_batches(request: Request, loader: Loader) -> bool:
    """On a path that did not run."""
    fetches = [request.node_at(stack[-1]) for stack in loader.iterated if stack]
    for loop in (syntax.statement_of(each) for each in fetches if each):
        batch = syntax.nodes(loop.target, ast.Name) if isinstance(loop, ast.For) else []
        batch = batch[1:] if isinstance(loop, ast.For) and scopes.name_of(loop.iter) == "enumerate" else batch
        kept = [
            each
            for call in syntax.nodes(loop, ast.Call)
            if syntax.method(call) in ("append", "extend", "put")
            for each in call.args
        ]
        roots = [
            syntax.root_of(part)
            for each in kept
            for part in getattr(each, "elts", [each])
            if syntax.method(part) not in ("item", "tolist", "clone")
        ]
        if any(binding in batch for root in roots for binding in values.stores(root)):
            return True
    return False
