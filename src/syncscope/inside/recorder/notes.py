"""What the recorder's processes tell `syncscope run`: small files in a folder, named PID.KIND."""

import contextlib
import os
from pathlib import Path

LOOPING, STOPPED, NO_TRACE = "looping", "stopped", "no-trace"


class Notes:
    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self._folder = Path(folder)

    def leave(self, kind: str, text: str = "") -> None:
        with contextlib.suppress(OSError):  # On another machine of the job there is no such folder.
            (self._folder / f"{os.getpid()}.{kind}").write_text(text, encoding="utf-8")

    def read(self, kind: str) -> dict[int, str]:
        return {int(path.stem): path.read_text(encoding="utf-8") for path in self._folder.glob(f"*.{kind}")}

    @property
    def is_heard(self) -> bool:
        return self._folder.is_dir()
