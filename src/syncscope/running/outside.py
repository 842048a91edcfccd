"""What a trial may leave outside its workspace: compiled and downloaded files, and no runs on a dashboard."""

import contextlib
import getpass
import os
import re
import tempfile
from collections.abc import Mapping
from pathlib import Path

from syncscope.inside.workspace import bytecode, hub

# Each is its tool's own documented switch.
_TRACKERS_OFF = {
    "WANDB_MODE": "disabled",
    "COMET_START_ONLINE": "0",
    "COMET_MODE": "OFFLINE",
    "NEPTUNE_MODE": "offline",
    "CLEARML_OFFLINE_MODE": "1",
    "SWANLAB_MODE": "disabled",
    "DVC_STUDIO_OFFLINE": "true",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}
_OTHER_CACHES = (
    *(f".cache/{name}" for name in ("clip", "flashinfer", "kagglehub", "uv", "vllm", "warp", "whisper")),
    *(".cupy/kernel_cache", ".keras/datasets", ".keras/models", ".triton/autotune", "nltk_data"),
)


def with_trackers_off(environment: Mapping[str, str]) -> dict[str, str]:
    changed = {**environment, **_TRACKERS_OFF}
    if environment.get("HF_HUB_OFFLINE", "0") == environment.get("TRANSFORMERS_OFFLINE", "0") == "0":
        changed |= {"HF_HUB_OFFLINE": "1", hub.OURS: "1"}
    if re.match(r"(?!file:|sqlite:)([\w+]+:|databricks)", environment.get("MLFLOW_TRACKING_URI", "")):
        changed["MLFLOW_TRACKING_URI"] = "sqlite:///mlflow.db"  # In the workspace
        for name in ("MLFLOW_RUN_ID", "MLFLOW_EXPERIMENT_ID", "MLFLOW_REGISTRY_URI"):
            changed.pop(name, None)
    return changed


def kept_caches(environment: Mapping[str, str], project: Path) -> dict[str, str]:
    """Each cache's variable, and the folder that trials really write. One that touches the project is not kept."""
    home = Path(environment.get("HOME") or Path.home())
    base = Path(environment.get("XDG_CACHE_HOME") or home / ".cache")
    hugging_face = Path(environment.get("HF_HOME") or base / "huggingface")
    temporary = Path(environment.get("TMPDIR") or tempfile.gettempdir())
    inductor = Path(environment.get("TORCHINDUCTOR_CACHE_DIR") or temporary / f"torchinductor_{_user()}")
    compiled = {
        "TORCHINDUCTOR_CACHE_DIR": inductor,
        "CUDA_CACHE_PATH": home / ".nv/ComputeCache",
        "PYTORCH_KERNEL_CACHE_PATH": base / "torch/kernels",
        "TRITON_CACHE_DIR": Path(environment.get("TRITON_HOME") or home) / ".triton/cache",
    }
    downloaded = {
        "HF_HUB_CACHE": Path(environment.get("HUGGINGFACE_HUB_CACHE") or hugging_face / "hub"),
        "HF_DATASETS_CACHE": hugging_face / "datasets",
        "HF_MODULES_CACHE": hugging_face / "modules",
        "HF_XET_CACHE": hugging_face / "xet",
    }
    kept = {}
    for name, default in {**compiled, **downloaded}.items():
        folder = project / os.path.expanduser(environment.get(name) or default)
        if name in compiled and _overlaps(folder, project, home):
            folder = base / "syncscope" / name.lower()
        kept[name] = folder
    kept["TORCH_HOME"] = project / os.path.expanduser(environment.get("TORCH_HOME") or base / "torch") / "hub"
    # A build that is cut short leaves a lock, on which the user's next real run would wait for ever.
    kept["TORCH_EXTENSIONS_DIR"] = base / "syncscope/torch_extensions"
    _clear_dead_locks(kept["TORCH_EXTENSIONS_DIR"])
    kept[bytecode.VARIABLE] = base / "syncscope/bytecode"
    made = {}
    for name, folder in kept.items():
        if not _overlaps(folder, project, home):
            with contextlib.suppress(OSError):  # A home that cannot be written has no caches to keep.
                folder.mkdir(parents=True, exist_ok=True)
                made[name] = str(folder)
    return made


def other_caches(environment: Mapping[str, str], project: Path) -> list[str]:
    """Those that exist. Never all of ~/.cache, where some projects keep their checkpoints."""
    home = Path(environment.get("HOME") or Path.home())
    folders = (home / name for name in _OTHER_CACHES)
    return [str(folder) for folder in folders if os.path.isdir(folder) and not _overlaps(folder, project, home)]


def _clear_dead_locks(extensions: Path) -> None:
    """torch keeps a build's lock open for as long as it builds."""
    if not (locks := [*extensions.glob("*/lock"), *extensions.glob("*/*/lock")]):
        return
    import psutil

    held = [file.path for each in psutil.process_iter(["open_files"]) for file in each.info["open_files"] or ()]
    for lock in locks:
        if not any(path.endswith(str(lock.relative_to(extensions.parent))) for path in held):
            lock.unlink(missing_ok=True)


def cache_variables(caches: Mapping[str, str]) -> dict[str, str]:
    return {name: os.path.dirname(folder) if name == "TORCH_HOME" else folder for name, folder in caches.items()}


def _overlaps(folder: Path, project: Path, home: Path) -> bool:
    folder, project, home = folder.resolve(), project.resolve(), home.resolve()
    if any(kept.is_relative_to(folder) for kept in (project, home, Path(tempfile.gettempdir()))):
        return True
    return folder.is_relative_to(project) and not home.is_relative_to(project)


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return f"uid_{os.getuid()}"
