"""Where in the plan the data loader becomes the limit."""

from syncscope.analysis.prediction import Diagnoses, Predictions
from syncscope.diagnosis.loader_workers import Supply
from syncscope.graph.structure.nesting import named
from syncscope.trace import Role

_OUTRUNS_LOADER = 1.5  # A speedup after which a loader of unknown pace may be the limit
_AT_ITS_PACE = 1.02


def first_to_outrun_loader(predictions: Predictions, diagnoses: Diagnoses) -> int | None:
    """The stage from which workers that have kept up so far may no longer."""
    baseline = predictions.replay.baseline
    trace = baseline.graph.trace
    has_workers = named(trace, lambda name: "MultiProcess" in name, trace.with_role(Role.DATA_LOAD)).any()
    if not has_workers or any(each.supply for each in diagnoses.values()):
        return None
    fast = (at for at, stage in enumerate(predictions.plan) if baseline.step_ns >= _OUTRUNS_LOADER * stage.step_ns)
    return next(fast, None)


def loader_limits(predictions: Predictions, diagnoses: Diagnoses) -> list[str | None]:
    """A sentence for each stage of the plan at which the loader needs attention."""
    baseline, plan = predictions.replay.baseline, predictions.plan
    limits: list[str | None] = [None] * len(plan)
    if (at := first_to_outrun_loader(predictions, diagnoses)) is not None:
        limits[at] = "The data loader may now be the bottleneck. Record again to check."
    key, supply = next(((key, each.supply) for key, each in diagnoses.items() if each.supply), ("", None))
    fixed_at = next((at for at, stage in enumerate(plan) if key in stage.fixes), len(plan))
    for at, stage in enumerate(plan[:fixed_at]):
        if stage.step_ns <= _AT_ITS_PACE * baseline.loader_ns:
            limits[at] = "The data loader is now the bottleneck."
    if supply:
        said = supply.words(supply.step_ns)
        for at, stage in enumerate(plan[fixed_at:], fixed_at):
            if stage.step_ns <= _AT_ITS_PACE * supply.fastest_ns:
                limits[at] = (
                    f"The data loader is now the bottleneck, even with {supply.words(stage.step_ns)}: make samples "
                    "cheaper."
                )
            elif (needed := supply.words(stage.step_ns)) != said:
                said, limits[at] = needed, f"To keep up with this, the data loader needs {needed}."
    return limits


def workers_for_plan(supply: Supply, predictions: Predictions) -> dict[str, float]:
    step_ns = min([supply.step_ns, *(stage.step_ns for stage in predictions.plan)])
    return {"workers_for_plan" if supply.counts_workers else "workers_factor_for_plan": supply.affordable(step_ns)}
