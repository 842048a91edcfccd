"""Every piece of advice keeps its results behind a delayed stream, and those for syncs remove the wait."""

import json
import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from examples import EXAMPLES, FOR_RANKS, RECIPES, assert_same, result_of
from msgspec.structs import replace
from programs import python

from syncscope.rules import SYNC_RULES

# Fewer calls still wait; a pinned allocation waits only when the driver chooses to; and the last needs its variable.
NOT_BY_STOPWATCH = {"CALL_ON_WHOLE_BATCH", "RELEASE_PINNED_TENSORS", "REUSE_PINNED_BUFFER", "UNSET_LAUNCH_BLOCKING"}
ON_ONE_RANK = [name for name in EXAMPLES if name not in FOR_RANKS]
FOR_SYNCS = [name for name in EXAMPLES if any(RECIPES[name] in rule.recipes for rule in SYNC_RULES)]


def outcomes_of(names, **environment):
    done = python("tests/examples.py", *names, env={**os.environ, **environment})
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


@pytest.fixture(scope="module")
def outcomes():
    slow = [name for name, example in EXAMPLES.items() if "compile" in example.once or "generate" in example.after]
    rest = [name for name in ON_ONE_RANK if name not in slow]
    with ThreadPoolExecutor() as pool:
        parts = pool.map(outcomes_of, [*([name] for name in slow), rest[::2], rest[1::2]])
    return {name: outcome for part in parts for name, outcome in part.items()}


@pytest.mark.parametrize("name", ON_ONE_RANK)
def test_the_fix_keeps_the_results_behind_a_delayed_stream(name, outcomes):
    assert not isinstance(outcomes[name], str), outcomes[name]


@pytest.mark.parametrize("name", [name for name in FOR_SYNCS if name not in NOT_BY_STOPWATCH])
def test_before_blocks_and_after_does_not(name, outcomes):
    assert outcomes[name] == [True, False]


def test_launch_blocking_blocks_only_with_its_variable(outcomes):
    name = "UNSET_LAUNCH_BLOCKING"
    assert (outcomes_of([name], **EXAMPLES[name].before_environment)[name][0], outcomes[name][1]) == (True, False)


@pytest.mark.parametrize(
    ("name", "safeguard"),
    [
        ("PRELOAD_ON_SIDE_STREAM", "ready.record_stream(torch.cuda.current_stream())"),
        ("UPLOAD_ON_SIDE_STREAM", "ready.record_stream(torch.cuda.current_stream())"),
        ("UPLOAD_WITHOUT_WAITING", "sent.synchronize()"),
        ("WAIT_BEFORE_REFILL", "sent.synchronize()"),
        ("DOWNLOAD_LATER", "done.synchronize()"),
    ],
)
def test_the_delay_shows_the_race_that_a_safeguard_prevents(name, safeguard):
    example = EXAMPLES[name]
    unsafe = replace(example, after=example.after.replace(safeguard, "pass"))
    with pytest.raises(AssertionError):
        assert_same(RECIPES[name], result_of(example, False, "cuda"), result_of(unsafe, True, "cuda", "current"))


@pytest.mark.parametrize("name", ["CAPTURE", "CAPTURE_WITH_ACCUMULATION"])
def test_the_advice_on_graphs_makes_a_graph(name):
    import torch

    with torch.profiler.profile() as profiler:
        result_of(EXAMPLES[name], True, "cuda")
    assert any(event.name == "cudaGraphLaunch" for event in profiler.events())
