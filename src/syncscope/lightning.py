"""Records a few steps of a Lightning trainer: `Trainer(callbacks=[SyncscopeCallback("out")])`."""

import importlib
import importlib.util
from typing import TYPE_CHECKING, Any

from syncscope.inside.recorder.callback import RecordingCallback

if TYPE_CHECKING:
    from lightning.pytorch import Callback
else:
    # The library has two names, and a trainer refuses the other one's callbacks unless they inherit from its own.
    _names = [
        name for name in ("lightning.pytorch", "pytorch_lightning") if importlib.util.find_spec(name.split(".")[0])
    ]
    Callback = type("Callback", tuple(importlib.import_module(name).Callback for name in _names or ["lightning"]), {})

__all__ = ["SyncscopeCallback"]


class SyncscopeCallback(RecordingCallback, Callback):
    """Takes the arguments of `syncscope.capture`.

    In `fit`, a step is an optimizer step with all the batches that it accumulates. In `validate`, `test` and
    `predict` it is a batch. Each call of the trainer writes a trace of its own.
    """

    _global_step = 0

    def on_train_start(self, trainer: Any, *_: Any) -> None:
        self._global_step = trainer.global_step
        self._start()

    def on_train_batch_end(self, trainer: Any, *_: Any, **__: Any) -> None:
        if trainer.global_step != self._global_step or not trainer.optimizers:
            self._global_step = trainer.global_step
            self._step()

    def on_validation_start(self, trainer: Any, *_: Any, **__: Any) -> None:
        if trainer.state.fn != "fit":
            self._start()

    def on_validation_batch_end(self, trainer: Any, *_: Any, **__: Any) -> None:
        if trainer.state.fn != "fit":
            self._step()

    def teardown(self, *_: Any, **__: Any) -> None:
        self._finish()

    on_test_start = on_predict_start = on_validation_start
    on_test_batch_end = on_predict_batch_end = on_validation_batch_end
    on_train_end = on_exception = teardown
