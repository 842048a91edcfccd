"""Decodes pieces on a second core. msgspec holds the GIL, so that takes a process, and only a fork starts in time."""

import contextlib
import itertools
import mmap
import os
import pickle
import select
import struct
import sys
import threading

from syncscope.read.decoding.batch import Batch, PieceDecoder

_SLOTS = 3
_LENGTH = struct.Struct("Q")
_PIPE_BYTES = 1 << 20
# With these loaded, the process may own a GPU, an interconnect or a great deal of memory, none of which forks well.
_FORK_HAZARDS = ("torch", "jax", "tensorflow", "mpi4py", "cupy", "ray")


class SecondCore:
    """Answers come in the order of the requests. If the process dies they are None, like a piece that is not clean."""

    def __init__(self, piece_bytes: int) -> None:
        import fcntl

        # Pieces travel through shared memory, so a request never blocks and the two sides cannot deadlock.
        self._slots = [mmap.mmap(-1, piece_bytes) for _ in range(_SLOTS)]
        self._sent = self._received = 0
        self._is_alive = True
        requests, self._requests = os.pipe()
        self._answers, answers = os.pipe()
        try:
            with contextlib.suppress(OSError):
                fcntl.fcntl(answers, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
            self._process = os.fork()
            if not self._process:
                try:
                    self._close_pipes()
                    self._serve(requests, answers)
                finally:
                    os._exit(0)
        except OSError:
            self._close_pipes()
            raise
        finally:
            os.close(requests)
            os.close(answers)
        self._ready = select.poll()
        self._ready.register(self._answers, select.POLLIN)

    @property
    def has_room(self) -> bool:
        return self._is_alive and self._sent - self._received < _SLOTS

    @property
    def has_answer(self) -> bool:
        return bool(self._ready.poll(0))

    def request(self, text: memoryview) -> None:
        self._slots[self._sent % _SLOTS][: len(text)] = text
        self._sent += 1
        with contextlib.suppress(BrokenPipeError):
            os.write(self._requests, _LENGTH.pack(len(text)))

    def answer(self) -> Batch | None:
        self._received += 1
        try:
            batch: Batch | None = pickle.loads(_read(self._answers, _read_length(self._answers)))
        except EOFError:
            self._is_alive = False
            return None
        return batch

    def discard_answers(self) -> None:
        while self._received < self._sent:
            self.answer()

    def close(self) -> None:
        self._close_pipes()
        with contextlib.suppress(ChildProcessError):  # Where the host program ignores SIGCHLD
            os.waitpid(self._process, 0)

    def _close_pipes(self) -> None:
        os.close(self._requests)
        os.close(self._answers)

    def _serve(self, requests: int, answers: int) -> None:
        decoder = PieceDecoder()
        with open(answers, "wb") as out:
            for slot in itertools.cycle(self._slots):
                size = _read_length(requests)
                answer = pickle.dumps(decoder.decode(memoryview(slot)[:size]), pickle.HIGHEST_PROTOCOL)
                out.write(_LENGTH.pack(len(answer)) + answer)
                out.flush()


def start(piece_bytes: int) -> SecondCore | None:
    try:
        return SecondCore(piece_bytes) if _may_fork() else None
    except OSError:  # Out of processes or memory
        return None


def _may_fork() -> bool:
    """Only a plain single-threaded process forks. A server's thread or a pool's worker reads on one core."""
    if sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2 or threading.active_count() > 1:
        return False
    is_worker = "multiprocessing" in sys.modules and sys.modules["multiprocessing"].parent_process() is not None
    return not is_worker and not any(name in sys.modules for name in _FORK_HAZARDS)


def _read(pipe: int, size: int) -> bytes:
    data = b""
    while len(data) < size:
        if not (more := os.read(pipe, size - len(data))):
            raise EOFError
        data += more
    return data


def _read_length(pipe: int) -> int:
    length: int = _LENGTH.unpack(_read(pipe, _LENGTH.size))[0]
    return length
