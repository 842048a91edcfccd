"""Each kind of step is replayed, and gives the eager program's results."""

import warnings

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from fixes.whole_step.small_training import at  # noqa: E402
from torch import nn  # noqa: E402

from syncscope.fixes.whole_step.cuda_graph import drawn, eagerly, graphed  # noqa: E402


@pytest.mark.parametrize("set_to_none", [True, False])
def test_accumulation(agrees, set_to_none):
    def program(t):
        for step in range(30):
            graphed(lambda x: (t.loss(x) / 3).backward())(t.batch())
            if step % 3 == 2:
                t.optimizer.step()
                t.optimizer.zero_grad(set_to_none)
        return t.results()

    assert agrees(program).replays >= 20


def test_autocast_and_a_scaler_that_skips_steps(agrees):
    def program(t):
        scaler = torch.amp.GradScaler(t.device, growth_interval=3)
        for step in range(20):

            @graphed
            def forward_backward(x):
                t.optimizer.zero_grad()
                with torch.autocast(t.device, torch.float16 if t.device == "cuda" else torch.bfloat16):
                    loss = t.loss(x)
                scaler.scale(loss * x.max()).backward()

            forward_backward(t.batch() * (1e4 if step == 15 else 1))
            scaler.step(t.optimizer)
            scaler.update()
        return [*t.model.parameters()], scaler.get_scale()

    assert agrees(program).replays >= 14


def test_two_optimizers(agrees):
    def program(t):
        maker = nn.Linear(4, 4).to(t.device)
        second, losses = torch.optim.SGD(maker.parameters(), 0.1, momentum=0.9), []
        schedule = torch.optim.lr_scheduler.StepLR(t.optimizer, 4, 0.5)

        @graphed
        def both(x):
            t.model.zero_grad()
            fake = maker(torch.randn_like(x))
            (first := t.loss(x) - t.loss(fake.detach())).backward()
            eagerly(t.optimizer.step)
            maker.zero_grad()
            (loss := t.loss(fake)).backward()
            return first, loss

        for _ in range(20):
            losses.append(both(t.batch()))
            second.step()
            schedule.step()
        return t.results(losses, maker.state_dict())

    assert agrees(program).replays >= 14


def test_what_an_eager_call_uploads_is_no_constant_of_the_graph(agrees):
    class Uploading(torch.optim.SGD):
        def step(self):
            torch.tensor([7.0]).to(self.param_groups[0]["params"][0].device)
            super().step()

    def program(t):
        t.optimizer = Uploading(t.model.parameters(), 0.1)

        @graphed
        def step(x):
            t.optimizer.zero_grad()
            t.loss(x).backward()
            eagerly(t.optimizer.step)
            return x * torch.tensor([2.0], device=x.device)

        return t.results([step(t.batch()) for _ in range(10)])

    assert agrees(program).replays >= 5


def test_an_lstm_with_its_state_and_an_update_by_hand(agrees):
    def program(t):
        t.use(nn.LSTM(4, 8, 2, dropout=0.2) if t.device == "cuda" else nn.GRU(4, 8))
        hidden, rate = t.model(t.batch())[1], 0.1

        @graphed
        def step(x, hidden):
            t.model.zero_grad()
            output, hidden = t.model(x, torch.utils._pytree.tree_map(torch.Tensor.detach, hidden))
            output.square().mean().backward()
            for each in t.model.parameters():
                each.data.add_(each.grad, alpha=-rate)
            return hidden

        for number in range(24):
            hidden = step(t.batch(), hidden)
            rate /= 4 if number == 12 else 1
        return t.results(hidden)

    assert agrees(program).replays >= 14


def test_a_policy_that_samples_while_its_weights_change(agrees):
    def program(t):
        @graphed
        def act(x):
            mean = t.model.eval()(x)
            return torch.distributions.Normal(mean, mean.exp(), validate_args=False).sample()

        with torch.no_grad():
            return [(act(t.batch()), t.model[0].weight.mul_(0.9).clone()) for _ in range(16)]

    assert agrees(program, close=True).replays >= 10


def test_constants_that_the_step_uploads(agrees):
    def program(t):
        scale = [1.0, 2.0, 3.0, 4.0]

        def loss(x):
            return t.loss(x[:, [3, 2, 1, 0]] * torch.tensor(scale, device=x.device) + torch.arange(4).to(x.device))

        return t.run(before=at(12, scale.reverse), loss=loss)

    assert agrees(program).replays >= 14


@pytest.mark.parametrize("factor", [lambda x: 2 if x.sum() > 0 else 1, lambda x: len(x[x > 0])], ids=["branch", "mask"])
def test_a_value_of_the_gpu_that_the_host_needs(agrees, factor):
    step = agrees(lambda t: t.run(8, loss=lambda x: t.loss(x) * factor(x)))
    assert step.replays == 0
    assert "reads a value from the GPU" in step.reason


def test_numbers_from_the_host_are_drawn_once_a_step(agrees):
    def program(t):
        def loss(x):
            for size in (6, 1):
                x = x + drawn(lambda: torch.tensor(np.random.rand(size, 4), dtype=torch.float).to(t.device))  # noqa: B023
            return t.loss(x * drawn(lambda: torch.randn(x.size(1)).to(x.device)))

        return t.run(loss=loss), np.random.rand()

    assert agrees(program).replays >= 18


def test_a_draw_of_another_size_makes_that_step_eager(agrees):
    def program(t):
        t.sizes = iter([4] * 12 + [1] + [4] * 11)

        def loss(x):
            noise = drawn(lambda: torch.randn(4).to(t.device))
            return t.loss(x * noise + drawn(lambda: torch.randn(next(t.sizes)).to(t.device)))

        return t.run(loss=loss)

    assert agrees(program).replays >= 18


def test_a_draw_that_needs_the_steps_own_tensors_is_not_run_ahead(agrees):
    step = agrees(lambda t: t.run(8, loss=lambda x: t.loss(drawn(lambda: x * np.random.rand()))))
    assert step.replays == 0
    assert "does more than upload" in step.reason


def test_a_library_that_skips_its_read_in_a_capture(agrees, monkeypatch, device):
    if device == "cpu":
        monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: False)

    def checked(x):
        assert torch.cuda.is_current_stream_capturing() or x.isfinite().all()
        return x

    assert agrees(lambda t: t.run(loss=lambda x: t.loss(checked(x)))).replays >= 18


def test_a_transformer_that_is_not_told_whether_its_mask_is_causal(agrees):
    def program(t):
        t.use(nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 8, 0), 1, enable_nested_tensor=False))
        t.optimizer = torch.optim.SGD(t.model.parameters(), 0.01)
        mask = nn.Transformer.generate_square_subsequent_mask(6, device=t.device)
        return t.run(10, loss=lambda x: (t.model(x, mask) * x).mean())

    assert agrees(program, close=True).replays >= 5


def test_a_model_of_transformers_with_padding(agrees):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}

    def program(t):
        t.use(transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=9, **sizes)))
        t.optimizer = torch.optim.SGD(t.model.parameters(), 0.01)

        def loss(ids):
            return t.model(ids, attention_mask=ids.cummin(1).values > 0, labels=ids).loss

        tokens = torch.cat([torch.ones(10, 2, 1), torch.randint(9, (10, 2, 7))], 2).long().to(t.device)
        return t.run(10, batch=tokens.__getitem__, loss=loss)

    assert agrees(program, close=True).replays >= 5


def test_a_warning_of_the_step_comes_once_and_costs_no_graph(agrees):
    def program(t):
        with warnings.catch_warnings(record=True) as said:
            warnings.simplefilter("default")
            results = t.run(loss=lambda x: warnings.warn("old", stacklevel=1) or t.loss(x))
        return results, [str(each.message) for each in said].count("old")

    assert agrees(program).replays >= 19
