"""Five programs with hidden syncs. Every line that makes the host wait ends in "# sync".

Usage: python benchmarks/sync_programs.py PROGRAM OUTPUT_DIR    records one with syncscope.capture
"""

import sys
import time

import torch
import torch.nn.functional as F
from torch import nn

import syncscope


def host_work(ms):
    """Stands in for decoding or logging."""
    end = time.perf_counter() + ms / 1e3
    while time.perf_counter() < end:
        sum(range(4000))


def mlp(width=4096, depth=6):
    return nn.Sequential(*(layer for _ in range(depth) for layer in (nn.Linear(width, width), nn.ReLU()))).cuda()


class DenseStage(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(65, 64, 3, padding=1)
        self.register_buffer("size", torch.tensor(56))

    def concat_from_host(self, x):
        level = torch.tensor([0.5], device=x.device)  # sync
        return torch.cat([x, level.expand(len(x), 1, 56, 56)], dim=1)

    def pool_by_tensor(self, x):
        return F.adaptive_avg_pool2d(x, int(self.size))  # sync

    def forward(self, x):
        return self.pool_by_tensor(self.conv(self.concat_from_host(x)))


def cat_pool():
    stages = nn.ModuleList(DenseStage() for _ in range(8)).cuda()
    images = torch.randn(128, 64, 56, 56, device="cuda")

    @torch.no_grad()
    def step():
        host_work(6)
        x = images
        for stage in stages:
            x = stage(x)

    return step


def graph_pooling():
    from torch_geometric.nn import global_mean_pool

    model, nodes = mlp(1024, 6), torch.randn(32768, 1024, device="cuda")
    graph_of_node = torch.arange(32768, device="cuda") // 64

    @torch.no_grad()
    def step():
        host_work(5)
        return global_mean_pool(model(nodes), graph_of_node)  # sync

    return step


def grad_scaler():
    model, x, scaler = mlp(), torch.randn(16384, 4096, device="cuda"), torch.amp.GradScaler(init_scale=16)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-5, fused=False)

    def step():
        host_work(8)
        with torch.autocast("cuda"):
            loss = model(x).float().square().mean()
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.step(optimizer)  # sync
        scaler.update()

    return step


def side_stream():
    model, side = mlp(), torch.cuda.Stream()
    host, x = torch.randn(2048, 4096).pin_memory(), torch.empty(2048, 4096, device="cuda")

    @torch.no_grad()
    def step():
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            x.copy_(host, non_blocking=True)
            copied = side.record_event()
        copied.synchronize()  # sync
        host_work(4)
        model(x)

    return step


def empty_cache():
    model, x = mlp(), torch.randn(2048, 4096, device="cuda")

    @torch.no_grad()
    def step():
        host_work(5)
        model(x)
        torch.cuda.empty_cache()  # sync

    return step


PROGRAMS = {program.__name__: program for program in (cat_pool, graph_pooling, grad_scaler, side_stream, empty_cache)}

if __name__ == "__main__":
    torch.set_num_threads(1)
    run_step = PROGRAMS[sys.argv[1]]()
    with syncscope.capture(sys.argv[2], steps=3) as recording:
        for _ in range(10):
            run_step()
            recording.step()
