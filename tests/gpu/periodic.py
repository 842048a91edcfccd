"""A loop with no sync in its usual step. It logs every 20 steps, and saves a checkpoint every 100."""

import tempfile

import torch
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(4096, 4096), nn.ReLU(), nn.Linear(4096, 4096)).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
x = torch.randn(1024, 4096, device="cuda")
with tempfile.TemporaryDirectory() as folder:
    for step in range(1, 521):
        loss = (model(x) - x).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 20 == 0:
            print(f"step {step} loss {loss.item():.4f}")
        if step % 100 == 0:
            torch.save(
                {"step": step, "model": model.state_dict()},
                f"{folder}/model.pt",
            )
