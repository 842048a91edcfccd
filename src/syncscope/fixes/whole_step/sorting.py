"""Sorts a region's statements: the host's inputs go before the graph, and its reads and bookkeeping after it.

A statement that is not understood stays in its place. That is always right, since the helper runs the step eagerly
if a graph cannot hold it.
"""

import ast
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple

from syncscope.fixes.whole_step import branches, factors, gradient_inputs, variables
from syncscope.fixes.whole_step.evidence import Evidence
from syncscope.fixes.whole_step.regions import Region, leaves, refusal
from syncscope.source import scopes, syntax
from syncscope.source.python import text_of

_READS = ("item", "cpu", "tolist", "numpy")
_REPORTS = re.compile(r"print|(time|logging|wandb|mlflow)\..*|torch\.cuda\.synchronize")
_RECORDS = re.compile(r"append|extend|update|add|log.*|add_scalars?|info|debug|set_(postfix|description).*|write")
_EXITS = re.compile(r"\b(raise|assert|exit|quit)\b")
_CONDITIONAL = syntax.Comprehension | ast.Lambda | ast.IfExp | ast.BoolOp | ast.JoinedStr


class Input(NamedTuple):
    """An expression that is computed before the graph."""

    name: str
    function: str = ""  # That it goes through
    before: str = ""  # The code that follows it there
    inside: str = ""  # The code that follows its name in its old place


@dataclass
class Sorted:
    region: Region
    before: list[ast.stmt] = field(default_factory=list)
    inside: list[ast.stmt] = field(default_factory=list)  # The body of a `with` counts statement by statement.
    after: list[ast.stmt] = field(default_factory=list)
    inputs: dict[ast.expr, Input] = field(default_factory=dict)
    # Of a statement that goes after: the tensors that are computed in its old place, and their names and code
    outputs: dict[ast.stmt, dict[ast.expr, tuple[str, str]]] = field(default_factory=dict)
    arguments: dict[str, str] = field(default_factory=dict)  # The code for a variable that is passed in another form
    # Of a statement that goes after, from under an `if` that stays. Its test is among the inputs.
    branch_of: dict[ast.stmt, ast.If] = field(default_factory=dict)
    waits_for_update: bool = False


def sort(region: Region, evidence: Evidence) -> Sorted:
    return _Sorter(region, evidence).sorted


class _Sorter:
    def __init__(self, region: Region, evidence: Evidence) -> None:
        self._evidence, self.sorted = evidence, Sorted(region)
        self._counters = variables.counters(region.statements[0])
        self._names: set[str] = set()
        self._makers = gradient_inputs.makers(region.statements)
        result = self.sorted
        rest: list[ast.stmt] = []
        # What runs only under a test cannot move.
        guarded = [each for each in region.guard.body if each not in region.tail] if region.guard else []
        for each in (*branches.units([each for each in region.statements if each is not region.guard]), *guarded):
            if leaves(each):
                raise refusal(each, "jumps out of the step, or cannot move into a function")
            (result.before if each not in guarded and self._goes_before(each, rest) else rest).append(each)
        staying = [*guarded]
        while blocked := self._split(rest, staying):
            staying.append(blocked)
        for branch in dict.fromkeys(result.branch_of.values()):
            self._take_out(branch.test)
        for each in result.inside:
            if each not in guarded:
                self._take_out_inputs(each)
        self._pass_in_other_forms()
        only_updates = region.tail and all(map(self._evidence.is_update, region.tail))
        result.waits_for_update = bool((region.update or only_updates) and result.after) and not any(
            _EXITS.search(text_of(each)) or self._reads_training_state(each) for each in result.after
        )

    # ---- Before ----

    def _goes_before(self, statement: ast.stmt, earlier: list[ast.stmt]) -> bool:
        if self._evidence.only_fetches(statement):
            is_tied = self._changes(earlier, [statement]) or self._changes([statement], earlier)
            return not is_tied and not self._fetches(earlier)
        if not isinstance(statement, ast.Assign) or self._evidence.kinds_in(statement) or statement in self._makers:
            return False
        is_of_host = self._evidence.uploads_in(statement) or factors.draws_on_host(statement)
        is_number = variables.is_arithmetic(statement) and (
            variables.uses(statement, self._counters) or re.search(r"\b(size|shape|len)\b", text_of(statement))
        )
        is_free = not self._changes([statement], earlier)
        return bool(is_of_host or is_number) and is_free and self._is_independent(statement.value, earlier)

    def _changes(self, writers: Iterable[ast.stmt], users: Iterable[ast.AST]) -> bool:
        return variables.overlap(variables.written(*writers), self._mentioned(*users))

    def _fetches(self, statements: list[ast.stmt]) -> bool:
        return any("fetch" in self._evidence.kinds_in(each) for each in statements)

    def _is_independent(self, node: ast.AST, earlier: list[ast.stmt]) -> bool:
        has_own_variable = len(variables.names([node])) != len(syntax.nodes(node, ast.Name))
        if has_own_variable and any(isinstance(each, _CONDITIONAL) for each in syntax.ancestors(node)):
            return False
        return not self._changes(earlier, [node]) and not self._evidence.kinds_in(node)

    def _take_out_inputs(self, statement: ast.stmt) -> None:
        earlier = self.sorted.inside[: self.sorted.inside.index(statement)] + self.sorted.after
        found = (*self._evidence.uploads_in(statement), *factors.draws_on_host(statement))
        wanted = [each for each in found if isinstance(each, ast.expr)]
        weights: list[ast.expr] = []
        for use in variables.uses(statement, self._counters):
            picked = [each for each in syntax.ancestors(use) if isinstance(each, ast.expr) and _picks_by(each, use)][:1]
            weights += [] if picked else factors.computed_from(use, variables.assigned(*self.sorted.inside))
            wanted += [*picked, *weights]
        for node in sorted(wanted, key=lambda each: (syntax.position(each), -len(text_of(each)))):
            is_new = not any(syntax.is_inside(node, each) for each in self.sorted.inputs)
            if is_new and _can_precede(node, statement) and self._is_independent(node, earlier):
                self._take_out(node, is_weight=node in weights)

    def _take_out(self, node: ast.expr, *, is_weight: bool = False) -> None:
        statement = syntax.statement_of(node)
        if getattr(syntax.parent(node), "test", None) is node:
            # Each value of an input needs a graph, and `step % 100` has more values than outcomes.
            name = self._new_name(node, "is_due" if variables.uses(node, self._counters) else _test_name(node))
            found = Input(name, function="" if isinstance(node, ast.Compare) else "bool")
        elif is_weight:
            found = Input(self._new_name(node, "step_weight"), function="fed")
        elif statement in self._makers and node in self._evidence.uploads_in(statement):
            found = Input(self._new_name(node, _input_name(node)), "", *gradient_inputs.forms_of(node))
        else:
            found = Input(self._new_name(node, _input_name(node)))
        self.sorted.inputs[node] = found

    def _pass_in_other_forms(self) -> None:
        """An array of indices is uploaded once. A factor that changes on each step becomes a tensor."""
        inside, gone = self.sorted.inside, {*self.sorted.inputs, *self.sorted.branch_of}
        own = variables.assigned(*self._staying())
        arrays = {name for each in inside for name in self._evidence.host_arrays_in(each)}
        loads = [each for each in variables.loads(*inside) if gone.isdisjoint(syntax.ancestors(each))]
        for name in variables.read(*inside) - own:
            uses = [each for each in loads if each.id == name]
            tables = [
                each.value
                for use in uses
                if isinstance(each := syntax.parent(use), ast.Subscript) and each.slice is use
            ]
            plain = [each.id for each in tables if isinstance(each, ast.Name) and each.id not in own | arrays]
            only_scales = uses and all(factors.is_factor(each, own, self._evidence) for each in uses)
            if name in arrays and plain and len(tables) == len(uses):
                self.sorted.arguments[name] = f"torch.as_tensor({name}, device={plain[0]}.device)"
            elif only_scales and factors.changes_each_step(uses[0], self._counters):
                self.sorted.arguments[name] = f"fed({name})"

    # ---- After ----

    def _split(self, statements: list[ast.stmt], staying: list[ast.stmt]) -> ast.stmt | None:
        """Sends all after the graph that would like to go. Gives the first that turns out to be unable to."""
        result = self.sorted
        result.inside, result.after, result.outputs, self._names = [], [], {}, set()
        result.branch_of = {}
        for each in statements:
            is_tied = variables.overlap(
                variables.written(*result.after) | _records(result.after), self._mentioned(each)
            )
            is_tied |= variables.overlap(_records([each]), self._mentioned(*result.after))
            has_transfer = self._evidence.reads_in(each) or self._evidence.uploads_in(each) or _reads(each)
            # An upload or a fetch may be the next step's batch.
            wants = has_transfer or is_tied or self._reports(each) or self._evidence.only_fetches(each)
            if isinstance(each, ast.If) and not self._evidence.kinds_in(each):
                wants = wants or all(map(self._keeps_books, chain(*branches.sides(each))))
            (result.after if wants and each not in staying else result.inside).append(each)
            if isinstance(each, ast.If) and each in result.inside:
                self._split_branch(each, staying)
        for at, each in enumerate(result.after):
            later = [one for one in result.inside if one.lineno > each.lineno]
            if branch := result.branch_of.get(each):
                later += [one for one in branches.following(each, branch) if one not in result.after]
            # On the other side of a branch, an output would have no value.
            result.outputs[each] = {} if branch else self._outputs(each, later, variables.written(*result.after[:at]))
            if not self._can_wait(each, later) or (branch and not self._can_leave(each, branch)):
                return each
        for part in self._staying():
            if self._evidence.reads_in(part):
                raise refusal(part, "reads a value from the GPU in the middle of the step")
        return None

    def _staying(self) -> list[ast.AST]:
        return [part for each in self.sorted.inside for part in _rest(each, self.sorted.branch_of)]

    def _split_branch(self, branch: ast.If, staying: list[ast.stmt]) -> None:
        """Its bookkeeping can follow the graph, if its test can be made before."""
        result, test = self.sorted, branch.test
        is_guarded = result.region.guard and syntax.is_inside(branch, result.region.guard)
        if is_guarded or not variables.is_arithmetic(test) or self._evidence.reads_in(test):
            return
        if syntax.nodes(test, ast.NamedExpr) or not self._is_independent(test, result.inside[:-1] + result.after):
            return
        for each in chain(*branches.sides(branch)):
            if each not in staying and self._keeps_books(each):
                result.after.append(each)
                result.branch_of[each] = branch

    def _keeps_books(self, statement: ast.stmt) -> bool:
        """For a statement under an `if`."""
        if isinstance(statement, ast.AugAssign):
            plain = (one for each in self.sorted.region.statements for one in syntax.nodes(each, ast.Assign))
            if variables.path_of(statement.target) not in variables.assigned(*plain):
                return True
        return bool(self._evidence.reads_in(statement) or _reads(statement)) or self._reports(statement)

    def _can_leave(self, statement: ast.stmt, branch: ast.If) -> bool:
        """No step that was recorded may have run it, so only its text can tell that it trains nothing."""
        return not (
            variables.assigned(statement) & variables.assigned(*self._staying())
            or any(syntax.method(each) in ("backward", "step") for each in syntax.nodes(statement, ast.Call))
            or (_is_in_no_grad(branch) and not _reads(statement) and not _only_prints(statement))
        )

    def _can_wait(self, statement: ast.stmt, later: list[ast.stmt]) -> bool:
        outputs = self.sorted.outputs[statement]
        rest = _rest(statement, outputs)
        is_last_fetch = self._evidence.only_fetches(statement) and not self._fetches(later)
        return not (
            (any(map(self._evidence.kinds_in, rest)) and not is_last_fetch)
            or variables.overlap(self._changed_by(statement, outputs), self._mentioned(*later))
            or variables.overlap(variables.written(*later) | _records(later), self._mentioned(*rest))
            or (later and any(map(self._reads_training_state, rest)))
            or (_is_in_no_grad(statement) and not _reads(statement) and not _only_prints(statement))
        )

    def _reports(self, statement: ast.stmt) -> bool:
        """Bookkeeping, which Python must do on each step."""
        if self._evidence.kinds_in(statement):
            return False
        if self._evidence.calls_a_metric(statement):
            return True
        if isinstance(statement, ast.AugAssign):
            return variables.path_of(statement.target) not in variables.assigned(*self.sorted.inside)
        if isinstance(statement, ast.Expr) and _RECORDS.fullmatch(syntax.method(statement.value)):
            is_given_results = variables.read(*vars(statement.value)["args"]) & variables.assigned(*self.sorted.inside)
            return bool(is_given_results) or _only_prints(statement)
        return _only_prints(statement)

    def _outputs(self, statement: ast.stmt, later: list[ast.stmt], moved: set[str]) -> dict[ast.expr, tuple[str, str]]:
        """What it reads from the GPU is computed in the graph, where that is more than a variable that stays."""
        found = {}
        for tensor in _reads(statement):
            mentioned = self._mentioned(tensor)
            is_lost = variables.overlap(variables.written(*later), mentioned)
            is_work = any(isinstance(each, ast.Call) and syntax.method(each) != "detach" for each in ast.walk(tensor))
            is_free = not variables.overlap(moved, mentioned) and not variables.uses(tensor, self._counters)
            if (is_lost or is_work) and is_free and _always_runs(tensor, statement):
                in_place = variables.written(*later, in_place=True)
                code = f"({text_of(tensor)})" if "\n" in text_of(tensor) else text_of(tensor)
                if variables.overlap(in_place, mentioned):
                    code = f"{code if syntax.is_primary(tensor) else f'({code})'}.clone()"
                found[tensor] = self._output_name(statement, tensor), code
        return found

    def _output_name(self, statement: ast.stmt, tensor: ast.expr) -> str:
        targets = [
            variables.path_of(each) for each in getattr(statement, "targets", [getattr(statement, "target", tensor)])
        ]
        others = [each for each in branches.units(self.sorted.region.statements) if each is not statement]
        is_own = isinstance(statement, ast.Assign) and isinstance(statement.targets[0], ast.Name)
        if (
            is_own
            and len(_reads(statement)) == 1
            and targets[0] not in variables.read(statement) | variables.assigned(*others)
        ):
            return targets[0]
        return self._new_name(statement, f"step_{targets[0].rpartition('.')[2] or 'value'}")

    def _changed_by(self, statement: ast.stmt, outputs: dict[ast.expr, tuple[str, str]]) -> set[str]:
        """With the objects whose methods it calls, but for the step's own tensors."""
        calls = [each for each in syntax.nodes(statement, ast.Call) if _rest(each.func, outputs) == [each.func]]
        left = (each for each in calls if not any(syntax.is_inside(each, tensor) for tensor in outputs))
        called = (each for each in left if syntax.method(each) and not scopes.name_of(each))
        receivers = {
            variables.path_of(syntax.receiver(each)) for each in called if syntax.method(each) not in (*_READS, "size")
        }
        return variables.written(statement) | (receivers - variables.assigned(*self.sorted.inside) - {""})

    def _reads_training_state(self, node: ast.AST) -> bool:
        has_word = any(
            re.search("grad|param|weight|state_dict|_lr", each.attr) for each in syntax.nodes(node, ast.Attribute)
        )
        return has_word or any(map(self._evidence.is_holder, ast.walk(node)))

    # ---- Both ----

    def _mentioned(self, *nodes: ast.AST) -> set[str]:
        """A call of a method may use all of its object."""
        found = set()
        for name in variables.names(nodes):
            node: ast.AST = name
            while isinstance(above := syntax.parent(node), ast.Attribute):
                if syntax.called_on(node) and not self._evidence.is_holder(above):
                    break
                node = above
            found.add(ast.unparse(node))
        return found

    def _new_name(self, node: ast.AST, wanted: str) -> str:
        while (name := scopes.unused_name(node, wanted)) in self._names or name != wanted:
            wanted = re.sub(r"(_\d+)?$", lambda found: f"_{int((found[1] or '_1')[1:]) + 1}", wanted, count=1)
        self._names.add(name)
        return name


def _reads(statement: ast.stmt) -> list[ast.expr]:
    """The tensors that it reads by a method. For `x.cpu().numpy()` that is `x`."""
    tensors = [syntax.receiver(each) for each in syntax.nodes(statement, ast.Call) if syntax.method(each) in _READS]
    return [each for each in tensors if not any(syntax.method(inner) in _READS for inner in ast.walk(each))]


def _rest(node: ast.AST, taken: Collection[ast.AST]) -> list[ast.AST]:
    """The largest parts of a node that have none of the taken ones."""
    if node in taken:
        return []
    if not any(syntax.is_inside(each, node) for each in taken):
        return [node]
    return [part for child in ast.iter_child_nodes(node) for part in _rest(child, taken)]


def _records(statements: list[ast.stmt]) -> set[str]:
    """The lists, meters and logs that they add to. Later entries must stay later."""
    calls = (each.value for statement in statements for each in syntax.nodes(statement, ast.Expr))
    receivers = (syntax.receiver(each) for each in calls if _RECORDS.fullmatch(syntax.method(each)))
    return {variables.path_of(each) for each in receivers} - {""}


def _only_prints(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.If):
        return all(map(_only_prints, statement.body + statement.orelse))
    calls = syntax.nodes(statement, ast.Call)
    is_simple = isinstance(statement, ast.Expr | ast.Assign)
    return is_simple and any(_REPORTS.fullmatch(scopes.name_of(each)) for each in calls)


def _always_runs(node: ast.AST, statement: ast.stmt) -> bool:
    is_own = syntax.statement_of(node) is statement and not isinstance(statement, ast.While)
    return is_own and not any(isinstance(each, _CONDITIONAL) for each in syntax.ancestors(node))


def _can_precede(node: ast.expr, statement: ast.stmt) -> bool:
    """What always runs can, and so can a test inside plain loops that is the same on each of their turns."""
    own = syntax.statement_of(node)
    around = [each for each in syntax.ancestors(own) if syntax.is_inside(each, statement)]
    is_test = isinstance(own, ast.If) and own.test is node and variables.is_arithmetic(node)
    if is_test and around and all(isinstance(each, ast.For | ast.With) for each in around):
        return not variables.overlap(variables.written(statement), map(variables.path_of, syntax.nodes(node, ast.Name)))
    return _always_runs(node, statement)


def _picks_by(node: ast.AST, counter: ast.expr) -> bool:
    """A slice of the data, or a test: a graph can take its result, though not the number."""
    if isinstance(node, ast.Subscript):
        return isinstance(node.ctx, ast.Load) and syntax.is_inside(counter, node.slice)
    is_test = isinstance(above := syntax.parent(node), ast.If | ast.IfExp) and above.test is node
    return is_test and variables.is_arithmetic(node)


def _is_in_no_grad(statement: ast.stmt) -> bool:
    above = syntax.parent(statement)
    return isinstance(above, ast.With) and "no_grad" in "".join(map(ast.unparse, above.items))


def _test_name(test: ast.expr) -> str:
    return f"step_{test.attr}" if isinstance(test, ast.Attribute) else "is_chosen"


def _input_name(node: ast.expr) -> str:
    if factors.draws_on_host(node):
        targets = variables.assigned(syntax.statement_of(node))
        return f"step_{targets.pop() if len(targets) == 1 else 'noise'}"
    loaded = (each.id for each in variables.loads(node) if each.id != "self" and scopes.bindings(each))
    called = {variables.path_of(each.func) for each in syntax.nodes(node, ast.Call) if isinstance(each.func, ast.Name)}
    return f"step_{next((each for each in loaded if each not in called), 'input')}"
