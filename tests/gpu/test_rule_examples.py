import json
import os

import pytest
from programs import python

from syncscope.rules import RULES


def outcomes(side, names, environment):
    result = python("tests/gpu/rule_examples.py", side, *names, env={**os.environ, **environment})
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout.splitlines()[-1])


@pytest.fixture(scope="module")
def blocks():
    before = outcomes("before", [name for name, rule in RULES.items() if not rule.before_environment], {})
    for name, rule in RULES.items():
        if rule.before_environment:
            before |= outcomes("before", [name], rule.before_environment)
    after = outcomes("after", RULES, {})
    return {name: (before[name], after[name]) for name in RULES}


@pytest.mark.parametrize("name", [name for name, rule in RULES.items() if rule.category == "host-sync"])
def test_before_blocks_and_after_does_not(blocks, name):
    assert blocks[name] == (True, False)


@pytest.mark.parametrize("name", [name for name, rule in RULES.items() if rule.category != "host-sync"])
def test_other_examples_run(blocks, name):
    assert [error for error in blocks[name] if isinstance(error, str)] == []
