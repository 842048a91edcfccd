"""Nothing to fix: large products in bfloat16, data on the GPU, a fused optimizer, and a rare log."""

import sys

import torch
from torch import nn

WIDTH, ROWS = (16, 16) if "--small" in sys.argv else (4096, 16384)
device = "cuda" if torch.cuda.is_available() else "cpu"

torch.manual_seed(0)
x = torch.randn(ROWS, WIDTH, device=device)
model = nn.Sequential(*[layer for _ in range(4) for layer in (nn.Linear(WIDTH, WIDTH), nn.GELU())]).to(device)
optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
for step in range(20_000):
    with torch.autocast(device, torch.bfloat16):
        loss = nn.functional.mse_loss(model(x), x)
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    if step % 500 == 499:
        print(step, loss.item())
