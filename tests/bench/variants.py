"""Prints what the observer sees of a small program under each of several edits. Each runs in a fork."""

import json
import multiprocessing

import torch
import torch._dynamo  # Once, and not in every fork
from torch import nn

from syncscope.timing.inside.observer import Observer


def train(lr=0.01, fused=None, half=False, scale=None, parts=1, layout=None, late=1, noise=0, compiled=False):
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.Tanh(), nn.Flatten(), nn.Linear(288, 1))
    model = model.to(memory_format=layout or torch.contiguous_format)
    optimizer = torch.optim.Adam(model.parameters(), lr / 10, fused=fused)
    scaler = torch.amp.GradScaler("cpu", init_scale=scale or 1, enabled=bool(scale))
    model = torch.compile(model, backend="eager", fullgraph=True) if compiled else model
    for step in range(30):
        for x in (torch.randn(16, 3, 8, 8) + noise).chunk(parts):
            with torch.autocast("cpu", enabled=half):
                loss = (model(x).float() - 1).square().mean() / parts * (late if step > 20 else 1)
            scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()


class Crops(torch.utils.data.Dataset):
    def __len__(self):
        return 64

    def __getitem__(self, index):
        return 1 + torch.rand(8) / 10


def load(workers=0, half=True):
    multiprocessing.current_process().daemon = False  # Or it may start no workers
    model = nn.Linear(8, 1)
    optimizer = torch.optim.SGD(model.parameters(), 0.001)
    for x in torch.utils.data.DataLoader(Crops(), 8, num_workers=workers):
        with torch.autocast("cpu", enabled=half):
            (model(x).float() - 30).square().mean().backward()
        optimizer.step()


def reconstruct(half=True, every=1, parts=1, dropout=0, compiled=None):
    """So many like rows that the loss and the gradients hardly depend on any of them."""
    x = torch.randn(8192, 8)
    model = nn.Sequential(nn.Linear(8, 8), nn.Dropout(dropout), nn.Linear(8, 8))
    optimizer = torch.optim.SGD(model.parameters(), 0.001)
    graphs = []

    def loss_of(rows):
        return (model(rows).float() - rows - 10).square().mean() / parts

    def compile_(function):
        return torch.compile(function, backend=lambda graph, _: graphs.append(graph) or graph, fullgraph=True)

    model = compile_(model) if compiled == "model" else model
    loss_of = compile_(loss_of) if compiled == "loss" else loss_of
    for _ in range(10):
        for rows in x[::every].chunk(parts):
            with torch.autocast("cpu", enabled=half):
                loss_of(rows).backward()
        optimizer.step()
        optimizer.zero_grad()
    assert len(graphs) == bool(compiled), "observing it made it compile again"


def decode(half=False, shift=0, pick=torch.argmax, rows=2, tipped=False):
    model = nn.Sequential(nn.Embedding(50, 16), nn.Linear(16, 50)).requires_grad_(False)
    model[1].bias += shift
    tokens = torch.arange(rows)
    for step in range(20):
        with torch.autocast("cpu", enabled=half):
            tokens = pick(model(tokens), 1)
        tokens = (tokens + (tipped and step == 1)) % 50
        observer.step()


VARIANTS = {
    "train": (train, {}),
    "compiled": (train, {"compiled": True}),
    "scaled": (train, {"scale": 1024}),
    "fused": (train, {"fused": True}),
    "accumulated": (train, {"parts": 2}),
    "channels last": (train, {"layout": torch.channels_last}),
    "bfloat16": (train, {"half": True}),
    "learning rate": (train, {"lr": 0.0102}),
    "learning rate in bfloat16": (train, {"lr": 0.011, "half": True}),
    "late change": (train, {"late": 1.1}),
    "not finite": (train, {"late": float("nan")}),
    **{f"noise {size:g}": (train, {"noise": size}) for size in (1e-3, 2e-3, 3e-3, 1, 2, 3)},
    "load": (load, {}),
    "load in float32": (load, {"half": False}),
    "more workers": (load, {"workers": 1}),
    "rows": (reconstruct, {}),
    "rows in float32": (reconstruct, {"half": False}),
    "rows in parts": (reconstruct, {"parts": 2}),
    "rows in a compiled model": (reconstruct, {"compiled": "model"}),
    "rows in a compiled loss": (reconstruct, {"compiled": "loss"}),
    "half the rows": (reconstruct, {"every": 2, "compiled": "model"}),
    "rows with dropout": (reconstruct, {"dropout": 0.1}),
    "decode": (decode, {}),
    "decode in bfloat16": (decode, {"half": True}),
    "tipped token": (decode, {"half": True, "tipped": True}),
    "other bias": (decode, {"shift": 0.01}),
    "other sampling": (decode, {"pick": torch.argmin}),
    "other batch": (decode, {"rows": 3}),
}


def observe(name):
    global observer
    torch.set_num_threads(1)
    torch.manual_seed(0)
    observer = Observer(outputs_in_training=False)
    program, edit = VARIANTS[name]
    program(**edit)
    return observer.read()


if __name__ == "__main__":
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        print(json.dumps(dict(zip(VARIANTS, pool.map(observe, VARIANTS, 1), strict=True))))
