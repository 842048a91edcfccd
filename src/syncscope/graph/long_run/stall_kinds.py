"""Tells from a stack what a slow step was doing that the usual step does not."""

import re
from collections.abc import Collection
from typing import Literal

from syncscope.graph.attribution.libraries import is_library
from syncscope.recorded.run_log import SampledPlace, Stack, StatementFrame
from syncscope.trace import SourceFrame

# "inference" is calls of a model that nothing names as an evaluation, such as a rollout or a prompt's first pass.
StallKind = Literal[
    "logging", "evaluation", "checkpoint", "loader-restart", "data-loading", "garbage-collection", "inference", "other"
]


def _words(*alternatives: str) -> str:
    return rf"(?i:(?<![a-z])(?:{'|'.join(alternatives)})(?![a-z]))"


_EVALUATING = _words("eval", "evaluate", "evaluation", "val", "valid", "validate", "validation", "test")
_EVALUATION_LOOP = r"^for .* in .*" + _words("(eval|val|valid|validation|test)_?(data_?)?(loader|batches|set|data|dl)")

# Each is searched for in "file:function" of a library's frame, the name of a user's function, or the user's statement.
_IN_LIBRARIES: dict[StallKind, str] = {
    "evaluation": r"evaluation_loop|:_?evaluate$",
    "checkpoint": r"torch/serialization\.py|safetensors/|distributed/checkpoint/|model_checkpoint\.py"
    r"|:_?save_(checkpoint|pretrained|model|state)$|:state_dict$",
    "loader-restart": r"data/dataloader\.py:(__iter__|__init__|__del__|_reset|_shutdown_workers)$",
    "data-loading": r"data/dataloader\.py:_next_data$",
    # A progress bar that is being iterated over only passes on what it wraps.
    "logging": r"/(logging|loggers|tensorboardX?|wandb|mlflow|comet_ml|neptune|tqdm|rich|matplotlib)/"
    r"(?!.*:(__iter__|__next__|track|tenumerate|tzip)$)"
    r"|:(log|log_metrics|save_image)$",
}
_IN_FUNCTIONS: dict[StallKind, str] = {
    "evaluation": _EVALUATING,
    "checkpoint": _words("checkpoint", "ckpt", "save_model", "save_state"),
    "logging": _words("log(?!_(prob|soft|lik))", "logging", "plot"),
}
_IN_STATEMENTS: dict[StallKind, str] = {
    "garbage-collection": r"\bgc\.collect\(",
    "evaluation": _words("(eval|val|valid|validation|test)_?(loss|acc|accuracy)"),
    "checkpoint": r"\b(torch\.save|pickle\.dump)\(",
    "logging": r"\bprint\(|\blog(ger|ging|_?file)?\.\w+\(|\bwriter\.\w+\(",
}


def user_frame(stack: Stack) -> SourceFrame | None:
    return next((frame for frame in reversed(stack) if not is_library(frame.file)), None)


def kind_of(place: SampledPlace, usual_functions: Collection[tuple[str, str]]) -> tuple[StallKind, SourceFrame | None]:
    """With the user's line. The outermost telling frame decides, since an evaluation also loads data and logs.

    A user's function that the usual step runs in too, such as `train_and_evaluate`, tells nothing.
    """
    if place.collecting:
        return "garbage-collection", user_frame(tuple(f for f in place.stack if "gc.collect(" in (f.text or "")))
    own = user_frame(place.stack)
    statement = (own.statement if isinstance(own, StatementFrame) else own.text) if own else None
    by_statement = _first_match(_IN_STATEMENTS, statement or "")
    for depth, frame in enumerate(place.stack):
        if is_library(frame.file):
            if kind := _first_match(_IN_LIBRARIES, f"{frame.file}:{frame.function}"):
                # A loader calls the user's dataset, but it is the loop over it that restarts.
                return kind, own if kind == "evaluation" else user_frame(place.stack[:depth])
        elif (frame.file, frame.function) not in usual_functions and (
            kind := _first_match(_IN_FUNCTIONS, frame.function)
        ):
            return kind, own
        elif re.search(_EVALUATION_LOOP, frame.text or ""):
            return "evaluation", own
    calls_module = bool(place.stack) and place.stack[-1].file.endswith("torch/nn/modules/module.py")
    return by_statement or ("inference" if calls_module and "call_impl" in place.stack[-1].function else "other"), own


def _first_match(patterns: dict[StallKind, str], text: str) -> StallKind | None:
    return next((kind for kind, pattern in patterns.items() if re.search(pattern, text)), None)
