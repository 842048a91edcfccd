import importlib.util
import json
import sys
import textwrap

import pytest

clients = pytest.importorskip("jupyter_client.manager", reason="needs ipykernel")
pytestmark = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs torch")


@pytest.fixture
def run_cell(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    manager = clients.KernelManager(transport="ipc", ip=str(tmp_path / "kernel"))
    manager.kernel_spec.argv[0] = sys.executable
    manager.start_kernel(cwd=tmp_path)
    client = manager.client()
    client.start_channels()

    def run(source):
        outputs = []
        code = textwrap.dedent(source).strip()
        reply = client.execute_interactive(code, timeout=200, output_hook=lambda each: outputs.append(each["content"]))
        return reply["content"]["status"], outputs

    try:
        client.wait_for_ready(200)
        yield run
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def test_the_magic_records_a_cell_and_shows_the_report(run_cell):
    run_cell("""
        %load_ext syncscope
        import json, time, torch

        class Optimizer(torch.optim.Optimizer):
            def step(self):
                torch.ones(1).neg()

        model, optimizer = torch.nn.Linear(2, 2), Optimizer([torch.ones(1)], {})
    """)
    status, outputs = run_cell("""
        %%syncscope -o out --steps 3
        for step in range(90):
            model(model(torch.ones(2)))
            time.sleep(0.1 if step % 30 == 29 else 0.001)
            optimizer.step()
    """)
    assert status == "ok"
    [shown] = [each["data"] for each in outputs if "data" in each]
    assert shown["text/html"].startswith("<iframe")
    assert "Cell In[2]:4" in shown["text/plain"]
    assert "time.sleep(0.1 if" in shown["text/plain"]
    _, outputs = run_cell("print(json.dumps([step, _.traces[0].steps, _.traces[0].whole_run.steps]))")
    assert [json.loads(each["text"]) for each in outputs if "text" in each] == [[89, 3, 84]]

    assert run_cell("%%syncscope\nraise KeyError")[0] == "error"
    assert "No such option" in str(run_cell("%%syncscope --stop\npass"))
    assert "took no step" in str(run_cell("%%syncscope\npass"))
