"""A small training loop, with places for a test to change it."""

import torch
from torch import nn

from syncscope.fixes.whole_step.cuda_graph import graphed


class Training:
    def __init__(self, device):
        self.device = device
        self.use(nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(0.3), nn.Tanh(), nn.Linear(8, 1)))

    def use(self, model):
        self.model = model.to(self.device)
        self.optimizer = torch.optim.Adam(model.parameters(), 0.01)

    def batch(self, size=6):
        return torch.randn(size, 4).to(self.device)

    def loss(self, x):
        return self.model(x).square().mean()

    def run(self, steps=24, before=lambda step: None, batch=None, loss=None):
        losses, loss = [], loss or self.loss
        for step in range(steps):
            before(step)

            @graphed
            def forward_backward(x):
                self.optimizer.zero_grad()
                value = loss(x)
                value.backward()
                nn.utils.clip_grad_norm_(self.model.parameters(), 1.0)
                return value

            losses.append(forward_backward(batch(step) if batch else self.batch()))
            self.optimizer.step()
        return self.results(losses)

    def results(self, *more):
        grads = [each.grad for each in self.model.parameters()]
        return [*more, self.model.state_dict(), self.optimizer.state_dict()["state"], grads, self.batch()]


def at(when, action):
    return lambda step: action() if step == when else None
