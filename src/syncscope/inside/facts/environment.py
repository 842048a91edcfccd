"""The versions, the GPU, and the global switches that bear on what an edit may use."""

import importlib.util
import multiprocessing
import os
import platform
import sys
import zlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from syncscope.inside.devices import gpu_in_use
from syncscope.inside.facts import SETTINGS_SUFFIXES
from syncscope.inside.facts.user_frames import UserFrames
from syncscope.inside.patching import cuda
from syncscope.support.cores import usable_cores
from syncscope.support.masking import mask_words

_LIBRARIES = (
    "torch", "torchvision", "torchmetrics", "numpy", "lightning", "pytorch_lightning", "transformers", "accelerate",
    "peft", "timm", "diffusers", "deepspeed", "triton",
)  # fmt: skip
_FIRST_WITH_BF16 = 8
_MOST_SETTINGS_BYTES = 1 << 18  # A larger file holds data.


def environment(user_frames: UserFrames, opened: Iterable[str], device: str) -> dict[str, Any]:
    main = getattr(sys.modules.get("__main__"), "__file__", None)
    distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
    # A launcher's process may be the one that read the file.
    named = [
        os.path.abspath(path) for word in sys.argv if (path := word.rpartition("=")[2]).endswith(SETTINGS_SUFFIXES)
    ]
    found = {
        "python": platform.python_version(),
        "versions": {name: str(version) for name in _LIBRARIES if (version := _version(name))},
        "platform": sys.platform,
        "device": device,
        "has_triton": importlib.util.find_spec("triton") is not None,
        "usable_cores": usable_cores(),
        "start_method": multiprocessing.get_start_method(allow_none=True) or multiprocessing.get_all_start_methods()[0],
        "world_size": torch.distributed.get_world_size() if distributed else 1,
        "matmul_precision": _matmul_precision(),
        "cudnn_benchmark": bool(torch.backends.cudnn.benchmark),
        "deterministic": torch.are_deterministic_algorithms_enabled() or bool(torch.backends.cudnn.deterministic),
        "main": user_frames.name(main) if main and user_frames.is_users(main) else None,
        "argv": [os.path.basename(sys.argv[0]), *mask_words(sys.argv[1:])] if sys.argv else [],
        "configs": [
            user_frames.name(each) for each in dict.fromkeys([*named, *opened]) if _is_settings(each, user_frames)
        ],
    }
    if (gpu := gpu_in_use()) is not None:
        properties = cuda.get_device_properties(gpu)
        found |= {
            "gpu": properties.name,
            "capability": [properties.major, properties.minor],
            "bf16": properties.major >= _FIRST_WITH_BF16,
            "gpu_bytes": properties.total_memory,
            "peak_gpu_bytes": cuda.max_memory_allocated(gpu),
        }
    return found


def checksum(file: str) -> int | None:
    with suppress(OSError, UnicodeError):
        return zlib.crc32(Path(file).read_text(encoding="utf-8-sig").encode())
    return None


def _version(name: str) -> object:
    return vars(sys.modules[name]).get("__version__") if sys.modules.get(name) else None


def _is_settings(file: str, user_frames: UserFrames) -> bool:
    """One outside the project keeps its absolute name, which is nobody else's business."""
    is_small = os.path.isfile(file) and os.path.getsize(file) <= _MOST_SETTINGS_BYTES
    return is_small and user_frames.is_users(file) and not os.path.isabs(user_frames.paths[file] or "")


def _matmul_precision() -> str:
    try:
        return str(torch.get_float32_matmul_precision())
    except RuntimeError:  # The program has used the switches of torch 2.9.
        return "high" if torch.backends.cuda.matmul.fp32_precision == "tf32" else "highest"
