"""Records a few steps of a Hugging Face trainer: `Trainer(..., callbacks=[SyncscopeCallback("out")])`."""

from typing import Any

from transformers import TrainerCallback

from syncscope.inside.recorder.callback import RecordingCallback

__all__ = ["SyncscopeCallback"]


class SyncscopeCallback(RecordingCallback, TrainerCallback):
    """Takes the arguments of `syncscope.capture`.

    A step is an optimizer step with all the batches that it accumulates. Each `train()` writes a trace of its own.
    """

    def on_train_begin(self, *_: Any, **__: Any) -> None:
        self._start()

    def on_step_end(self, *_: Any, **__: Any) -> None:
        self._step()

    def on_train_end(self, *_: Any, **__: Any) -> None:
        self._finish()
