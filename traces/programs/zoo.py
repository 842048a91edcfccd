"""Which operations block the host? A stopwatch decides: each runs behind a 30 ms GPU kernel."""

import json
import time

import torch
import torch.nn.functional as F
from torch.profiler import profile, record_function

from record import ACTIVITIES, debug_mode_sites, export

BUSY_CYCLES = 60_000_000


def cases():
    x = torch.randn(256, 256, device="cuda")
    image = torch.randn(8, 16, 32, 32, device="cuda")
    ints = torch.randint(1, 8, (256,), device="cuda")
    mask, spd = x > 0, x @ x.T + 256 * torch.eye(256, device="cuda")
    host, big_host = torch.randn(256, 256), torch.randn(4096, 4096)
    pinned, side = host.pin_memory(), torch.cuda.Stream()

    def free_cache():
        torch.empty(1 << 28, device="cuda")
        torch.cuda.empty_cache()

    return {
        "cat": lambda: torch.cat([x, x]),
        "cat_200_inputs": lambda: torch.cat([x] * 200),
        "cat_mixed_dtypes": lambda: torch.cat([x, x.half()]),
        "stack": lambda: torch.stack([x, x]),
        "max_pool2d": lambda: F.max_pool2d(image, 2),
        "avg_pool2d": lambda: F.avg_pool2d(image, 2),
        "adaptive_avg_pool2d": lambda: F.adaptive_avg_pool2d(image, 3),
        "cat_of_host_list": lambda: torch.cat([x[0], torch.tensor([1.0], device="cuda")]),
        "pool_size_from_tensor": lambda: F.adaptive_avg_pool2d(image, int(ints[0])),
        "masked_mean_pool": lambda: x[mask].mean(),
        "item": lambda: x.sum().item(),
        "truth_value": lambda: bool(mask.any()),
        "tolist": lambda: ints.tolist(),
        "cpu": lambda: x.cpu(),
        "print": lambda: str(x[0, :4]),
        "nonzero": lambda: mask.nonzero(),
        "nonzero_static": lambda: torch.nonzero_static(mask, size=10),
        "where_three_args": lambda: torch.where(mask, x, 0.0),
        "masked_fill": lambda: x.masked_fill(mask, 0.0),
        "unique": lambda: ints.unique(),
        "repeat_interleave": lambda: ints.repeat_interleave(ints),
        "index_by_list": lambda: x[[0, 2, 5]],
        "index_by_tensor": lambda: x[ints],
        "slice_by_tensor": lambda: x[: ints[0]],
        "linalg_inv": lambda: torch.linalg.inv(spd),
        "cholesky_ex": lambda: torch.linalg.cholesky_ex(spd),
        "to_device_pageable": lambda: host.to("cuda"),
        "to_device_pinned_blocking": lambda: pinned.to("cuda"),
        "to_device_pinned_non_blocking": lambda: pinned.to("cuda", non_blocking=True),
        "to_device_small_pageable_non_blocking": lambda: host[0].to("cuda", non_blocking=True),
        "to_device_large_pageable_non_blocking": lambda: big_host.to("cuda", non_blocking=True),
        "to_pageable_host_non_blocking": lambda: host.copy_(x, non_blocking=True),
        "to_pinned_host_non_blocking": lambda: pinned.copy_(x, non_blocking=True),
        "device_synchronize": lambda: torch.cuda.synchronize(),
        "event_synchronize": lambda: torch.cuda.current_stream().record_event().synchronize(),
        "wait_stream": lambda: side.wait_stream(torch.cuda.current_stream()),
        "empty_cache": free_cache,
        "sort": lambda: x.sort(),
    }


def blocked_ms(case):
    torch.cuda.synchronize()
    torch.cuda._sleep(BUSY_CYCLES)
    start = time.perf_counter()
    case()
    return (time.perf_counter() - start) * 1e3


def record_cases(all_cases, folder):
    truth = {}
    for name, case in all_cases.items():
        try:
            case(), case()
        except Exception as error:
            print("  skipped", name, repr(error)[:150])
            continue
        ms = sorted(blocked_ms(case) for _ in range(3))[1]
        warns = sum(site["count"] for site in debug_mode_sites(case))
        truth[name] = dict(blocks=ms > 15, host_ms=round(ms, 3), debug_mode_warnings=warns)
        print(f"  {name}: {ms:.2f} ms, {warns} warnings", flush=True)
    about = dict(about=__doc__, torch=torch.__version__, gpu=torch.cuda.get_device_name())
    (folder / "truth.json").write_text(json.dumps({**about, "cases": truth}, indent=1) + "\n")
    for label, busy, with_stack in [("busy", True, False), ("idle", False, False), ("busy.stack", True, True)]:
        with profile(activities=ACTIVITIES, with_stack=with_stack, record_shapes=with_stack) as profiler:
            torch.cuda._sleep(1000)
            for name in truth:
                torch.cuda.synchronize()
                if busy:
                    torch.cuda._sleep(BUSY_CYCLES)
                with record_function(f"case:{name}"):
                    all_cases[name]()
        export(profiler, folder / f"{label}.pt.trace.json.gz")


def op_zoo(folder):
    record_cases(cases(), folder)


op_zoo.records_itself = True
WORKLOADS = {"op_zoo": op_zoo}
