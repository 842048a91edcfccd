"""Finds the runs of statements that are worth a graph: a training step, and the calls of a model that train nothing."""

import ast
import re
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import takewhile

from syncscope.fixes.whole_step import factors, gradient_inputs, variables
from syncscope.fixes.whole_step.evidence import Evidence
from syncscope.recorded.facts import Event
from syncscope.source import scopes, syntax
from syncscope.source.edits import DeclinedError
from syncscope.source.python import file_of, text_of

_NO_GRAD = re.compile(r"no_grad|inference_mode")
_READ = re.compile(r"\.(item|cpu|tolist|numpy)\(\)")
_FEWEST_LAYERS = 5  # Fewer launch too little to pay for a replay's checks and copies.
_JUMPS = ast.Return | ast.Yield | ast.YieldFrom | ast.Await
_DEFINITIONS = ast.Global | ast.Nonlocal | ast.Import | ast.ImportFrom | ast.ClassDef | ast.Match | syntax.Function


@dataclass
class Region:
    name: str  # For its function
    statements: list[ast.stmt]
    update: ast.stmt | None = None  # The optimizer's step that follows at once. Reads had better wait for it.
    needs_no_grad: bool = False  # It records a graph for autograd that nothing uses.
    parts: list["Region"] = field(default_factory=list)  # One for each backward pass, in case it cannot be one graph
    # The last statement may be an `if` around the backward pass. The end of its body then follows the graph.
    guard: ast.If | None = None
    tail: list[ast.stmt] = field(default_factory=list)


def training_steps(evidence: Evidence) -> list[Region]:
    blocks: dict[ast.stmt, list[ast.stmt]] = {}  # By a block's first statement: those with a backward pass
    for event in evidence.events:
        if event.kind == "backward" and (statement := _after_forward(evidence, event)):
            blocks.setdefault(syntax.block_of(statement)[0], []).append(statement)
    if not blocks:
        raise DeclinedError("no function of this project runs both the forward and the backward pass")
    found = []
    for passes in (sorted({*each}, key=syntax.position) for each in blocks.values()):
        found.append(_training_step(evidence, passes[-1]))
        found[-1].parts = _one_by_one(evidence, passes) if len(passes) > 1 else []
    tops = [each for region in found for each in region.statements]
    found = [each for each in found if not _is_within(evidence, each.statements[0], {*tops} - {*each.statements})]
    return [each for region in found for each in _without_later_backward(evidence, region)]


def _without_later_backward(evidence: Evidence, region: Region) -> list[Region]:
    try:
        _check_no_later_backward(evidence, region)
    except DeclinedError:
        if not region.parts:
            raise
        return region.parts
    return [region]


def _one_by_one(evidence: Evidence, passes: list[ast.stmt]) -> list[Region]:
    block, parts, taken = syntax.block_of(passes[0]), list[Region](), 0
    for last in passes:
        if any(map(evidence.trains_in, block[taken : block.index(last) + 1])):
            part = _training_step(evidence, last, taken)
            taken = block.index(part.update or part.statements[-1]) + 1
            with suppress(DeclinedError):
                _check_no_later_backward(evidence, part)
                parts.append(part)
    return parts


def _is_within(evidence: Evidence, statement: ast.stmt, others: set[ast.stmt]) -> bool:
    stacks = (evidence.nodes_of(each.stack) for each in evidence.events_in(statement))
    callers = [node for stack in stacks for node in takewhile(lambda at: not syntax.is_inside(at, statement), stack)]
    return any(others.intersection(syntax.ancestors(node)) for node in (statement, *callers))


def _after_forward(evidence: Evidence, backward: Event) -> ast.stmt | None:
    """The innermost statement that holds the backward pass, and follows a forward pass in its block."""
    for node in reversed(evidence.nodes_of(backward.stack)):
        for each in (node, *syntax.ancestors(node)):
            if isinstance(each, syntax.Function | ast.Module):
                break
            if isinstance(each, ast.stmt):
                is_whole = each is syntax.statement_of(node) and evidence.trains_in(each)
                if is_whole or any(map(evidence.trains_in, syntax.earlier(each))):
                    return each
            if isinstance(each, syntax.Loop):
                break
    return None


def _training_step(evidence: Evidence, last: ast.stmt, taken: int = 0) -> Region:
    """The first `taken` statements of the block belong to another."""
    block = syntax.block_of(last)[taken:]
    end = block.index(last) + 1
    start = next(at for at, each in enumerate(block) if evidence.trains_in(each))
    loops = [
        at for at in range(start, end - 1) if _is_own_loop(evidence, block[at]) and not evidence.only_fetches(block[at])
    ]
    if loops:
        start = next((at for at in range(loops[-1] + 1, end) if evidence.trains_in(block[at])), start)
    counters = variables.counters(last)

    def is_plain(statement: ast.stmt) -> bool:
        has_transfer = evidence.reads_in(statement) or evidence.uploads_in(statement)
        return (
            not has_transfer and not factors.freezes_a_counter(statement, counters, evidence) and not leaves(statement)
        )

    while start and is_plain(earlier := block[start - 1]) and not _is_own_loop(evidence, earlier):
        kinds = evidence.kinds_in(earlier)
        is_call = kinds == {"call"} and isinstance(earlier, ast.Assign | ast.With)
        if kinds != {"zero_grad"} and not is_call and not _begins_a_sum(earlier, block[start:end]):
            break
        start -= 1
    start = _with_gradient_inputs(evidence, block[:end], start)
    # A test of the step number is made before the graph instead, as one of its inputs.
    if (
        isinstance(last, ast.If)
        and not variables.uses(last.test, counters)
        and _holds_throughout(last, block[start:end])
    ):
        passes = [at for at, each in enumerate(last.body) if _is_of_a_pass(evidence, each)]
        tail = last.body[passes[-1] + 1 :]
        while tail and is_plain(tail[0]) and _is_about_gradients(evidence, tail[0]):
            tail = tail[1:]
        if tail and tail[0].lineno > (syntax.earlier(tail[0])[0].end_lineno or 0):
            return Region("forward_backward", block[start:end], guard=last, tail=tail)
    while end < len(block) and is_plain(block[end]) and _is_about_gradients(evidence, block[end]):
        end += 1
    update = end
    while update < len(block) and _only_reports(evidence, block[update]):
        update += 1
    if (
        update < len(block)
        and isinstance(block[update], ast.Expr)
        and evidence.kinds_in(block[update]) == {"optimizer"}
    ):
        return Region("forward_backward", block[start:update], block[update])
    return Region("forward_backward", block[start:end])


def _with_gradient_inputs(evidence: Evidence, block: list[ast.stmt], start: int) -> int:
    """Where a step begins that makes its own inputs which need a gradient."""
    read = variables.read(*block[start:])
    for maker in gradient_inputs.makers(block):
        between = block[block.index(maker) : start]
        is_free = not any(leaves(each) or evidence.kinds_in(each) - {"zero_grad"} for each in between)
        if between and is_free and variables.assigned(maker) & read and not any(map(evidence.reads_in, between)):
            start = block.index(maker)
    return start


def _holds_throughout(guard: ast.If, statements: list[ast.stmt]) -> bool:
    """Whether its test, such as `phase == "train"`, gives the same again after the statements."""
    test = guard.test
    has_effects = any(
        isinstance(each, ast.Call | ast.Attribute | ast.Subscript | ast.NamedExpr) for each in ast.walk(test)
    )
    bindings = [each for name in variables.loads(test) for each in scopes.bindings(name)]
    is_rebound = variables.read(test) & variables.assigned(*statements) or any(
        isinstance(each, ast.Name) and syntax.scope_of(each) is not scopes.owner_of(each) for each in bindings
    )
    return not (guard.orelse or has_effects or is_rebound) and test.lineno == test.end_lineno


def _is_of_a_pass(evidence: Evidence, statement: ast.stmt) -> bool:
    """A pass that no recorded step made counts too."""
    has_backward = any(syntax.method(each) == "backward" for each in syntax.nodes(statement, ast.Call))
    return has_backward or "backward" in evidence.kinds_in(statement) or evidence.trains_in(statement)


def _begins_a_sum(statement: ast.stmt, later: list[ast.stmt]) -> bool:
    """As `loss = 0`, `outputs = []` or `total = torch.zeros_like(x)` does, for tensors that the step gathers."""
    if not isinstance(statement, ast.Assign) or not all(isinstance(each, ast.Name) for each in statement.targets):
        return False
    names, value = variables.assigned(statement), statement.value
    sums = variables.assigned(*(each.target for one in later for each in syntax.nodes(one, ast.AugAssign)))
    is_literal = all(isinstance(each, ast.Constant | ast.List | ast.Tuple | ast.Load) for each in ast.walk(value))
    if not is_literal and not (names <= sums and scopes.name_of(value) in ("torch.zeros", "torch.zeros_like")):
        return False
    uses = [syntax.statement_of(each) for each in variables.loads(*later) if each.id in names]
    return bool(uses) and not any(_READ.search(text_of(each)) for each in uses)


def _is_own_loop(evidence: Evidence, statement: ast.stmt) -> bool:
    """Such as an evaluation, or a rollout."""
    return "fetch" in evidence.kinds_in(statement) or _steps_an_environment(statement)


def _is_about_gradients(evidence: Evidence, statement: ast.stmt) -> bool:
    """Clipping, or an update by hand."""
    kinds = evidence.kinds_in(statement)
    by_hand = re.search(r"\.(add|sub)_\(.*\.grad\b|-=.*\.grad\b", text_of(statement))
    return kinds == {"clip"} or (not kinds and by_hand is not None)


def _only_reports(evidence: Evidence, statement: ast.stmt) -> bool:
    is_simple = isinstance(statement, ast.Assign | ast.AugAssign | ast.Expr) and not evidence.kinds_in(statement)
    return is_simple and _READ.search(text := text_of(statement)) is not None and "grad" not in text


def leaves(statement: ast.stmt) -> bool:
    """Whether it has a jump or a word that means something else in a function of its own."""
    for node in ast.walk(statement):
        if isinstance(node, ast.Break | ast.Continue):
            if not any(syntax.is_inside(loop, statement) for loop in syntax.loops_around(node)):
                return True
        elif isinstance(node, ast.Call) and scopes.name_of(node) in ("super", "locals", "vars", "eval", "exec"):
            if not node.args or scopes.name_of(node) in ("eval", "exec"):
                return True
        elif isinstance(node, _JUMPS | _DEFINITIONS):
            return True
    return False


def _check_no_later_backward(evidence: Evidence, region: Region) -> None:
    """A replay's results have no autograd graph behind them."""
    last = syntax.earlier(region.tail[0])[0] if region.tail else region.statements[-1]
    attached = _attached(region.statements, set(), evidence)
    loops = syntax.loops_around(last)
    later = [
        each
        for each in syntax.nodes(loops[0] if loops else syntax.scope_of(last), ast.stmt)
        if each.lineno > (last.end_lineno or 0) and not hasattr(each, "body")
    ]
    for statement in later:
        calls = syntax.nodes(statement, ast.Call)
        goes_back = any(syntax.method(each) == "backward" or scopes.name_of(each).endswith(".grad") for each in calls)
        if goes_back and _carries(statement, attached):
            where = f"line {statement.lineno} of {file_of(statement).path.name}"
            raise DeclinedError(f"the backward pass on {where} goes through the results of an earlier one's step")
        attached = _attached([statement], attached)


def _attached(statements: list[ast.stmt], known: set[str], evidence: Evidence | None = None) -> set[str]:
    """The variables that may have a history in autograd. With `evidence`, the statements may also begin one."""
    for each in (one for statement in statements for one in syntax.nodes(statement, ast.stmt)):
        if isinstance(each, ast.Assign | ast.AugAssign):
            is_made = evidence is not None and _may_begin_a_history(evidence, each)
            targets = variables.assigned(each)
            known = known | targets if is_made or _carries(each, known) else known - targets
    return known


def _may_begin_a_history(evidence: Evidence, statement: ast.stmt) -> bool:
    is_from_host = evidence.uploads_in(statement) or factors.draws_on_host(statement)
    has_unknown_call = any(not scopes.name_of(call) for call in syntax.nodes(statement, ast.Call))
    return evidence.trains_in(statement) or (has_unknown_call and not is_from_host)


def _carries(statement: ast.stmt, attached: set[str]) -> bool:
    cut = ("detach", "data", "item", "size", "shape", "device", "dtype")
    uses = (each for each in variables.loads(statement) if each.id in attached)
    return any(all(getattr(above, "attr", "") not in cut for above in syntax.ancestors(each)) for each in uses)


def inference_calls(evidence: Evidence, taken: list[Region]) -> list[Region]:
    """Calls of a model with no backward pass, in a rollout or in every step, with the arithmetic that follows."""
    found: list[Region] = []
    for event in evidence.events:
        nodes = evidence.nodes_of(event.stack) if event.kind == "call" else []
        is_rollout = any(_steps_an_environment(loop) for node in nodes for loop in syntax.loops_around(node))
        if not is_rollout and not (nodes and _repeats_alike(evidence, event)):
            continue
        held = {each for region in (*taken, *found) for each in region.statements}
        if any(held.intersection(syntax.ancestors(node)) for node in nodes):
            continue
        statements = [syntax.statement_of(each) for each in (nodes if is_rollout else nodes[-1:])]
        first = next((each for each in statements if not is_rollout or _is_under_no_grad(each)), None)
        if event.grad_enabled:
            first = syntax.statement_of(nodes[0])
            found += [Region("act", [first], needs_no_grad=True)] * _is_only_read(first)
        elif isinstance(first, ast.Assign):
            block, counters = syntax.block_of(first), variables.counters(first)
            end = start = block.index(first)
            end += 1
            while end < len(block) and _is_tensor_arithmetic(evidence, block[end], counters):
                end += 1
            has_loop = any(isinstance(each, ast.For) for each in block[start:end])
            found.append(Region("infer" if not is_rollout else "estimate" if has_loop else "act", block[start:end]))
    return found


def _repeats_alike(evidence: Evidence, event: Event) -> bool:
    """As a teacher's call does, or that of a program that only predicts. A decoder's inputs grow, so it does not."""
    if event.grad_enabled or event.through or event.index is None or event.stack not in evidence.recurring:
        return False
    model = evidence.request.known.models[event.index]
    calls = [each for each in model.calls if each.stack == event.stack]
    has_state = any(re.search("cache|past", name) for each in calls for name in each.inputs)
    is_steady = any(each.per_step >= 0.5 and each.input_shapes == 1 for each in calls)
    return is_steady and not has_state and sum(model.layers.values()) >= _FEWEST_LAYERS


def _is_only_read(statement: ast.stmt) -> bool:
    """Whether all that it assigns goes straight to the host."""
    if not isinstance(statement, ast.Assign):
        return False
    targets = [each for each in variables.names(statement.targets) if syntax.is_binding(each)]
    loads = [each for target in targets for each in scopes.occurrences(target) if isinstance(each, ast.Name)]
    users = {
        syntax.statement_of(each) for each in loads if variables.is_load(each) and variables.may_see(each, [statement])
    }
    is_plain = not any(
        isinstance(each, ast.Attribute | ast.Subscript) for top in statement.targets for each in ast.walk(top)
    )
    return (
        is_plain and bool(users) and all(text_of(each).endswith((".numpy()", ".item()", ".tolist()")) for each in users)
    )


def _steps_an_environment(node: ast.AST) -> bool:
    calls = (each for each in syntax.nodes(node, ast.Call) if syntax.method(each) == "step" and each.args)
    return any("env" in text_of(syntax.receiver(each)).lower() for each in calls)


def _is_under_no_grad(statement: ast.stmt) -> bool:
    above = [each for each in syntax.ancestors(statement) if isinstance(each, ast.With | syntax.Function)]
    marks = [mark for each in above for mark in (each.items if isinstance(each, ast.With) else each.decorator_list)]
    return any(_NO_GRAD.search(ast.unparse(each)) for each in marks)


def _is_tensor_arithmetic(evidence: Evidence, statement: ast.stmt, counters: set[str]) -> bool:
    inner = syntax.nodes(statement, ast.stmt)
    return (
        all(isinstance(each, ast.Assign | ast.AugAssign | ast.For | ast.If) for each in inner)
        and not (evidence.reads_in(statement) or evidence.uploads_in(statement) or _READ.search(text_of(statement)))
        and not factors.freezes_a_counter(statement, counters, evidence)
        and not (_steps_an_environment(statement) or leaves(statement))
    )


def refusal(node: ast.AST, what: str) -> DeclinedError:
    statement = syntax.statement_of(node)
    return DeclinedError(f"line {statement.lineno} of {file_of(statement).path.name} {what}")
