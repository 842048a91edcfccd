"""What the server asks of a worker process, and what it hears back."""

import hashlib
from typing import Literal

import msgspec
from msgspec import Struct


class Run(Struct, frozen=True):
    """Trace files that are analyzed together. `key` changes whenever their content does."""

    key: str
    name: str
    folder: str
    files: tuple[str, ...]  # Relative to `folder`, so that reports tell nothing of the server's own paths


class Product(Struct, frozen=True):
    """A file that can be made from a run at any time."""

    kind: Literal["report", "view", "what-if", "job-what-if", "html", "perfetto"]
    trace: int = 0
    findings: tuple[str, ...] = ()
    job: int = 0

    @property
    def file_name(self) -> str:
        return f"{self.kind}-{hashlib.sha256(msgspec.json.encode(self)).hexdigest()[:24]}"


REPORT = Product("report")
PARTIAL_PREFIX = "partial-"  # Of the folder in which a product is being written


class Task(Struct):
    run: Run
    product: Product
    target: str  # The folder that takes the product


class Done(Struct):
    pass


class Failed(Struct):
    message: str
    cause: Literal["trace", "time", "memory", "server"] = "server"  # Only the last can pass by itself.
