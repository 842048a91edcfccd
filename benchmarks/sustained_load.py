"""How much slower kernels run once the GPU has no idle time left. Needs a GPU.

Each workload runs in bursts of about 10 ms, first with pauses between them and then with none. The slope is the
slowdown over the rise in the GPU's busy share, as replay/throttling.py uses it.
"""

import statistics
import time

import torch

SECONDS, ROUNDS, PAUSE = 1.0, 3, 0.008


def workloads():
    def mlp(dtype, tf32=False):
        layers = [layer for _ in range(4) for layer in (torch.nn.Linear(4096, 4096), torch.nn.GELU())]
        model, x = torch.nn.Sequential(*layers).to("cuda", dtype), torch.randn(2048, 4096).to("cuda", dtype)

        def step():
            torch.backends.cuda.matmul.allow_tf32 = tf32
            model(x).square().mean().backward()

        return step

    def convolutions():
        layers = [layer for _ in range(4) for layer in (torch.nn.Conv2d(64, 64, 3, padding=1), torch.nn.ReLU())]
        model, x = torch.nn.Sequential(*layers).cuda(), torch.randn(128, 64, 56, 56, device="cuda")
        return lambda: model(x).mean().backward()

    def attention():
        model = torch.nn.TransformerEncoderLayer(1024, 16, 4096, batch_first=True).to("cuda", torch.bfloat16)
        x = torch.randn(32, 512, 1024).to("cuda", torch.bfloat16)
        return lambda: model(x).mean().backward()

    big = torch.randn(1 << 27, device="cuda")
    return {
        "MLP, float32": mlp(torch.float32),
        "MLP, tf32": mlp(torch.float32, tf32=True),
        "MLP, bfloat16": mlp(torch.bfloat16),
        "convolutions": convolutions(),
        "transformer layer": attention(),
        "elementwise": lambda: big.neg_(),
    }


def burst_ms(graph, repeats, pause):
    """The median GPU time of a burst, and the GPU's busy share."""
    bursts, began = [], time.perf_counter()
    while time.perf_counter() - began < SECONDS:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        for _ in range(repeats):
            graph.replay()
        end.record()
        end.synchronize()
        bursts.append(start.elapsed_time(end))
        time.sleep(pause)
    return statistics.median(bursts), sum(bursts) / 1e3 / (time.perf_counter() - began)


def captured(step):
    """As a CUDA graph, so that the host's speed plays no part."""
    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        for _ in range(3):
            step()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph, stream=side):
        step()
    return graph


def main():
    print(torch.cuda.get_device_name(), torch.__version__)
    for name, step in workloads().items():
        graph = captured(step)
        repeats = max(round(10 / burst_ms(graph, 1, 0)[0]), 1)
        rounds = [(burst_ms(graph, repeats, PAUSE), burst_ms(graph, repeats, 0)) for _ in range(ROUNDS)]
        slope = statistics.median((full[0] / part[0] - 1) / (full[1] - part[1]) for part, full in rounds)
        (part_ms, part_busy), (full_ms, full_busy) = rounds[-1]
        print(f"{name:18} {part_ms:6.2f} ms at {part_busy:.0%}, {full_ms:6.2f} ms at {full_busy:.0%}: {slope:.3f}")


if __name__ == "__main__":
    main()
