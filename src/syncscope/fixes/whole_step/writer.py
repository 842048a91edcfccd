"""The patch that captures the whole step."""

import ast
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from syncscope.fixes.change import Change, Rung
from syncscope.fixes.syncs import argument_checks
from syncscope.fixes.whole_step import function, helper_file, regions, sorting
from syncscope.fixes.whole_step.evidence import Evidence, is_check
from syncscope.fixes.writing import Request, Writer
from syncscope.source import editing, scopes, syntax
from syncscope.source.edits import DeclinedError, Edit
from syncscope.source.python import file_of

HELPER = Path(__file__).with_name("cuda_graph.py")
GIVES_UP = (
    "The graphs hold GPU memory of their own. Logging from the middle of the step now runs after it. "
    "A step that a graph cannot hold runs eagerly; CUDA_GRAPH=0 makes every step do so."
)


def write(request: Request) -> Change:
    _check_that_it_fits(request)
    evidence = Evidence(request)
    plans: list[sorting.Sorted] = []
    steps: list[regions.Region] = []
    refusal = DeclinedError("")
    try:
        steps = regions.training_steps(evidence)
    except DeclinedError as error:
        refusal = error
    for region in (*steps, *regions.policy_calls(evidence, steps)):
        try:
            plan = sorting.sort(region, evidence)
            sorting.updates_in(plan.inside, evidence)
            plans.append(plan)
        except DeclinedError as error:
            refusal = refusal if str(refusal) else error
    if not plans:
        raise refusal

    edits: list[Edit] = []
    used: dict[ast.Module, dict[str, ast.AST]] = defaultdict(dict)  # The helper's names that each file needs
    names: list[str] = []
    gives_up = GIVES_UP
    for plan in plans:
        first = plan.region.statements[0]
        number = sum(each.startswith(plan.region.name) for each in names) + 1
        names.append(scopes.unused_name(first, plan.region.name + f"_{number}" * (number > 1)))
        edits += function.edits_for(plan, names[-1])
        used[file_of(first).tree]["graphed"] = first
        if any(code.startswith("fed(") for code in plan.arguments.values()):
            used[file_of(first).tree]["fed"] = first
        if plan.region.needs_no_grad or any(code.startswith("torch.") for code in plan.arguments.values()):
            edits += editing.importing(first, "torch")
        for call in sorting.updates_in(plan.inside, evidence):
            edits.append(
                editing.replace(call, "eagerly(", call.func, *(x for each in call.args for x in (", ", each)), ")")
            )
            used[file_of(call).tree]["eagerly"] = call
        transfers = [each for statement in plan.inside for _, each in evidence.transfers_in(statement)]
        if any(map(is_check, transfers)) and any(request.sources(r"\bdistributions\b")):
            with suppress(DeclinedError):
                unchecked = argument_checks.WRITER.write(request)
                edits += unchecked.edits
                gives_up = f"{GIVES_UP} {unchecked.gives_up}"
    imports = [
        edit
        for needs in used.values()
        for edit in helper_file.importing(request, min(needs.values(), key=syntax.position), HELPER, [*needs])
    ]
    if len({each.path for each in imports if each.path.name == HELPER.name}) > 1:
        raise DeclinedError("the step is spread over several packages")
    title = "Replay the step as a CUDA graph" if steps else "Replay the policy as a CUDA graph"
    return Change(title, [*dict.fromkeys([*imports, *edits])], gives_up, may_cost=True, rung=Rung.WHOLE_STEP)


def _check_that_it_fits(request: Request) -> None:
    facts = request.known
    request.need("torch", "2.6")
    wrappers = {each for model in facts.models for each in model.wrappers}
    trainers = {each.kind for each in facts.frameworks} & {"lightning", "trainer"}
    if facts.environment.device != "cuda":
        raise DeclinedError("the program does not train on a CUDA GPU")
    if facts.environment.world_size > 1 or wrappers & {"ddp", "fsdp"}:
        raise DeclinedError("a graph of the whole step would freeze the hooks that exchange gradients between GPUs")
    if trainers:
        raise DeclinedError("the trainer's own code runs the step, with hooks that Python must run each time")
    if "script" in wrappers:
        raise DeclinedError("TorchScript hides the model's state, so a graph could go stale")


WRITER = Writer(write, rules=["tiny-kernels"], unasked=True)
