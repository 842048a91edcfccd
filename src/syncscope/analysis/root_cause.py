"""Whether one cause, such as a switch that was left on, deserves the headline."""

from syncscope.analysis.prediction import Diagnoses, Keys, Predictions, items_of
from syncscope.findings.report import Bound

_WORTH_A_HEADLINE = 1.15


def root_cause(diagnoses: Diagnoses, predictions: Predictions | None, bound: Bound) -> Keys | None:
    """It must gain more than any other plain fix. Hard ones, such as a CUDA graph, come after it whatever they gain."""
    if predictions is None or bound in ("unknown", "communication"):
        return None
    gains = {
        keys: gain.speedup
        for keys in items_of(diagnoses)
        if (gain := predictions.gains.get(keys))
        and (first := diagnoses[keys[0]]).advice.fix.is_reachable
        and (first.is_root_cause or not first.rule.comes_last)
    }
    best = max(gains, key=gains.__getitem__, default=None)
    return best if best and gains[best] >= _WORTH_A_HEADLINE and diagnoses[best[0]].is_root_cause else None
