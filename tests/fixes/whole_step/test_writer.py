"""The patch for each shape of loop: it gives the original's results, and its step is replayed."""

import ast
import re
import runpy
import sys
import textwrap

import pytest
from fixes.whole_step.written import patched, request_for
from msgspec.structs import replace

from syncscope.fixes.whole_step import writer
from syncscope.recorded.facts import Framework, Model
from syncscope.source.edits import DeclinedError

HEAD = """\
import math
import random

import numpy as np
import torch
from torch import nn

torch.manual_seed(0), np.random.seed(0), random.seed(0)
model = nn.Sequential(nn.Linear(4, 8), nn.Dropout(0.2), nn.Tanh(), nn.Linear(8, 1)).to(device)
maker = nn.Linear(4, 4).to(device)
optimizer, optimizer2 = torch.optim.Adam(model.parameters()), torch.optim.SGD(maker.parameters(), 0.1)
scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 3, 0.9)
batches, log = torch.randn(20, 6, 4), []
"""

LOOPS = {
    "the next batch between the two passes": """
        stream = iter(batches.to(device))
        x = next(stream)
        for _ in range(19):
            optimizer.zero_grad()
            loss = model(x).mean()
            x = next(stream)
            loss.backward()
            optimizer.step()
        """,
    "a second loader between two forward passes": """
        stream, others = iter(batches.to(device)), iter(batches[:7].to(device))
        for _ in range(20):
            x = next(stream)
            optimizer.zero_grad()
            first = model(x).mean()
            try:
                other = next(others)
            except StopIteration:
                others = iter(batches[:7].to(device))
                other = next(others)
            loss = first + model(other).square().mean()
            loss.backward()
            optimizer.step()
        """,
    "a ramp that reaches a reversed gradient": """
        class Reverse(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x, strength):
                ctx.strength = strength
                return x.view_as(x)

            @staticmethod
            def backward(ctx, gradient):
                return -ctx.strength * gradient, None

        class Critic(nn.Module):
            def forward(self, x, strength=1.0):
                return model(Reverse.apply(x, strength))

        critic = Critic().to(device)
        for step, x in enumerate(batches):
            share = step / len(batches)
            ramp = 2 / (1 + np.exp(-10 * share)) - 1
            x = x.to(device)
            optimizer.zero_grad(), optimizer2.zero_grad()
            loss = critic(maker(x), strength=ramp).mean()
            loss.backward()
            optimizer.step(), optimizer2.step()
        """,
    "a temperature that a method passes on": """
        def softened(scores, temperature):
            return (scores / temperature).softmax(0)

        class Net(nn.Module):
            def choose(self, x, temperature):
                return softened(model(x), temperature)

            def forward(self, x, temperature):
                return self.choose(x, temperature).square().sum()

        net = Net()
        for step, x in enumerate(batches):
            temperature = 2.0 ** (step - 5)  # A GPU divides by a plain number through its inverse.
            x = x.to(device)
            optimizer.zero_grad()
            loss = net(x, temperature)
            loss.backward()
            optimizer.step()
        """,
    "a weight that is read back under a test": """
        weight, is_tuned = 0.5, True
        for x in batches:
            x = x.to(device)
            optimizer.zero_grad()
            output = model(x)
            loss = (weight * output).mean()
            loss.backward()
            optimizer.step()
            if is_tuned:
                optimizer2.zero_grad()
                spread = maker(x).square().mean()
                spread.backward()
                optimizer2.step()
                weight = spread.item()
        """,
    "reads in the middle": """
        total = 0
        for step, batch in enumerate(batches):
            optimizer.zero_grad()
            output = model(batch.to(device))
            loss = output.square().mean()
            total += loss.item()
            log.append(output.max().item())
            if step % 5 == 0:
                log.append(total)
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 0.1)
            optimizer.step()
            scheduler.step()
        """,
    "accumulation that scales the loss in place": """
        def train():
            for step, x in enumerate(batches):
                x = x.to(device)
                loss = model(x).mean()
                log.append(loss.item())
                loss /= 2
                loss.backward()
                if step % 2:
                    optimizer.step()
                    optimizer.zero_grad()
        train()
        """,
    "a trainer class with a scaler": """
        class Trainer:
            def __init__(self):
                self.model, self.optimizer, self.seen = model, optimizer, 0
                self.scaler = torch.amp.GradScaler(device)

            def to_device(self, batch):
                return batch.clone()

            def step(self, batch):
                with torch.autocast(device, torch.bfloat16):
                    self.loss = self.model(batch.to(device)).float().mean()
                    log.append(self.loss.item())
                self.seen += len(batch)
                self.optimizer.zero_grad()
                self.scaler.scale(self.loss).backward()
                self.scaler.step(self.optimizer)
                self.scaler.update()

        trainer = Trainer()
        for batch in batches:
            trainer.step(batch)
            log.append([trainer.loss, trainer.seen])
        """,
    "two optimizers and noise from the host": """
        for batch in batches:
            real = batch.to(device)
            optimizer.zero_grad()
            score = model(real).mean()
            size = real.size(0)
            z = torch.tensor(np.random.normal(size=(size, 4))).float().to(device)
            fake = maker(z)
            (model(fake.detach()).mean() - score).backward()
            first = score.exp().item()
            optimizer.step()
            optimizer2.zero_grad()
            score = model(fake).mean()
            score.backward()
            optimizer2.step()
            log.append([first, score.item()])
        """,
    "a second update on some steps": """
        for step, batch in enumerate(batches):
            x = batch.to(device)
            optimizer.zero_grad()
            loss = model(maker(x).detach()).mean()
            loss.backward()
            optimizer.step()
            if step % 2 == 0:
                optimizer2.zero_grad()
                other = -model(maker(x)).mean()
                other.backward()
                optimizer2.step()
            log.append([loss, other])
        """,
    "a ramped weight and a term on some steps": """
        def train():
            for step in range(20):
                output = model(batches[step].to(device))
                weight = min(1.0, step / 16)
                loss = output.mean() + weight * output.square().mean()
                if step % 2 == 0:
                    extra = output.abs().mean()
                    loss = loss + extra
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                log.append(extra)
        train()
        """,
    "a guard against a loss that is not finite": """
        for batch in batches:
            x = batch.to(device)
            loss = model(x).mean()
            value = loss.item()
            if not math.isfinite(value):
                raise SystemExit(value)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        """,
    "a global that another function reads": """
        def penalty():
            return output.abs().mean()

        for batch in batches:
            x = batch.to(device)
            output = model(x)
            (output.mean() + penalty()).backward()
            optimizer.step()
            optimizer.zero_grad()
        """,
    "the next batch, fetched before the backward pass": """
        x = batches[0].to(device)
        for step in range(19):
            loss = model(x).mean()
            x = batches[step + 1].to(device)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        """,
    "a policy outside no_grad, and a weight that was read": """
        class Environment:
            def step(self, action):
                return np.random.normal(size=(6, 4)).astype("float32") + action

        env, state, weight = Environment(), np.zeros((6, 4), "float32"), 1.0
        for step in range(20):
            if step < 2:
                action = 0
            else:
                action = model(torch.tensor(state).to(device))
                action = action.detach().cpu().numpy()
            state = env.step(action)
            if step:
                x = torch.tensor(state).to(device)
                score = model(x).mean()
                loss = weight * score
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                weight = score.exp().item()
        """,
    "a second backward pass whose result is read, and a read weight in the target": """
        weight = 1.0
        for batch in batches:
            x = batch.to(device)
            with torch.no_grad():
                guess = maker(x)
                target = guess.mean() - weight * guess
            loss = (model(x) - target).square().mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            made = maker(x).mean()
            made = made / made.item()
            optimizer2.zero_grad()
            made.backward()
            optimizer2.step()
            weight = loss.item()
        """,
    "a loop over time, which sums its losses": """
        def train(x):
            state = x.new_zeros(4)
            optimizer.zero_grad()
            loss = 0
            for row in x:
                state = maker(state + row)
                loss += model(state).square().mean()
            loss.backward()
            optimizer.step()
            return loss.item() + state.sum().item()

        log = [train(batch.to(device)) for batch in batches]
        """,
    "outputs that are gathered in a list": """
        for batch in batches:
            x = batch.to(device)
            outputs = []
            for row in x:
                outputs.append(model(row))
            loss = torch.stack(outputs).square().mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            log.append(loss.item())
        """,
    "noise from a tensor's constructor, between two passes": """
        Tensor = torch.cuda.FloatTensor if device == "cuda" else torch.FloatTensor
        for batch in batches:
            z = Tensor(np.random.normal(0, 1, (6, 4)))
            optimizer2.zero_grad()
            model(maker(z)).mean().backward()
            optimizer2.step()
            sizes = np.random.rand(6, 1)
            scales = Tensor(sizes)
            z = Tensor(np.random.normal(0, 1, (6, 4)))
            optimizer.zero_grad()
            model(z * scales).mean().backward()
            optimizer.step()
        """,
    "one loop for training and validation": """
        def run():
            updates = 0
            for phase in ("train", "validate", "train"):
                model.train(phase == "train")
                for batch in batches:
                    x = batch.to(device)
                    with torch.set_grad_enabled(phase == "train"):
                        loss = model(x).mean()
                        log.append([updates, loss.item()])
                    if phase == "train":
                        optimizer.zero_grad()
                        loss.backward()
                        norm = nn.utils.clip_grad_norm_(model.parameters(), 0.1)
                        optimizer.step()
                        updates += 1
                        log.append(norm.item())
                        if updates == 37:
                            return
        run()
        """,
    "an update on every other step": """
        for step, batch in enumerate([*batches, *batches]):
            loss = model(batch.to(device)).mean()
            if step % 2:
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
            log.append(loss.item())
        """,
    "a weight that a function draws, and another applies": """
        def mixed(x):
            share = np.random.choice(np.arange(64) / 64)  # These are exact in float32.
            return share * x + (1 - share) * x.flip(0), share

        def mixed_loss(output, weight):
            return weight * output.mean() + (1 - weight) * output.square().mean()

        for batch in batches:
            x, share = mixed(batch.to(device))
            loss = mixed_loss(model(x), share)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            log.append(share * loss.item())
        """,
    "a weight from a schedule's function": """
        def annealed(step):
            return step / 32

        for step, batch in enumerate(batches):
            x, weight = batch.to(device), annealed(step)
            output = model(x)
            loss = output.mean() + weight * output.square().mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        """,
    "weights that are written out in the loss": """
        def annealed(step, period):
            return step % period / 32

        for step, batch in enumerate(batches):
            output = model(batch.to(device))
            loss = -annealed(step, period=16) * output.mean() + output.square().mean() * min(step / 64, 1.0)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        """,
    "a tensor that gathers, and a test of the step number in its loop": """
        for step, batch in enumerate(batches.repeat(2, 1, 1)):
            x = batch.to(device)
            total = torch.zeros(6, 1, device=device)
            for _ in range(3):
                if step % 2 == 0:
                    x = -x
                total += model(x)
            optimizer.zero_grad()
            total.square().mean().backward()
            optimizer.step()
        """,
    "two entries in one list, of which only the first reads": """
        for step, batch in enumerate(batches):
            output = model(batch.to(device))
            log.append((output > 0).sum().item())
            log.append(-1)
            optimizer.zero_grad()
            output.mean().backward()
            optimizer.step()
        """,
    "a read on each side of a switch": """
        class options:
            mixed = False

        for batch in batches:
            x = batch.to(device)
            optimizer.zero_grad()
            if options.mixed:
                with torch.autocast(device, torch.bfloat16):
                    loss = model(x).float().mean()
                    log.append(-loss.item())
            else:
                loss = model(x).square().mean()
                log.append(loss.item())
            loss.backward()
            optimizer.step()
        """,
    "a second loss with its own meter, on some steps": """
        def train():
            total, count = 0, 0
            for step, batch in enumerate(batches.repeat(2, 1, 1)):
                x = batch.to(device)
                optimizer.zero_grad()
                loss = model(x).mean()
                if step >= 20:
                    penalty = model(-x).square().mean()
                    total += penalty.item()
                    count += 1
                    loss += penalty
                loss.backward()
                optimizer.step()
                log.append([total, count])
        train()
        """,
    "an attack with a backward pass of its own, under a switch": """
        attack = "sign"
        for batch in batches:
            x = batch.to(device)
            if attack == "sign":
                shift = torch.zeros_like(x, requires_grad=True)
                model(x + shift).mean().backward()
                shift = 0.1 * shift.grad.sign()
            elif attack == "none":
                shift = 0
            else:
                raise ValueError(attack)
            loss = model(x + shift).mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        """,
    "a residual at points that ask for a gradient on the host": """
        for _ in range(20):
            points = np.random.uniform(size=(6, 4))
            x = torch.tensor(points, requires_grad=True).float().to(device)
            optimizer.zero_grad()
            (slope,) = torch.autograd.grad(model(x).sum(), x, create_graph=True)
            loss = (slope - 1).square().mean()
            loss.backward()
            optimizer.step()
            log.append(loss.item())
        """,
    "a residual at points that are drawn on the device": """
        for _ in range(20):
            x = torch.rand(6, 4, device=device).requires_grad_()
            (slope,) = torch.autograd.grad(model(x).sum(), x, create_graph=True)
            optimizer.zero_grad()
            slope.square().mean().backward()
            optimizer.step()
        """,
    "a penalty on the real batch, and noise that both networks use": """
        for step, real in enumerate(batches.repeat(2, 1, 1)):
            real = real.to(device)
            real.requires_grad = True
            noise = torch.from_numpy(np.random.normal(size=(6, 4))).float().to(device)
            optimizer.zero_grad()
            score = model(real).sum()
            (slope,) = torch.autograd.grad(score, real, create_graph=True)
            loss = model(maker(noise).detach()).sum() - score + slope.square().sum()
            loss.backward()
            optimizer.step()
            if step % 2:
                optimizer2.zero_grad()
                model(maker(noise)).mean().backward()
                optimizer2.step()
        """,
    "a rollout and indices from the host": """
        class Environment:
            def step(self, action):
                return np.random.normal(size=(6, 4)) + action

        env, seen = Environment(), torch.zeros(12, 6, 4, device=device)
        state = batches[0].to(device)
        for step in range(12):
            with torch.no_grad():
                action = model(state).tanh().cpu().numpy()
                seen[step] = state
            state = torch.tensor(env.step(action)).float().to(device)
        for _ in range(12):
            some_inds = np.random.permutation(12)[:3]
            loss = (model(seen[some_inds]) * seen[some_inds]).mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        """,
}


def project(folder, loop):
    (folder / "train.py").write_text(HEAD + textwrap.dedent(loop))
    return folder


@pytest.mark.parametrize("name", LOOPS)
def test_the_patched_program_replays_and_agrees(tmp_path, device, monkeypatch, name):
    import torch

    from syncscope.fixes.whole_step import cuda_graph

    monkeypatch.setitem(sys.modules, "cuda_graph", cuda_graph)
    script, results = project(tmp_path, LOOPS[name]) / "train.py", []
    for text in (script.read_text(), patched(tmp_path)[script]):
        print(text)
        script.write_text(text)
        left = runpy.run_path(str(script), {"device": device})
        results.append([left["log"], left["model"].state_dict(), left["maker"].state_dict()])
    torch.testing.assert_close(results[1], results[0], rtol=0, atol=0)
    assert cuda_graph.STEPS
    for step in cuda_graph.STEPS.values():
        assert step.replays >= step.calls // 2, step.reason


@pytest.mark.parametrize(
    "making",
    [
        "x = offset.to(device)\n    x.requires_grad_()",
        "x = (offset + torch.zeros(6, 4, requires_grad=True)).to(device)",
        "x = offset.requires_grad_().to(device)",
    ],
)
def test_a_gradient_still_reaches_a_tensor_on_the_host(tmp_path, device, monkeypatch, making):
    import torch

    from syncscope.fixes.whole_step import cuda_graph

    monkeypatch.setitem(sys.modules, "cuda_graph", cuda_graph)
    loop = f"offset = torch.ones(6, 4, requires_grad=True)\nfor _ in range(9):\n    {making}\n"
    script = project(tmp_path, loop + "    model(x).mean().backward()\n    optimizer.step()\n") / "train.py"
    gradients = []
    for text in (script.read_text(), patched(tmp_path)[script]):
        script.write_text(text)
        gradients.append(runpy.run_path(str(script), {"device": device})["offset"].grad)
    torch.testing.assert_close(gradients[1], gradients[0])


@pytest.mark.parametrize(
    ("test", "then"),
    [
        ("loss > 0", "log.append(loss.item())"),
        ("is_due()", "log.append(loss.item())"),
        ("is_on", "loss = loss * loss.item()"),
        ("is_on", "size = loss.item()\n        loss = loss / size"),
        ("is_on", "log.append(loss.item())\n        loss = 2 * loss"),
    ],
)
def test_a_read_stays_under_a_test_if_moving_it_could_change_a_value(tmp_path, test, then):
    loop = f"for x in batches:\n    loss = model(x).mean()\n    if {test}:\n        y = model(x)\n        {then}\n"
    with pytest.raises(DeclinedError, match="reads a value from the GPU in the middle"):
        patched(project(tmp_path, loop + "    loss.backward()\n    optimizer.step()\n"))


@pytest.mark.parametrize("use", ["x * math.exp(weight)", "x * weight if weight > 1 else x", "x.clamp(0, weight)"])
def test_a_number_stays_one_if_a_callee_needs_that(tmp_path, use):
    loop = f"""
        class Net(nn.Module):
            def forward(self, x, weight):
                return {use}

        net = Net()
        for step, x in enumerate(batches):
            weight = step / 10
            model(net(x, weight)).mean().backward()
            optimizer.step()
        """
    assert "fed(" not in patched(project(tmp_path, loop))[tmp_path / "train.py"]


def test_two_fetches_from_one_loader_keep_their_order(tmp_path):
    loop = """
        for _ in range(5):
            loss = model(x).mean()
            x = next(stream)
            other = next(stream)
            (loss + model(other).mean()).backward()
            optimizer.step()
        """
    text = patched(project(tmp_path, loop))[tmp_path / "train.py"]
    assert text.index("x = next(") < text.index("other = next(")


def test_a_reviewer_still_recognises_the_loop(tmp_path):
    loop = """
        for batch in batches:
            x = batch.to(device)
            # Forward
            loss = model(x).mean()
            log.append(loss.item())  # For the plot
            loss.backward()
            optimizer.step()
        """
    expected = """
        for batch in batches:
            x = batch.to(device)

            @graphed
            def forward_backward(x):
                # Forward
                loss = model(x).mean()
                loss.backward()
                return loss

            loss = forward_backward(x)
            optimizer.step()
            log.append(loss.item())  # For the plot
        """
    texts = patched(project(tmp_path, loop))
    head = HEAD.replace("import nn\n", "import nn\nfrom cuda_graph import graphed\n")
    assert texts[tmp_path / "train.py"] == head + textwrap.dedent(expected)
    assert texts[tmp_path / "cuda_graph.py"] == writer.HELPER.read_text()


@pytest.mark.parametrize(
    ("test", "times"), [("is_training", 2), ("model.training", 1), ("is_due()", 1), ("is_new", 1), ("is_shared", 1)]
)
def test_the_test_around_a_backward_pass_is_repeated_only_if_nothing_can_change_it(tmp_path, test, times):
    loop = f"""
        def hook():
            global is_shared
            is_shared = False

        is_training = is_shared = True
        for x in batches:
            loss = model(x).mean()
            is_new = loss.requires_grad
            if {test}:
                loss.backward()
                optimizer.step()
        """
    assert patched(project(tmp_path, loop))[tmp_path / "train.py"].count(f"if {test}:") == times


@pytest.mark.parametrize(
    ("later", "graphed"), [("(second + 1).detach() * weight", "first second"), ("(second + 1) * weight", "first")]
)
def test_a_later_backward_pass_keeps_out_only_what_it_goes_through(tmp_path, later, graphed):
    loop = f"""
        for x in batches:
            first = model(x).mean()
            first.backward()
            optimizer.step()
            second = maker(x).mean()
            second.backward(retain_graph=True)
            optimizer2.step()
            if is_tuned:
                third = {later}
                third.backward()  # Never
        """
    tree = ast.parse(patched(project(tmp_path, loop), never=["Never"])[tmp_path / "train.py"])
    (function,) = (each for each in ast.walk(tree) if isinstance(each, ast.FunctionDef))
    assert re.findall(r"(\w+)\.backward", ast.unparse(function)) == graphed.split()


def test_a_packages_module_gets_the_helper_in_its_package(tmp_path):
    (package := tmp_path / "engine").mkdir()
    (project(package, LOOPS["reads in the middle"]) / "__init__.py").touch()
    (tmp_path / "main.py").write_text("import engine.train\n")
    texts = patched(tmp_path, "engine/train.py", "main.py")
    assert "from .cuda_graph import graphed\n" in texts[package / "train.py"]
    assert package / "cuda_graph.py" in texts


REFUSED = {
    "reads a value from the GPU in the middle": "loss = loss / loss.item()\nloss.backward()",
    "jumps out of the step": "if loss > 9:\n    continue\nloss.backward()",
    "goes through the results": "loss.backward(retain_graph=True)\nif rare:\n    (loss * 2).backward()  # Never",
}


@pytest.mark.parametrize("reason", REFUSED)
def test_a_step_that_cannot_be_moved_is_declined(tmp_path, reason):
    loop = "for x in batches:\n    loss = model(x).mean()\n" + textwrap.indent(REFUSED[reason], "    ")
    with pytest.raises(DeclinedError, match=reason):
        patched(project(tmp_path, loop), never=["Never"])


@pytest.mark.parametrize(
    ("facts", "reason"),
    [
        ({"models": (Model(wrappers=("ddp",)),)}, "between GPUs"),
        ({"frameworks": (Framework(kind="lightning"),)}, "trainer"),
    ],
)
def test_ranks_and_trainers_are_declined_with_the_reason(tmp_path, facts, reason):
    request = request_for(project(tmp_path, LOOPS["reads in the middle"]))
    with pytest.raises(DeclinedError, match=reason):
        writer.write(replace(request, facts=replace(request.facts, **facts)))


def test_a_file_of_the_same_name_is_not_overwritten(tmp_path):
    (project(tmp_path, LOOPS["reads in the middle"]) / "cuda_graph.py").write_text("mine = 1\n")
    with pytest.raises(DeclinedError, match=r"another cuda_graph\.py"):
        patched(tmp_path)
