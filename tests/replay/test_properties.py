"""What must hold for any program."""

import random

import networkx as nx
import numpy as np
import pytest
from built import AUTOGRAD, Program

from syncscope.replay import engine
from syncscope.replay.costs import Edit
from syncscope.replay.script import write_script
from syncscope.replay.wiring import wire

STREAMS = (7, 9, 11)
NO_FIXES = np.zeros(0, dtype=bool)


def random_program(seed):
    rng = random.Random(seed)
    program = Program(sync_records=seed % 2 == 0)

    def on_autograd(ms):
        with program.on_thread(AUTOGRAD), program.op("autograd::engine::evaluate_function: MmBackward0"):
            program.kernel(ms)
            program.item("aten::nonzero")

    actions = [
        lambda ms, stream: program.host(ms),
        lambda ms, stream: program.kernel(ms, stream=stream),
        lambda ms, stream: [program.kernel(ms / 4) for _ in range(4)],
        lambda ms, stream: program.item(),
        lambda ms, stream: program.stream_sync(stream),
        lambda ms, stream: program.device_sync(),
        lambda ms, stream: program.upload(1 << 20, ms / 10),
        lambda ms, stream: (program.wait_event(program.record_event(), stream), program.kernel(ms, stream=stream)),
        lambda ms, stream: on_autograd(ms),
    ]
    script = [
        (rng.choices(actions, [4, 4, 2, 1, 1, 1, 1, 1, 1])[0], rng.uniform(0.3, 6), rng.choice(STREAMS))
        for _ in range(10)
    ]
    for _ in program.steps(4):
        program.kernel(1)
        for number, (action, ms, stream) in enumerate(script):
            with program.region(f"site {number}"):
                action(ms, stream)
    return program


@pytest.fixture(scope="module", params=range(40))
def study(request, tmp_path_factory):
    return random_program(request.param).study(tmp_path_factory.mktemp("random"))


def unedited(study, steps):
    script = write_script(study.graph, study.collectives, steps)
    return script, wire(script, [], None, Edit(), loops=False, folds=False)


def test_with_no_edit_every_time_is_reproduced(study):
    script, wiring = unedited(study, range(1, 4))
    time = wiring.program.first_lap(NO_FIXES) + script.origin_ns
    np.testing.assert_allclose(time[wiring.host_node], script.host.finish, atol=2_000, rtol=0)
    np.testing.assert_allclose(time[wiring.device_node], study.graph.work.end[script.device.work], atol=2_000, rtol=0)


def test_removing_a_sync_never_slows_the_replay(study):
    replay, rng = study.predictions.replay, random.Random(0)
    order = rng.sample(list(replay.remedies), len(replay.remedies))
    steps = replay.steps_ns([order[:count] for count in range(len(order) + 1)])
    assert (np.diff(steps) <= 1e-4 * steps[0]).all()


def test_nothing_beats_the_busiest_streams_own_work(study):
    replay, work = study.predictions.replay, study.graph.work
    device = replay.script.device
    kernels = np.array([study.trace.name_of(event) == "kernel" for event in work.event[device.work]])
    busiest = np.bincount(device.stream[kernels], device.duration[kernels]).max() / len(replay.script.steps)
    fastest = replay.steps_ns([list(replay.remedies)], Edit(host=[(study.graph.steady, 0)]))[0]
    assert fastest >= busiest - 10  # Built times are rounded to nanoseconds


def test_the_critical_path_agrees_with_networkx(study):
    _, wiring = unedited(study, range(2, 3))
    program, graph = wiring.program, nx.DiGraph()
    for source, target, weight in zip(program.source, program.target, program.weight, strict=True):
        if weight > graph.get_edge_data(source, target, {"weight": -np.inf})["weight"]:
            graph.add_edge(source, target, weight=weight)
    from_origin = nx.single_source_bellman_ford_path_length(
        graph, engine.ORIGIN, weight=lambda a, b, edge: -edge["weight"]
    )
    path = study.critical_path(2)
    assert sum(each.end - each.start for each in path) == pytest.approx(-min(from_origin.values()), abs=1)
    assert [each.end for each in path[:-1]] == [each.start for each in path[1:]]


def test_idle_time_adds_up_exactly(study):
    idle, bounds = study.idle, study.graph.steps.bounds
    busy = study.graph.work.busy.within(bounds[:1], bounds[-1:])[0]
    assert (idle.end - idle.start).sum() == bounds[-1] - bounds[0] - busy
    assert (idle.start[1:] >= idle.end[:-1]).all()
    for step in study.report.step_details:
        assert sum(each.ms for each in step.idle) == pytest.approx(step.duration_ms - step.gpu_busy_ms, abs=1e-5)


def test_folding_and_both_evaluators_give_the_same_period(study, monkeypatch):
    replay = study.predictions.replay
    scenarios = replay.scenarios([(), list(replay.remedies), *([each] for each in replay.remedies)])
    periods = []
    for folds, threshold in [(True, 0), (True, 10**9), (False, 0)]:
        monkeypatch.setattr(engine, "_EDGES_PER_NUMPY_LEVEL", threshold)
        periods.append(
            wire(replay.script, list(replay.remedies.values()), 1, Edit(), loops=True, folds=folds).program.periods(
                scenarios
            )
        )
    np.testing.assert_allclose(periods[1:], [periods[0]] * 2, rtol=1e-4)
