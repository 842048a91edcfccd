"""One of every way to wait for the GPU, beside look-alikes. Every line that makes the host wait ends in "# sync".

Usage: python tests/gpu/sync_zoo.py OUTPUT_DIR
"""

import sys
import threading
import warnings

import torch
from torch.cuda import synchronize

import syncscope

x = torch.randn(256, 256, device="cuda")
ints = torch.randint(1, 8, (256,), device="cuda")
weight = torch.randn(256, 256, device="cuda", requires_grad=True)
host, big_host, pinned = torch.randn(256, 256), torch.randn(4096, 2048), torch.randn(256, 256).pin_memory()


def keep_gpu_busy():
    torch.cuda._sleep(4_000_000)


def reads():
    x.sum().item()  # sync
    if (x > 0).any():  # sync
        ints.tolist()  # sync
    x.cpu()  # sync
    str(x[0, :2])  # sync
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        float(x[0, 0])  # sync


def shapes():
    x[x > 0]  # sync
    ints.unique()  # sync
    ints.repeat_interleave(ints)  # sync
    torch.linalg.eigvalsh(x[:8, :8])  # sync
    torch.cat([x, x])
    torch.where(x > 0, x, 0.0)


def copies():
    host.to("cuda")  # sync
    x[[0, 2, 5]]  # sync
    pinned.to("cuda", non_blocking=True)
    keep_gpu_busy()
    big_host.to("cuda", non_blocking=True)  # sync
    keep_gpu_busy()
    host.copy_(x, non_blocking=True)  # sync


def waits():
    keep_gpu_busy()
    synchronize()  # sync
    keep_gpu_busy()
    torch.cuda.current_stream().synchronize()  # sync
    keep_gpu_busy()
    torch.cuda.current_stream().record_event().synchronize()  # sync
    torch.empty(1 << 26, device="cuda")
    keep_gpu_busy()
    torch.cuda.empty_cache()  # sync


def log_gradient(gradient):
    gradient.norm().item()  # sync


def backward():
    hidden = weight * 2
    hidden.register_hook(log_gradient)
    hidden.prod().backward()  # sync


def preload():
    host.cuda()  # sync


def on_a_thread():
    thread = threading.Thread(target=preload)
    thread.start()
    thread.join()


class Gate(torch.nn.Module):
    def forward(self, x):
        return x * int(x.argmax())  # sync


model = torch.nn.Sequential(torch.nn.ReLU(), Gate())

with syncscope.capture(sys.argv[1], steps=2, skip=1, timed=1) as recording:
    for _ in range(5):
        for part in (reads, shapes, copies, waits, backward, on_a_thread):
            part()
        model(x)
        recording.step()
