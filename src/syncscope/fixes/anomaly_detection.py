"""Autograd's anomaly detection, left on after debugging."""

from syncscope.fixes.recipe import Example, Recipe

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
        once="torch.autograd.set_detect_anomaly(False)",
        before=_BACKWARD,
        after=_BACKWARD,
        result="model.weight.grad",
    ),
)
