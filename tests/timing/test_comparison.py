"""The engine and its reports, on a simulated machine whose programs exist only as their step times."""

import json

import pytest
from click.testing import CliRunner

import syncscope
from syncscope.cli import main
from syncscope.running import Command
from syncscope.timing import OutOfTimeError, ScriptError, Settings, comparison
from syncscope.timing.agreement import Record
from syncscope.timing.measured import Memory

GB = 10**9


class SimulatedMachine:
    """`step_ms[side]` has the step time of each process, and repeats. An entry may be a function of the step."""

    def __init__(self):
        self.cores, self.clock, self.gpu_bytes = 2, 0.0, 80 * GB
        self.step_ms = {"before": [20], "after": [10]}
        self.start_s = {"before": 2, "after": 2}
        self.last_step = {"before": 10**9, "after": 10**9}
        self.source = {"before": "optimizer", "after": "optimizer"}
        self.takes_bytes = {"before": GB, "after": GB}
        self.interrupts_at = None
        self.captures_at = {"before": set(), "after": set()}
        self.started, self.alive, self.turns, self.most_on_gpu = [], [], [], 0

    def now(self):
        return self.clock

    def free_memory(self):
        return 64 * GB

    def start(self, measured, command, settings, seed_offset):
        self.started.append(run := SimulatedRun(self, measured, command))
        self.alive.append(run)
        return run

    def wait_for(self, runs):
        self.clock += max(run.advance() for run in runs)
        if self.interrupts_at and self.clock > self.interrupts_at:
            raise KeyboardInterrupt
        if len(runs) == 1 and not runs[0].order.is_observed:
            self.turns.append((runs[0].measured.side, runs[0].measured.round, runs[0].order.until))


class SimulatedRun:
    is_paused = property(lambda self: not self.measured.has_ended)

    def __init__(self, machine, measured, command):
        self.machine, self.measured, self.command, self.is_on_gpu = machine, measured, command, False
        times = machine.step_ms[measured.side]
        self.step_ms = times[sum(run.measured.side == measured.side for run in machine.started) % len(times)]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self.machine.alive[:] = [run for run in self.machine.alive if run is not self]

    def admit(self):
        self.is_on_gpu = True

    def give(self, order):
        self.order, self.is_on_gpu = order, True

    def advance(self):
        machine, measured, side = self.machine, self.measured, self.measured.side
        if self.order.look_ahead:
            return 0
        on_gpu = [run.measured.side for run in machine.alive if run.is_on_gpu]
        machine.most_on_gpu = max(machine.most_on_gpu, len(on_gpu))
        free = machine.gpu_bytes - sum(map(machine.takes_bytes.get, on_gpu))
        measured.memory = Memory(machine.takes_bytes[side], machine.takes_bytes[side], free, 0)
        last = min(self.order.until or 10**9, machine.last_step[side])
        steps = range(measured.last_step + 1, last + 1)
        times = {step: self.step_ms(step) if callable(self.step_ms) else self.step_ms for step in steps}
        seconds = sum(times.values()) / 1000 + (0 if measured.records else machine.start_s[side])
        measured.step_ms.setdefault(0, {}).update(times)
        measured.compiled |= machine.captures_at[side] & times.keys()
        measured.records = {0: Record(last_step=last)}
        measured.source, measured.first_step_s, measured.last_step = machine.source[side], machine.start_s[side], last
        measured.has_ended = last == machine.last_step[side] and last != self.order.until
        measured.wall_s = seconds if measured.has_ended else None
        self.is_late = machine.clock + seconds > machine.deadline
        return seconds

    def has_arrived(self):
        if self.measured.memory.free < 0:
            raise ScriptError(self.measured.side, "it failed", ["torch.OutOfMemoryError: CUDA out of memory"])
        return not self.is_late

    def check_on(self, is_out_of_time):
        raise OutOfTimeError(self.measured.side, "the time budget ended", [])

    def read_files(self):
        pass


@pytest.fixture
def machine(monkeypatch, tmp_path):
    machine = SimulatedMachine()
    machine.deadline = 600
    monkeypatch.setattr(comparison, "Machine", lambda: machine)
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
    assert [run.command.label for run in machine.started[:2]] == ["a.py -o x", "A=1=2 b.py -o x -w '8 9'"]
    assert (report["rounds"], report["steps"]["first"], len(machine.started)) == (3, 65, 6)
    assert "".join(side[0] for side, _, _ in machine.turns[:12]) == "bababaababab"
    assert len({until for _, _, until in machine.turns[:6]}) == 1


@pytest.mark.parametrize(
    ("words", "labels"),
    [
        (["--after-args", "--fast", "a.py", "--epochs", "3"], ["a.py --epochs 3", "a.py --epochs 3 --fast"]),
        (["--after-env", "A=1", "a.py", "100"], ["a.py 100", "A=1 a.py 100"]),
        (["--after-env", "A=1", "a.py", "--", "b.py"], ["a.py b.py", "A=1 a.py b.py"]),
        (["--after-env", "A=1", "env", "true", "a.py"], ["env true a.py", "A=1 env true a.py"]),
        (["env a.py -x", "env b.py", "-y"], ["env a.py -x -y", "env b.py -y"]),
        (["true", "false", "-y"], ["true -y", "false -y"]),
        (["-m", "lab.old", "lab.new", "3"], ["-m lab.old 3", "-m lab.new 3"]),
        (["-m", "--after-args", "x", "lab.train", "rate=3"], ["-m lab.train rate=3", "-m lab.train rate=3 x"]),
    ],
)
def test_the_versions_that_a_command_line_names(machine, words, labels):
    assert command(*words).exit_code == 0
    assert [run.command.label for run in machine.started[:2]] == labels


def test_the_text_and_the_markdown(machine):
    machine.start_s["after"], machine.takes_bytes["after"] = 12, 2 * GB
    result = syncscope.bench("a.py", "b.py", ["@team", "a|b"])
    assert str(result).startswith("After is 2.00x faster. 95% interval: 1.98x to 2.02x.\n")
    assert "After starts 10.0 s later, which it wins back in about 1,000 steps." in str(result)
    markdown = result.render("markdown")
    assert "| Step | 20.0 ms | 10.0 ms |\n" in markdown
    assert "| Peak GPU memory, in tensors | 1.0 GB | 2.0 GB |\n" in markdown
    assert "Before: `a.py @team 'a`&#124;`b'`" in markdown


@pytest.mark.parametrize(("budget", "least", "most"), [(None, 30, 60), (20, 10, 20), (200, 150, 200)])
def test_noise_is_no_difference_and_the_budget_ends_it(machine, budget, least, most):
    machine.step_ms = {"before": [10, 13, 8], "after": [12, 9]}
    result = syncscope.bench("a.py", "b.py", budget=budget)
    assert (result.within_noise, result.ended_by) == (True, "budget")
    assert least < result.elapsed_s <= most
    assert str(result).startswith("No measurable difference.")


@pytest.mark.parametrize(("cores", "processes"), [(7, 6), (8, 8)])
def test_many_cores_start_a_round_more(machine, cores, processes):
    machine.cores = cores
    syncscope.bench("a.py", "b.py")
    assert len(machine.started) == machine.most_on_gpu == processes


@pytest.mark.parametrize("cores", [2, 16])
@pytest.mark.parametrize(("gigabytes", "at_once"), [(12, 4), (30, 2), (50, 1)])
def test_only_as_many_run_at_once_as_fit_on_the_gpu(machine, cores, gigabytes, at_once):
    machine.cores, machine.takes_bytes = cores, dict.fromkeys(machine.takes_bytes, gigabytes * GB)
    result = syncscope.bench("a.py", "b.py")
    assert (result.rounds >= 3, result.speedup) == (True, pytest.approx(2))
    assert machine.most_on_gpu == max(at_once, 2)  # Only trying shows that two do not fit.


def test_a_program_that_does_not_fit_alone_shows_its_own_error(machine):
    machine.takes_bytes["after"] = 90 * GB
    with pytest.raises(ScriptError, match="out of memory") as raised:
        syncscope.bench("a.py", "b.py")
    assert raised.value.side == "after"


def test_runs_that_write_for_real_never_overlap(machine):
    assert syncscope.bench("a.py", "b.py", write_checkpoints=True).rounds == 3
    assert machine.most_on_gpu == 1


@pytest.mark.parametrize(("steps", "first"), [(4, 2), (30, 6), (70, 6), (140, 65)])
def test_a_short_program_is_timed_as_far_as_it_goes(machine, steps, first):
    machine.last_step = {"before": steps, "after": steps}
    result = syncscope.bench("a.py", "b.py")
    assert (result.steps.first, result.steps.count, result.rounds) == (first, steps - first + 1, 3)
    assert result.speedup == pytest.approx(2)


@pytest.mark.parametrize("capture_ms", [100, 2500, 6000])
@pytest.mark.parametrize("captured_at", [66, 81, 97, 113])
def test_a_late_capture_leaves_time_for_whole_periods(machine, captured_at, capture_ms):
    """As in reinforcement learning: a rollout comes before every 16th update, and gains less than the updates do."""
    machine.cores, machine.captures_at["after"] = 16, {captured_at}
    machine.step_ms = {
        "before": [lambda step: 150 if step % 16 == 1 else 10],
        "after": [lambda step: capture_ms if step == captured_at else 65 if step % 16 == 1 else 1],
    }
    assert syncscope.bench("a.py", "b.py").speedup == pytest.approx((150 + 15 * 10) / (65 + 15), rel=0.01)


def test_at_least_the_steps_asked_for_are_timed(machine):
    assert syncscope.bench("a.py", "b.py", steps=900).steps.count >= 900


@pytest.mark.parametrize(("after", "is_too_wide"), [([10], False), ([7, 14], True)])
def test_no_difference_says_when_it_could_hide_one(machine, after, is_too_wide):
    machine.step_ms = {"before": [10], "after": after}
    result = syncscope.bench("a.py", "b.py")
    assert (result.within_noise, "too wide to call them equal" in " ".join(str(result).split())) == (True, is_too_wide)


@pytest.mark.parametrize(("after", "code"), [([10.2], 0), ([11], 1), ([9, 12], 3)])
def test_the_gate(machine, after, code):
    machine.step_ms = {"before": [10], "after": after}
    assert command("--max-slowdown", "5%", "a.py", "b.py").exit_code == code


@pytest.mark.parametrize(("steps", "step_on", "code"), [(0, "auto", 3), (3, "auto", 3), (4, "auto", 0), (0, "none", 0)])
def test_a_gate_needs_steps_unless_it_is_to_judge_whole_runs(machine, steps, step_on, code):
    machine.last_step = {"before": steps, "after": steps}
    assert command("--max-slowdown", "5%", "--step-on", step_on, "a.py", "b.py").exit_code == code


def test_ctrl_c_keeps_the_whole_turns(machine):
    machine.interrupts_at = 11
    result = command("--format", "json", "a.py", "b.py")
    report = json.loads(result.stdout)
    assert (result.exit_code, report["rounds"], report["speedup"]) == (130, 3, pytest.approx(2))


def test_steps_that_were_only_observed_claim_nothing(machine):
    machine.deadline = 4
    result = syncscope.bench("a.py", "b.py", max_slowdown=0)
    assert (result.speedup_range, result.within_noise, result.gate.outcome) == (None, True, "cannot-tell")
    assert result.notes[0].startswith("No step was timed alone.")


def test_a_caller_can_give_up(machine):
    versions = (Command.parse([name]) for name in ("a.py", "b.py"))
    assert comparison.compare(*versions, Settings(), give_up=lambda so_far: True).speedup_range is None
    assert len(machine.started) == 2


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [("source", "loader", "choose one with --step-on"), ("last_step", 3, "b.py took too few steps")],
)
def test_steps_that_do_not_compare_are_refused(machine, name, value, message):
    getattr(machine, name)["after"] = value
    with pytest.raises(syncscope.SyncscopeError, match=message):
        syncscope.bench("a.py", "b.py")


@pytest.mark.parametrize(
    ("name", "value", "note"),
    [
        ("last_step", 51, "ends after 51 steps and the other takes more"),
        ("step_ms", [lambda step: step / 10], "still getting slower"),
        ("step_ms", [10, 10, 45], "after version's step took 10.0 ms in one process and 45.0 ms in another"),
        ("step_ms", [lambda step: 900 if step == 400 else 10], "Step 400 of the after version took 900 ms"),
    ],
)
def test_doubts_are_told(machine, name, value, note):
    getattr(machine, name)["after"] = value
    assert note in " ".join(syncscope.bench("a.py", "b.py").notes)


def test_ordinary_noise_raises_no_doubt(machine):
    machine.step_ms["after"] = [10, 13, 9]
    assert syncscope.bench("a.py", "b.py").notes == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["a.py"], "Name a second script"),
        (["a.py", "c.py"], "c.py: no such file"),
        (["env", "a.py", "env", "b.py"], "each in quotes"),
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
