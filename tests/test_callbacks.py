import importlib
import pickle

import pytest
from programs import content_of, only_trace, report_of

torch = pytest.importorskip("torch")

pytestmark = pytest.mark.filterwarnings("ignore")


def count(path, name):
    return sum(event["name"] == name for event in content_of(path)["traceEvents"])


@pytest.fixture(params=["lightning.pytorch", "pytorch_lightning"])
def lightning_run(request, tmp_path):
    lightning = pytest.importorskip(request.param)
    from syncscope.lightning import SyncscopeCallback

    class Model(lightning.LightningModule):
        fail_at = None

        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(2, 2)

        def training_step(self, batch, index):
            if index == self.fail_at:
                raise ValueError
            return self.layer(batch).sum()

        def validation_step(self, batch, _index):
            return batch.neg()

        def predict_step(self, batch, _index):
            return self.layer(batch)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.1)

    callback = SyncscopeCallback(tmp_path / "out", steps=3)
    quiet = {
        "logger": False,
        "enable_checkpointing": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
    }
    trainer = lightning.Trainer(
        accelerator="cpu", max_epochs=1, accumulate_grad_batches=2, callbacks=[callback], **quiet
    )
    return trainer, Model(), torch.utils.data.DataLoader(torch.ones(24, 2)), callback


def test_lightning_fit_records_optimizer_steps(lightning_run, tmp_path):
    trainer, model, batches, callback = lightning_run
    trainer.fit(model, batches, batches)
    assert callback.path == only_trace(tmp_path / "out")
    assert (report_of(callback.path).steps, count(callback.path, "aten::linear")) == (3, 6)


def test_lightnings_own_profiler_and_the_recorder_both_get_a_trace(lightning_run, tmp_path):
    trainer, model, _, callback = lightning_run
    profilers = importlib.import_module(f"{type(trainer).__module__.removesuffix('.trainer.trainer')}.profilers")
    schedule = torch.profiler.schedule(wait=10, warmup=4, active=3)
    trainer.profiler = profilers.PyTorchProfiler(tmp_path / "theirs", schedule=schedule)
    trainer.fit(model, torch.utils.data.DataLoader(torch.ones(40, 2)))
    assert list((tmp_path / "theirs").glob("*.pt.trace.json"))
    assert report_of(callback.path).steps == 3


def test_lightning_predict_records_batches(lightning_run):
    trainer, model, batches, callback = lightning_run
    trainer.predict(model, batches)
    assert (report_of(callback.path).steps, count(callback.path, "aten::linear")) == (3, 3)


def test_lightning_keeps_the_trace_after_an_exception(lightning_run):
    trainer, model, batches, callback = lightning_run
    model.fail_at = 18
    with pytest.raises(ValueError):
        trainer.fit(model, batches)
    assert report_of(callback.path).steps == 2


def test_hugging_face_records_optimizer_steps_and_prints_the_report(tmp_path, capfd):
    pytest.importorskip("accelerate")
    transformers = pytest.importorskip("transformers")
    from syncscope.huggingface import SyncscopeCallback

    class Model(torch.nn.Linear):
        def forward(self, x):
            return {"loss": super().forward(x).sum()}

    arguments = transformers.TrainingArguments(
        tmp_path / "model", max_steps=11, gradient_accumulation_steps=2, save_strategy="no", report_to=[], use_cpu=True
    )
    callback = SyncscopeCallback(tmp_path / "out", steps=3, report=True)
    transformers.Trainer(
        Model(2, 2), arguments, train_dataset=[{"x": torch.ones(2)}] * 256, callbacks=[callback]
    ).train()
    assert callback.path == only_trace(tmp_path / "out")
    assert (report_of(callback.path).steps, count(callback.path, "aten::linear")) == (3, 6)
    assert " ".join(capfd.readouterr().out.split()).count("3 steps") == 1
    assert pickle.loads(pickle.dumps(callback)).path is None
