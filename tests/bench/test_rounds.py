"""The engine and its reports, with scripts that exist only as their step times."""

import json
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

import syncscope
from syncscope.cli import main
from syncscope.timing import rounds
from syncscope.timing.trial import OutOfTimeError, Runner, Trial
from syncscope.timing.versions import Settings, Version


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """Each process takes five seconds. `machine.step_ms[side]` lists the step time of each, and repeats."""
    machine = SimpleNamespace(now=0, started=[], step_ms={"before": [20], "after": [10]}, changes={}, fails_at=None)

    def run(self, deadline, has_enough, stop_after=None, loop=0):
        if len(machine.started) == machine.fails_at:
            raise machine.failure
        times = machine.step_ms[self.side]
        step_ms = times[sum(runner.side == self.side for runner in machine.started) % len(times)]
        machine.started.append(self)
        machine.now += 5
        fields = {"source": "optimizer", "loop": 1, "first_step_s": 2, "was_stopped": True}
        trial = Trial(**{"step_ms": [step_ms] * (stop_after or 400), **fields, **machine.changes.get(self.side, {})})
        has_enough(trial)
        return trial

    monkeypatch.setattr(Runner, "run", run)
    monkeypatch.setattr(rounds, "time", SimpleNamespace(monotonic=lambda: machine.now))
    monkeypatch.chdir(tmp_path)
    for name in ("a.py", "b.py"):
        (tmp_path / name).touch()
    return machine


def command(*arguments):
    return CliRunner().invoke(main, ["bench", *arguments])


def test_the_versions_take_turns_and_the_json_has_the_contracts_fields(machine):
    result = command("--format", "json", "--after-env", "A=1=2", "--after-args", "-w '8 9'", "a.py", "b.py", "-o", "x")
    report = json.loads(result.stdout)
    assert (result.exit_code, report["within_noise"], report["ended_by"]) == (0, False, "narrow")
    assert [report["speedup"], *report["speedup_range"]] == pytest.approx([2, 1.98, 2.02], abs=0.001)
    assert [report[side]["step_ms"] for side in ("before", "after")] == pytest.approx([20, 10])
    assert [runner.side[0] for runner in machine.started] == list("baabba")
    assert machine.started[0].version == Version("a.py", ["-o", "x"])
    assert machine.started[1].version == Version("b.py", ["-o", "x", "-w", "8 9"], {"A": "1=2"})


def test_one_script_under_two_sets_of_arguments(machine):
    assert command("--after-args", "--fast", "a.py", "--epochs", "3").exit_code == 0
    assert [runner.version.label for runner in machine.started[:2]] == ["a.py --epochs 3", "a.py --epochs 3 --fast"]


def test_the_text_and_the_markdown(machine):
    machine.changes = {"after": {"first_step_s": 12, "peak_bytes": (2_000_000_000, 3_000_000_000)}}
    result = syncscope.bench("a.py", "b.py", ["@team", "a|b"])
    assert str(result).startswith("After is 2.00x faster. 95% interval: 1.98x to 2.02x.\n")
    assert "After starts 10.0 s later, which it wins back in about 1,000 steps." in str(result)
    markdown = result.render("markdown")
    assert "| Step | 20.0 ms | 10.0 ms |\n" in markdown
    assert "| Peak GPU memory, in tensors | none | 2.0 GB |\n" in markdown
    assert "Before: `a.py @team 'a`&#124;`b'`" in markdown


@pytest.mark.parametrize(("budget", "seconds"), [(None, 230), (45, 40)])
def test_noise_is_no_difference_and_the_budget_ends_it(machine, budget, seconds):
    machine.step_ms = {"before": [10, 13, 8], "after": [12, 9]}
    result = syncscope.bench("a.py", "b.py", budget=budget)
    assert (result.within_noise, result.ended_by, result.elapsed_s) == (True, "budget", seconds)
    assert str(result).startswith("No measurable difference.")


@pytest.mark.parametrize(("after", "is_too_wide"), [([10], False), ([7, 14], True)])
def test_no_difference_says_when_it_could_hide_one(machine, after, is_too_wide):
    machine.step_ms = {"before": [10], "after": after}
    result = syncscope.bench("a.py", "b.py")
    assert (result.within_noise, "too wide to call them equal" in " ".join(str(result).split())) == (True, is_too_wide)


@pytest.mark.parametrize(("after", "code"), [([10.2], 0), ([11], 1), ([9, 12], 3)])
def test_the_gate(machine, after, code):
    machine.step_ms = {"before": [10], "after": after}
    assert command("--max-slowdown", "5%", "a.py", "b.py").exit_code == code


def test_ctrl_c_keeps_the_whole_rounds(machine):
    machine.fails_at, machine.failure = 5, KeyboardInterrupt
    result = command("--format", "json", "a.py", "b.py")
    assert (result.exit_code, json.loads(result.stdout)["rounds"]) == (130, 2)


def test_one_round_claims_nothing(machine):
    machine.fails_at, machine.failure = 3, OutOfTimeError("before", "", [])
    result = syncscope.bench("a.py", "b.py", max_slowdown=0)
    assert (result.speedup_range, result.within_noise, result.gate.outcome) == (None, True, "cannot-tell")


def test_a_caller_can_give_up(machine):
    assert rounds.compare(Version("a.py"), Version("b.py"), Settings(), give_up=lambda so_far: True).rounds == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [({"source": "loader"}, "choose one with --step-on"), ({"step_ms": [1]}, "b.py took too few steps")],
)
def test_steps_that_do_not_compare_are_refused(machine, change, message):
    machine.changes = {"after": change}
    with pytest.raises(syncscope.SyncscopeError, match=message):
        syncscope.bench("a.py", "b.py")


@pytest.mark.parametrize(
    ("change", "note"),
    [
        ({"step_ms": [10] * 50, "was_stopped": False}, "ends after 51 steps and the other takes more"),
        ({"step_ms": list(range(5, 405))}, "still getting slower"),
        ({"step_ms": [16] * 100 + [16, 16, 16, 1] * 75}, "was still warming up"),
        ({"was_stopped": False, "wall_s": 66}, "ran for 60 s after its last step"),
        ({"step_ms": [10] * 300 + [900] + [10] * 99}, "Step 302 of the after version took 900 ms"),
    ],
)
def test_doubts_are_told(machine, change, note):
    machine.changes = {"after": change}
    assert note in " ".join(syncscope.bench("a.py", "b.py").notes)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["a.py"], "Name a second script"),
        (["a.py", "c.py"], "c.py: no such file"),
        (["python", "a.py"], "leave it out"),
        (["--after-env", "A", "a.py"], "is not NAME=VALUE"),
        (["--after-args", "'", "a.py"], "No closing quotation"),
        (["--max-slowdown", "5", "a.py", "b.py"], "not a share"),
        (["--budget", "nan", "a.py", "b.py"], "budget must be above 0"),
        (["-o", "a.py", "a.py", "b.py"], "would be lost"),
    ],
)
def test_bad_usage_runs_nothing(machine, arguments, message):
    result = command(*arguments)
    assert (result.exit_code, machine.started) == (2, [])
    assert message in result.stderr
