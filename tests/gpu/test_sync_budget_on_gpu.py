import os
from xml.etree import ElementTree

import pytest
from programs import python, write_script

TESTS = """
    import pytest, torch

    @pytest.fixture
    def x():
        return torch.ones(512, 512).cuda()

    @pytest.mark.sync_budget
    def test_no_sync(x):
        (x @ x).sum()

    @pytest.mark.sync_budget(0)
    def test_one_too_many(x):
        (x @ x).sum().item()

    @pytest.mark.sync_budget(max_syncs=3)
    def test_loop_within(x):
        for _ in range(3):
            (x @ x).sum().item()

    @pytest.mark.sync_budget(max_syncs=5)
    def test_loop_over(x):
        for _ in range(6):
            (x @ x).sum().item()

    def test_only_the_block_counts(x, sync_budget):
        x.cpu()
        with sync_budget():
            y = x @ x
        assert y[0, 0].item() == 512

    def test_synchronize_at_the_end(x, sync_budget):
        with sync_budget():
            x @ x
            torch.cuda.synchronize()

    def test_accepted(x, sync_budget):
        with sync_budget():
            x.nonzero()

    @pytest.mark.sync_budget(5)
    def test_own_failure(x):
        assert x.sum().item() == 0

    def test_mode_is_restored():
        assert torch.cuda.get_sync_debug_mode() == 0
"""


@pytest.fixture(scope="module")
def failures(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    write_script(folder, TESTS, "test_model.py")
    (folder / "pyproject.toml").write_text('[[tool.syncscope.accept]]\nop = "aten::nonzero"\nreason = "needed"\n')
    # Other plugins may warn, which is an error here.
    environment = {**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    options = ["-p", "syncscope.pytest_plugin", "-W", "error", "--strict-markers", "--junitxml=result.xml"]
    result = python("-m", "pytest", *options, cwd=folder, env=environment)
    print(result.stdout, result.stderr)
    cases = ElementTree.parse(folder / "result.xml").iter("testcase")
    return {case.get("name"): "".join(problem.text for problem in case) for case in cases}


def test_tests_within_their_budget_pass(failures):
    assert {name for name, text in failures.items() if not text} == {
        "test_no_sync",
        "test_loop_within",
        "test_only_the_block_counts",
        "test_accepted",
        "test_mode_is_restored",
    }


def test_a_failure_shows_the_line(failures):
    assert "test_model.py:14" in failures["test_one_too_many"]
    assert "(x @ x).sum().item()" in failures["test_one_too_many"]
    assert "6 syncs" in failures["test_loop_over"]
    assert "torch.cuda.synchronize()" in failures["test_synchronize_at_the_end"]


def test_a_tests_own_failure_is_left_alone(failures):
    assert "AssertionError" in failures["test_own_failure"]
