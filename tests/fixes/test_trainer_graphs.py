"""Whether Trainer gets CUDA graphs although the report saw its steps differ."""

from types import SimpleNamespace

import pytest

from syncscope.fixes.launches import trainer_graphs


@pytest.mark.parametrize(
    ("obstacle", "shapes", "is_graphed"),
    [
        ("varying-shapes", 2, True),
        ("varying-shapes", 4, False),
        ("varying-kernels", 1, False),  # The batches do not explain it.
        ("data-dependent-shapes", 2, False),
    ],
)
def test_graphs_are_written_where_the_lengths_come_back(obstacle, shapes, is_graphed, monkeypatch):
    switches = {}
    use = SimpleNamespace(call=SimpleNamespace(input_shapes=shapes))
    monkeypatch.setattr(trainer_graphs.models, "on_gpu", lambda _: [use])
    monkeypatch.setattr(trainer_graphs.frameworks, "find", lambda *_: SimpleNamespace(settings={}))
    monkeypatch.setattr(trainer_graphs.frameworks, "set_switch", lambda *given: switches.update([given[-2:]]))
    finding = SimpleNamespace(rule="tiny-kernels", fix_kind="fewer-launches")
    report = SimpleNamespace(findings=[finding], cuda_graph=SimpleNamespace(obstacle=obstacle))
    facts = SimpleNamespace(steps=[()] * 4, environment=SimpleNamespace(has_triton=True, world_size=1))
    trainer_graphs.WRITER.write(SimpleNamespace(report=report, known=facts))
    assert switches == {"torch_compile": True} | ({"torch_compile_mode": "reduce-overhead"} if is_graphed else {})
