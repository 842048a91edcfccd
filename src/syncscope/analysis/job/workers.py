"""Turns files into digests: here, on local cores, or on a Dask cluster."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial

from syncscope.analysis.files import displayed
from syncscope.analysis.job.digest import Digest, digest_study
from syncscope.analysis.study import study_trace
from syncscope.errors import FileError, SyncscopeError, missing_extra
from syncscope.read import NotATrace, read_traces
from syncscope.read.parts import split_part
from syncscope.support.cores import usable_cores
from syncscope.support.heap import keep_freed_memory
from syncscope.support.worker_process import Worker, WorkerDied

# Starting workers takes longer than reading this much.
_WORTH_WORKERS_BYTES = 1_000_000
_SCHEDULER_TIMEOUT_S = 15


@dataclass(frozen=True)
class Failure:
    file: str
    cause: str
    is_stray: bool = False  # No trace at all, as opposed to a damaged one


Outcome = Digest | Failure
_Finished = tuple[str, list[Outcome]]  # A file, and the traces in it


def digest_files(
    files: Sequence[str], progress: Callable[[float], None] | None, workers: int | None, scheduler: str | None
) -> list[Outcome]:
    """In the order of the files, however they were shared out."""
    count = min(workers or (usable_cores() if _size(files) >= _WORTH_WORKERS_BYTES else 1), len(files))
    if scheduler is not None:
        finishing = _on_cluster(files, scheduler)
    elif count == 1 or any(map(_is_own_stream, files)):
        finishing = (digest_file(file, _anywhere(file)) for file in files)
    else:
        finishing = _on_cores(files, count)
    outcomes: dict[str, list[Outcome]] = {}
    for file, own in finishing:
        outcomes[file] = own
        if progress:
            progress(len(outcomes) / len(files))
    return [outcome for file in files for outcome in outcomes[file]]


def digest_file(file: str, location: str) -> _Finished:
    keep_freed_memory()
    outcomes: list[Outcome] = []
    try:
        for trace in read_traces(location):
            path = file + trace.source.removeprefix(location)
            outcomes.append(digest_study(path, study_trace(replace(trace, source=path))))
    except FileError as error:
        outcomes.append(Failure(file, displayed(error.cause), isinstance(error, NotATrace) and not outcomes))
    except SyncscopeError as error:
        outcomes.append(Failure(file, displayed(str(error))))
    return file, outcomes


def _anywhere(file: str) -> str:
    """A worker has a working directory of its own."""
    return file if "://" in file or split_part(file)[0] == "-" else os.path.abspath(file)


def _is_own_stream(file: str) -> bool:
    """No other process can open it."""
    return split_part(file)[0] == "-" or file.startswith(("/dev/stdin", "/dev/fd/", "/proc/self/"))


def _killed(file: str, reader: str) -> _Finished:
    return file, [Failure(file, f"{reader} that read it was killed, probably for lack of memory")]


def _size(files: Sequence[str]) -> float:
    return sum(os.path.getsize(file) if os.path.isfile(file) else _WORTH_WORKERS_BYTES / 8 for file in files)


def _on_cores(files: Sequence[str], count: int) -> Iterator[_Finished]:
    """A thread waits for each worker."""
    waiting, lost = deque(files), []
    busy: dict[futures.Future[_Finished], tuple[Worker, str]] = {}
    with ExitStack() as workers, futures.ThreadPoolExecutor(count) as threads:

        def assign(worker: Worker | None) -> None:
            if waiting:
                worker, file = worker or workers.enter_context(closing(Worker())), waiting.popleft()
                busy[threads.submit(worker.call, partial(digest_file, file, _anywhere(file)))] = worker, file

        try:
            for _ in range(count):
                assign(None)
            while busy:
                future = next(futures.as_completed(busy))
                worker, file = busy.pop(future)
                has_died = isinstance(future.exception(), WorkerDied)
                assign(None if has_died else worker)
                if has_died:
                    lost.append(file)
                else:
                    yield future.result()
        finally:
            for worker, _file in busy.values():
                worker.kill()
    # A worker usually dies for want of memory. Alone, each file has all of it.
    for file in lost:
        yield from _on_cores([file], 1) if count > 1 else [_killed(file, "the process")]


def _on_cluster(files: Sequence[str], scheduler: str) -> Iterator[_Finished]:
    try:
        from distributed import Client, KilledWorker, as_completed
    except ImportError:
        raise missing_extra("--scheduler", "cluster") from None
    try:
        client = Client(scheduler, timeout=_SCHEDULER_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise SyncscopeError(f"cannot reach the Dask scheduler at {scheduler}: {error}") from None
    with client:
        try:
            client.wait_for_workers(1, timeout=4 * _SCHEDULER_TIMEOUT_S)
        except TimeoutError:
            raise SyncscopeError(f"the Dask scheduler at {scheduler} has no workers") from None
        pending = client.map(digest_file, list(files), [_anywhere(file) for file in files], pure=False)
        file_of = {future.key: file for future, file in zip(pending, files, strict=True)}
        for future in as_completed(pending, loop=client.loop):
            try:
                yield future.result()
            except KilledWorker:
                yield _killed(file_of[future.key], "every worker")
            future.release()
