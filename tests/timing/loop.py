"""A small, ordinary training loop. CHANGE names edits, joined by +."""

import copy
import os
import time
from contextlib import nullcontext

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset
from torch.utils.flop_counter import FlopCounterMode

change = set(os.environ.get("CHANGE", "").split("+"))
torch.set_num_threads(1)
torch.manual_seed(0)
if "other_start" in change:
    torch.rand(1)


class Points(Dataset):
    x = torch.randn(int(os.environ.get("ROWS", 300)), 16, generator=torch.Generator().manual_seed(1))
    y = (x[:, :4] + x[:, 4:8].square()).argmax(1)

    def __len__(self):
        return len(self.x)

    def __getitem__(self, index):
        jitter = torch.randn(16) / 10 if "augmented" in change else 0
        return self.x[index] + jitter, self.y[index]


def block():
    return nn.Sequential(nn.Linear(32, 32), nn.BatchNorm1d(32), nn.ReLU())


depth = 12 if "deep" in change else 0
model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), *[block() for _ in range(depth)], nn.Dropout(0.1), nn.Linear(32, 4))
average = copy.deepcopy(model).eval()
groups = list(model.parameters())[: -1 if "forgets_a_bias" in change else None]
if "regrouped" in change:
    groups = [{"params": [each for each in groups if each.dim() == dimensions]} for dimensions in (1, 2)]
optimizer = torch.optim.AdamW(groups, 0.00102 if "rate" in change else 0.001, fused="fused" in change or None)
late = 3 if "late_schedule" in change else 1
scheduler = torch.optim.lr_scheduler.LambdaLR(
    optimizer, lambda step: min(step + 1, 10) / 10 * (late if step > 6000 else 1)
)
scaler = torch.amp.GradScaler("cpu", init_scale=1024, enabled="scaled" in change)
workers = 2 if "more_workers" in change else int("workers" in change)
loader = DataLoader(Points(), 32, shuffle="sorted" not in change, num_workers=workers, drop_last="drops_last" in change)
forward = torch.compile(model, backend="eager", fullgraph=True) if "compiled" in change else model
critic = nn.Linear(4, 4) if "two_models" in change else nn.Identity()

step, began = 0, time.time()
for epoch in range(int(os.environ.get("EPOCHS", 1000))):
    model.train(not (epoch and "mode_lost" in change))
    for x, y in loader:
        step += 1
        if "draws_more" in change:
            torch.rand(1)
        weight = 1.1 if "late_loss" in change and step > 40 else len(x) / 32 if "short_batch" in change else 1
        with torch.autocast("cpu", enabled="bf16" in change):
            loss = nn.functional.cross_entropy(critic(forward(x)), y.roll(1) if "labels" in change else y) * weight
        scaler.scale(loss).backward()
        with FlopCounterMode(display=False) if "under_a_mode" in change and step == 2 else nullcontext():
            scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        scheduler.step()
        if "frozen_average" not in change:
            with torch.no_grad():
                torch._foreach_lerp_(list(average.parameters()), list(model.parameters()), 0.05)
        if step % (20 if "logs_less" in change else 10) == 0:
            seconds = time.time() - began
            print(f"step {step} loss {loss.item():.4f} | {seconds:.4f} | {step / seconds:.0f} steps/s")
    with torch.no_grad():
        scores = average(Points.x[:200])
    right = (scores.argmax(1) == Points.y[:200]).sum().item()
    print(f"epoch {epoch}: accuracy {right / (300 if 'wrong_metric' in change else 200):.3f}")
    kept = (model if "saves_live" in change else average).state_dict()
    torch.save({"model": kept, "optimizer": optimizer.state_dict(), "scheduler": scheduler.state_dict()}, "last.pt")
