import os

import pytest
from programs import content_of, only_trace, python, report_of, run_script, syncs_in, write_script

TRAINING = """\
    import sys
    import torch

    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(2048, 2048), torch.nn.ReLU(), torch.nn.Linear(2048, 8)).cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    data = torch.utils.data.TensorDataset(torch.randn(20 * 256, 2048), torch.randint(8, (20 * 256,)))
    total = 0
    for step, (x, y) in enumerate(torch.utils.data.DataLoader(data, 256, num_workers=2, pin_memory=True)):
        if "break" in sys.argv and step == 10:
            y = y + 100
        loss = torch.nn.functional.cross_entropy(model(x.cuda()), y.cuda(non_blocking=True))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        total += loss.item()
    print("total", total, "mode", torch.cuda.get_sync_debug_mode())
"""


def lines_of(path):
    return {finding.location and finding.location.source for finding in syncs_in(report_of(path))}


def test_run_reports_the_lines_and_changes_no_result(tmp_path):
    result = run_script(tmp_path, TRAINING)
    plain = python("train.py", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert plain.stdout.endswith("mode 0\n")
    assert result.stdout.startswith(plain.stdout)
    assert "train.py:12" in result.stdout
    assert "train.py:16" in result.stdout
    report = report_of(only_trace(tmp_path / "out"))
    assert (report.steps, report.host_syncs) == (5, 10)
    assert any(event.get("cat") == "cuda_sync" for event in content_of(only_trace(tmp_path / "out"))["traceEvents"])


def test_the_recording_survives_a_device_side_assertion(tmp_path):
    result = run_script(tmp_path, TRAINING, arguments=["break"])
    assert result.returncode != 0
    # The assertion surfaces at some later call, before or after the next step has begun.
    assert report_of(only_trace(tmp_path / "out")).steps in (3, 4)


def test_compiled_code_keeps_its_lines_and_is_not_compiled_again(tmp_path):
    source = """
        import torch

        model = torch.nn.Linear(512, 512).cuda()
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
        host = torch.randn(512, 512).pin_memory()

        @torch.compile(backend="aot_eager")
        def loss_of(host):
            hidden = model(host.to("cuda", non_blocking=True))
            if hidden.sum() > 1e9:
                hidden = hidden / 2
            return hidden.square().mean()

        for step in range(15):
            torch._dynamo.config.error_on_recompile = step > 1
            loss_of(host).backward()
            optimizer.step()
    """
    result = run_script(tmp_path, source)
    assert result.returncode == 0, result.stderr
    assert lines_of(only_trace(tmp_path / "out")) == {"if hidden.sum() > 1e9:"}


def test_timed_steps_follow_the_gpu_when_the_host_runs_ahead(tmp_path):
    source = """
        import torch, syncscope

        torch.cuda.init()
        with syncscope.capture("out") as recording:
            for _ in range(12):
                torch.cuda._sleep(20_000_000)
                recording.step()
    """
    assert python(write_script(tmp_path, source), cwd=tmp_path).returncode == 0
    path = only_trace(tmp_path / "out")
    content = content_of(path)
    kernel_us = max(event["dur"] for event in content["traceEvents"] if event.get("cat") == "kernel")
    assert min(content["syncscope"]["unprofiled_step_ns"]) > kernel_us * 1000 / 2
    assert report_of(path).host_syncs == 0


def test_nccl_under_torchrun(tmp_path):
    setup = """\
    torch.distributed.init_process_group("nccl")
    model = torch.nn.parallel.DistributedDataParallel(model)
    total = 0
"""
    write_script(tmp_path, TRAINING.replace("    total = 0\n", setup))
    torchrun = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=1"]
    result = python(*torchrun, "-m", "syncscope", "run", "-o", "out", "--stop", "train.py", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert report_of(only_trace(tmp_path / "out")).rank == 0
    assert "total += loss.item()" in result.stdout


def test_a_trainers_own_syncs_have_library_lines(tmp_path):
    pytest.importorskip("transformers")
    source = """
        import torch, transformers
        from syncscope.huggingface import SyncscopeCallback

        config = transformers.BertConfig(num_hidden_layers=1, vocab_size=100)
        rows = [{"input_ids": torch.randint(100, (32,)), "labels": 1}] * 128
        arguments = transformers.TrainingArguments("model", max_steps=13, save_strategy="no", report_to=[])
        model = transformers.BertForSequenceClassification(config)
        transformers.Trainer(model, arguments, train_dataset=rows, callbacks=[SyncscopeCallback("out")]).train()
    """
    result = python(write_script(tmp_path, source), cwd=tmp_path, env={**os.environ, "HF_HUB_OFFLINE": "1"})
    assert result.returncode == 0, result.stderr
    frames = [finding.library_frame for finding in syncs_in(report_of(only_trace(tmp_path / "out")))]
    assert all(frame and frame.exact and frame.source for frame in frames)
    assert any(frame.file.startswith("site-packages/transformers/") for frame in frames)


def test_lightning_on_the_gpu(tmp_path):
    pytest.importorskip("lightning")
    source = """
        import lightning, torch
        from syncscope.lightning import SyncscopeCallback

        class Model(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.layer = torch.nn.Linear(64, 64)

            def training_step(self, batch):
                loss = self.layer(batch).square().mean()
                self.last = loss.item()
                return loss

            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters(), lr=0.01)

        trainer = lightning.Trainer(max_steps=13, devices=1, logger=False, callbacks=[SyncscopeCallback("out")])
        trainer.fit(Model(), torch.utils.data.DataLoader(torch.ones(64, 64), 4))
    """
    result = python(write_script(tmp_path, source), cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert "self.last = loss.item()" in lines_of(only_trace(tmp_path / "out"))


def test_a_graph_can_be_captured_inside_the_window(tmp_path):
    source = """
        import torch

        model, x = torch.nn.Linear(64, 64).cuda().requires_grad_(False), torch.ones(64, 64, device="cuda")
        graph = torch.cuda.CUDAGraph()
        for step in range(14):
            model(x)
            if step == 8:
                with torch.cuda.graph(graph):
                    for _ in range(10):
                        y = model(x)
        graph.replay()
        assert torch.equal(y, model(x))
    """
    result = run_script(tmp_path, source)
    assert result.returncode == 0, result.stderr
    assert lines_of(only_trace(tmp_path / "out")) == {"with torch.cuda.graph(graph):"}
