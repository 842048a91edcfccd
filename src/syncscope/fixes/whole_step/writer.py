"""The patch that captures the whole step."""

import ast
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from syncscope.fixes.change import Change, Rung
from syncscope.fixes.launches import compiled_model
from syncscope.fixes.program import models
from syncscope.fixes.syncs import argument_checks
from syncscope.fixes.whole_step import function, helper_file, regions, sorting, wrapped_calls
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
    plans = _plans(evidence)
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
        functions = [each.function for each in plan.inputs.values()]
        if "fed" in functions or any(code.startswith("fed(") for code in plan.arguments.values()):
            used[file_of(first).tree]["fed"] = first
        if plan.region.needs_no_grad or any(code.startswith("torch.") for code in plan.arguments.values()):
            edits += editing.importing(first, "torch")
        for call in wrapped_calls.updates_in(plan.inside, evidence):
            edits.append(
                editing.replace(call, "eagerly(", call.func, *(x for each in call.args for x in (", ", each)), ")")
            )
            used[file_of(call).tree]["eagerly"] = call
        for upload in wrapped_calls.draws_in_callees(plan.inside, evidence):
            edits.append(editing.replace(upload, "drawn(lambda: ", upload, ")"))
            used[file_of(upload).tree]["drawn"] = upload
        transfers = [each for statement in plan.inside for _, each in evidence.transfers_in(statement)]
        if any(map(is_check, transfers)) and any(request.sources(r"\bdistributions\b")):
            with suppress(DeclinedError):
                unchecked = argument_checks.WRITER.write(request)
                edits += unchecked.edits
                gives_up = f"{GIVES_UP} {unchecked.gives_up}"
    users = {min(needs.values(), key=syntax.position): [*needs] for needs in used.values()}
    imports = helper_file.importing(request, HELPER, users)
    trains = any(plan.region.name == "forward_backward" for plan in plans)
    title = "Replay the step as a CUDA graph" if trains else "Replay the forward pass as a CUDA graph"
    return Change(title, [*dict.fromkeys([*imports, *edits])], gives_up, may_cost=True, rung=Rung.WHOLE_STEP)


def write_compiled(request: Request) -> Change:
    """A graph leaves the kernels' own time, which compiling shortens."""
    models.with_long_kernels(request)
    compiled = compiled_model.without_graphs(request)  # First, since it declines for less work
    change = write(request)
    change.title = f"{change.title}, with the model compiled"
    change.edits += compiled.edits
    change.rung, change.redraws = Rung.COMPILED_STEP, compiled.redraws
    change.doubt(compiled.gives_up)
    return change


def _plans(evidence: Evidence) -> list[sorting.Sorted]:
    refusals: list[DeclinedError] = []

    def planned(region: regions.Region) -> list[sorting.Sorted]:
        try:
            plan = sorting.sort(region, evidence)
            wrapped_calls.updates_in(plan.inside, evidence)
        except DeclinedError as error:
            refusals.append(error)
            return [each for part in region.parts for each in planned(part)]
        return [plan]

    try:
        steps = regions.training_steps(evidence)
    except DeclinedError as error:
        steps, refusals = [], [error]
    plans = [plan for region in steps for plan in planned(region)]
    plans += [plan for region in regions.inference_calls(evidence, steps) for plan in planned(region)]
    if not plans:
        raise next(iter(refusals), DeclinedError(""))
    return plans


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
COMPILED_WRITER = Writer(write_compiled, unasked=True)
