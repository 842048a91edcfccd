"""What each statement was seen to do, itself or in what it calls."""

import ast
from collections import defaultdict
from collections.abc import Iterable
from typing import TypeVar

from syncscope.fixes.writing import Request
from syncscope.recorded.facts import Event, Stack, Transfer
from syncscope.source import syntax
from syncscope.source.python import text_of

UPDATES = {"optimizer", "scheduler", "unscale", "scaler_step", "scaler_update"}
_READS = {"item", "float", "int", "bool", "index", "format", "repr", "tolist", "numpy", "cpu"}
_Fact = TypeVar("_Fact", Event, Transfer)


class Evidence:
    def __init__(self, request: Request) -> None:
        self.request = request
        kinds = {"call", "backward", "zero_grad", "clip", "fetch", *UPDATES}
        seen = (each for step in request.known.steps for each in step if each.kind in kinds and each.stack)
        self.events = list({(each.kind, each.stack, each.grad_enabled): each for each in seen}.values())
        self.recurring = {each.stack for step in request.known.steps[-2:] for each in step}
        self._events = self._by_node(self.events)
        self._transfers = self._by_node(request.known.transfers)
        self._holders = {each.holder for each in self.events if each.kind in ("call", "optimizer", "scheduler")}

    def nodes_of(self, stack: Stack) -> list[ast.AST]:
        """Outermost first"""
        return [node for node in map(self.request.node_at, stack) if node]

    def events_in(self, node: ast.AST) -> list[Event]:
        return [each for inner in ast.walk(node) for each in self._events.get(inner, [])]

    def kinds_in(self, node: ast.AST) -> set[str]:
        return {each.kind for each in self.events_in(node)}

    def trains_in(self, node: ast.AST) -> bool:
        return any(each.kind == "call" and each.grad_enabled for each in self.events_in(node))

    def is_update(self, statement: ast.stmt) -> bool:
        kinds = self.kinds_in(statement)
        return isinstance(statement, ast.Expr) and bool(kinds) and kinds <= UPDATES

    def only_fetches(self, statement: ast.stmt) -> bool:
        """As `batch = next(batches)` does, also with a restart of the loader around it."""
        inner = syntax.nodes(statement, ast.stmt)
        is_plain = all(isinstance(each, ast.Assign | ast.AugAssign | ast.Try) for each in inner)
        return is_plain and self.kinds_in(statement) == {"fetch"}

    def transfers_in(self, node: ast.AST) -> list[tuple[ast.AST, Transfer]]:
        return [(inner, each) for inner in ast.walk(node) for each in self._transfers.get(inner, [])]

    def uploads_in(self, node: ast.AST) -> list[ast.AST]:
        return [
            inner
            for inner, each in self.transfers_in(node)
            if each.model is None and not _is_of_gpu(each)
            if each.target == "cuda"
            or (syntax.method(inner) in ("type", "type_as") and _arrays(each))
            or (each.operation == "sync" and _is_constructor(self.request.node_at(each.stack[-1])))
        ]

    def reads_in(self, node: ast.AST) -> list[Transfer]:
        """But for the checks of torch.distributions, which a setting turns off."""
        return [
            each
            for _, each in self.transfers_in(node)
            if (each.operation in _READS or each.target == "cpu") and _is_of_gpu(each) and not is_check(each)
            if not self.kinds_in(node) or not each.through  # A library may leave its own out of a capture.
        ]

    def host_arrays_in(self, node: ast.AST) -> set[str]:
        """The variables of its own lines that hold an array on the host."""
        return {
            name
            for _, each in self.transfers_in(node)
            if (last := self.request.node_at(each.stack[-1])) and syntax.is_inside(last, node)
            for name in _arrays(each)
        }

    def calls_a_metric(self, node: ast.AST) -> bool:
        called = (self.request.node_at(each.stack[-1]) for each in self.request.known.metrics if each.stack)
        return any(syntax.is_inside(each, node) for each in called if each)

    def is_holder(self, node: ast.AST) -> bool:
        """Whether it names a model, an optimizer or a scheduler."""
        return isinstance(node, ast.Name | ast.Attribute) and text_of(node) in self._holders

    def _by_node(self, facts: Iterable[_Fact]) -> dict[ast.AST, list[_Fact]]:
        found = defaultdict(list)
        for each in facts:
            for node in self.nodes_of(each.stack):
                found[node].append(each)
        return found


def is_check(transfer: Transfer) -> bool:
    """Whether torch's own Python code tests a tensor, as torch.distributions does with its arguments."""
    return transfer.through == "torch" and transfer.operation == "bool"


def is_upload(transfer: Transfer) -> bool:
    """A constructor such as torch.cuda.FloatTensor shows only as a sync."""
    return not _is_of_gpu(transfer) and (transfer.target == "cuda" or transfer.operation == "sync")


def _is_constructor(node: ast.AST | None) -> bool:
    return isinstance(node, ast.Call) and text_of(node.func).endswith("Tensor")


def _arrays(transfer: Transfer) -> list[str]:
    values = transfer.names.items()
    return [name for name, each in values if each.type == "numpy.ndarray" or (each.device == "cpu" and each.shape)]


def _is_of_gpu(transfer: Transfer) -> bool:
    return any((each.device or "").startswith("cuda") for each in transfer.values)
