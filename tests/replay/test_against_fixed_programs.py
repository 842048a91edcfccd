"""The prediction for a random program, against the same program built again with its syncs fixed."""

import random

import numpy as np
import pytest
from built import COMPUTE, Program

SIDE = 9


def build(script, is_fixed, steps):
    """Each action has its fix beside it, as the report words it."""
    program, unjoined = Program(sync_records=True), []

    def kernel(ms, stream=COMPUTE):
        while unjoined:
            program.wait_event(unjoined.pop(), stream)
        program.kernel(ms, stream=stream)

    def read(ms):
        kernel(ms)
        if not is_fixed:
            program.item()

    def upload(ms):
        kernel(ms)
        if is_fixed:
            program.copy("HtoD (Pinned -> Device)", 1 << 20, ms / 10)
        else:
            program.upload(1 << 20, ms / 10, "Pinned")

    def take_turns(ms):
        for stream in (COMPUTE, SIDE):
            kernel(ms / 2, stream)
            if is_fixed:
                unjoined.append(program.record_event(stream))
            else:
                program.stream_sync(stream)

    actions = [program.host, program.host, kernel, read, upload, take_turns]
    for _ in program.steps(steps):
        for number, (action, ms) in enumerate([(2, 1), *script]):
            with program.region(f"site {number}"):
                actions[action](ms)
    return program


@pytest.mark.parametrize("seed", range(60))
def test_the_predicted_step_is_that_of_the_fixed_program(seed, tmp_path):
    rng = random.Random(seed)
    script = [(rng.randrange(6), rng.uniform(0.5, 6)) for _ in range(rng.randint(1, 7))]
    report = build(script, False, rng.choice([2, 3, 5])).study(tmp_path).report
    fixed = build(script, True, 12).study(tmp_path).graph
    assert not fixed.syncs.counted.any()
    assert report.fixed_step_ms == pytest.approx(np.diff(fixed.finished)[-4:].mean() / 1e6, rel=0.01)
