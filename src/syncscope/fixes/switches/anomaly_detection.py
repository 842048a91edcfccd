"""Autograd's anomaly detection, left on after debugging."""

from syncscope.fixes.change import Change
from syncscope.fixes.program import switches
from syncscope.fixes.recipe import Example, Recipe
from syncscope.fixes.writing import Request, Writer
from syncscope.source import editing, scopes

_OFF = "torch.autograd.set_detect_anomaly(False)"
_BACKWARD = "model(x).square().mean().backward()"
ANOMALY_DETECTION_OFF = Recipe(
    kind="anomaly-detection-off",
    sentence=(
        "Switch it off with `torch.autograd.set_detect_anomaly(False)`, or remove the detect_anomaly() block. Under "
        "Lightning, pass detect_anomaly=False to the Trainer."
    ),
    owner="setting",
    gives_up="A NaN in the backward pass no longer raises an error.",
    example=Example(
        setup='model = torch.nn.Linear(256, 8).to("cuda")\ntorch.autograd.set_detect_anomaly(True)',
        once=_OFF,
        before=_BACKWARD,
        after=_BACKWARD,
        result="model.weight.grad",
    ),
)


def _write(request: Request) -> Change:
    change = Change("Turn anomaly detection off", [], ANOMALY_DETECTION_OFF.gives_up or "")
    for call in (call for file in request.sources(r"\bdetect_anomaly\(") for call in file.calls):
        if scopes.name_of(call) == "torch.autograd.detect_anomaly":
            change.edits += [*editing.importing(call, "torch"), editing.replace(call, _OFF)]
    switches.turn_off(change, request, "set_detect_anomaly", under_lightning="detect_anomaly")
    return change


WRITER = Writer(_write, [ANOMALY_DETECTION_OFF])
