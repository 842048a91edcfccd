"""Turns files into digests: here, on local cores, or on a Dask cluster."""

import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from syncscope.analysis.files import displayed
from syncscope.analysis.job.digest import Digest, digest_study
from syncscope.analysis.study import study_trace
from syncscope.errors import FileError, SyncscopeError, missing_extra
from syncscope.read import NotATrace, read_traces
from syncscope.read.parts import split_part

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
    if scheduler is not None:
        finishing = _on_cluster(files, scheduler)
    elif workers == 1 or len(files) == 1 or (workers is None and _size(files) < _WORTH_WORKERS_BYTES):
        finishing = (digest_file(file, _anywhere(file)) for file in files)
    else:
        finishing = _on_cores(files, workers)
    outcomes: dict[str, list[Outcome]] = {}
    for file, own in finishing:
        outcomes[file] = own
        if progress:
            progress(len(outcomes) / len(files))
    return [outcome for file in files for outcome in outcomes[file]]


def digest_file(file: str, location: str) -> _Finished:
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


def _killed(file: str, reader: str) -> _Finished:
    return file, [Failure(file, f"{reader} that read it was killed, probably for want of memory")]


def _size(files: Sequence[str]) -> float:
    return sum(os.path.getsize(file) if os.path.isfile(file) else _WORTH_WORKERS_BYTES / 8 for file in files)


def _on_cores(files: Sequence[str], workers: int | None) -> Iterator[_Finished]:
    # Unlike multiprocessing, loky neither forks a process with threads nor runs the caller's script again.
    import loky

    lost = []
    with loky.ProcessPoolExecutor(min(workers or loky.cpu_count(), len(files))) as pool:
        try:
            with _children_ignore_ctrl_c():
                pending = {pool.submit(digest_file, file, _anywhere(file)): file for file in files}
            for future in loky.as_completed(pending):
                try:
                    yield future.result()
                except loky.BrokenProcessPool:
                    lost.append(pending[future])
        except BaseException:
            pool.shutdown(kill_workers=True)
            raise
    # One worker's death, usually for want of memory, takes the pool with it. Alone, each file has all the memory.
    if len(files) == 1:
        yield from (_killed(file, "the process") for file in lost)
        return
    for file in lost:
        yield from _on_cores([file], 1)


@contextmanager
def _children_ignore_ctrl_c() -> Iterator[None]:
    """It reaches the whole process group, and each worker would print a traceback. They inherit this as they start."""
    handler = signal.getsignal(signal.SIGINT)
    if handler is None or threading.current_thread() is not threading.main_thread():
        yield
        return
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)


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
        futures = client.map(digest_file, list(files), [_anywhere(file) for file in files], pure=False)
        file_of = {future.key: file for future, file in zip(futures, files, strict=True)}
        for future in as_completed(futures, loop=client.loop):
            try:
                yield future.result()
            except KilledWorker:
                yield _killed(file_of[future.key], "every worker")
            future.release()
