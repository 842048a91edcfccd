"""The folders that trials really write, so that nothing is compiled or downloaded twice."""

import contextlib
import getpass
import os
import re
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from syncscope.inside.workspace import bytecode

# Kept only if they exist. Never all of ~/.cache, where some projects keep their checkpoints.
_IN_HOME = (
    *(f".cache/{name}" for name in ("clip", "flashinfer", "kagglehub", "uv", "vllm", "warp", "whisper")),
    *(".cupy/kernel_cache", ".keras/datasets", ".keras/models", ".triton/autotune", "nltk_data"),
)
# HF_DATASETS_CACHE=/scratch/me names a folder that may hold checkpoints too. Only a cache's own folder is written.
_CACHE_NAME = re.compile(r"(?i)cache|hugging|triton|inductor|(?<![a-z])(hf|torch)(?![a-z])")
_made: set[Path] = set()  # By this process, for any of its trials


@dataclass
class Caches:
    folders: list[Path] = field(default_factory=list)
    variables: dict[str, str] = field(default_factory=dict)  # For those that are not where the program would look


def find(environment: Mapping[str, str], project: Path) -> Caches:
    """A cache that holds the project, lies in it, or may hold other files too is not written."""

    def chosen(variable: str, default: Path) -> Path:
        return project / os.path.expanduser(environment.get(variable) or default)

    home = chosen("HOME", Path.home())
    base, temporary = chosen("XDG_CACHE_HOME", home / ".cache"), Path(tempfile.gettempdir())
    hugging_face = chosen("HF_HOME", base / "huggingface")
    compiled = {
        "TORCHINDUCTOR_CACHE_DIR": chosen("TMPDIR", temporary) / f"torchinductor_{_user()}",
        "CUDA_CACHE_PATH": home / ".nv/ComputeCache",
        "PYTORCH_KERNEL_CACHE_PATH": base / "torch/kernels",
        "TRITON_CACHE_DIR": chosen("TRITON_HOME", home) / ".triton/cache",
    }
    downloaded = [
        chosen("HF_HUB_CACHE", chosen("HUGGINGFACE_HUB_CACHE", hugging_face / "hub")),
        *(chosen(f"HF_{name.upper()}_CACHE", hugging_face / name) for name in ("datasets", "modules", "xet")),
        chosen("TORCH_HOME", base / "torch") / "hub",
    ]
    in_home = [home / name for name in _IN_HOME if os.path.isdir(home / name)]

    def is_apart(folder: Path) -> bool:
        folder, own = folder.resolve(), project.resolve()
        if any(kept.resolve().is_relative_to(folder) for kept in (own, home, temporary)):
            return False
        return not folder.is_relative_to(own) or home.resolve().is_relative_to(own)

    def is_only_a_cache(folder: Path) -> bool:
        name = folder.parent.name if folder.name in ("hub", "datasets", "modules", "xet", "kernels") else folder.name
        return is_apart(folder) and (folder.name == "hub" or bool(_CACHE_NAME.search(name)))

    # A build that is cut short leaves a lock, on which the user's next real run would wait for ever.
    ours = {"TORCH_EXTENSIONS_DIR": base / "syncscope/torch_extensions", bytecode.VARIABLE: base / "syncscope/bytecode"}
    usual = {name: chosen(name, default) for name, default in compiled.items()}
    ours |= {name: base / "syncscope" / name.lower() for name, folder in usual.items() if not is_only_a_cache(folder)}
    return Caches(
        folders=[
            *filter(is_only_a_cache, [*usual.values(), *downloaded]),
            *filter(is_apart, [*in_home, *ours.values()]),
        ],
        variables={name: str(folder) for name, folder in ours.items() if is_apart(folder)},
    )


@contextlib.contextmanager
def kept(environment: Mapping[str, str], project: Path) -> Iterator[Caches]:
    """Makes the folders. The last trial to end removes those that stayed empty."""
    import fcntl

    caches, in_use = find(environment, project), os.open(tempfile.gettempdir(), os.O_RDONLY)
    try:
        with contextlib.suppress(OSError):
            fcntl.flock(in_use, fcntl.LOCK_SH | fcntl.LOCK_NB)
        for folder in caches.folders:
            _made.update(each for each in (folder, *folder.parents) if not os.path.lexists(each))
            with contextlib.suppress(OSError):  # A home that cannot be written has no caches to keep.
                folder.mkdir(parents=True, exist_ok=True)
        caches.folders = list(filter(os.path.isdir, caches.folders))
        if extensions := caches.variables.get("TORCH_EXTENSIONS_DIR"):
            _clear_dead_locks(Path(extensions))
        yield caches
    finally:
        with contextlib.suppress(OSError):
            fcntl.flock(in_use, fcntl.LOCK_EX | fcntl.LOCK_NB)
            for folder in sorted(_made, reverse=True):
                _made.discard(folder)
                with contextlib.suppress(OSError):
                    folder.rmdir()
        os.close(in_use)


def _clear_dead_locks(extensions: Path) -> None:
    """torch keeps a build's lock open for as long as it builds."""
    if not (locks := [*extensions.glob("*/lock"), *extensions.glob("*/*/lock")]):
        return
    import psutil

    held = [file.path for each in psutil.process_iter(["open_files"]) for file in each.info["open_files"] or ()]
    for lock in locks:
        if not any(path.endswith(str(lock.relative_to(extensions.parent))) for path in held):
            lock.unlink(missing_ok=True)


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return f"uid_{os.getuid()}"
