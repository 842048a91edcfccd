"""Hears the C++ warnings that torch does not hand to Python.

Most of torch's bindings turn C++ warnings into Python's. `torch.ops` and most extensions do not, and theirs go to the
thread's `c10::WarningHandler`, which prints them. That class has one virtual method beside its destructor, so a copy of
its table with one entry changed is a handler of our own. Threads that Python did not start keep torch's: they may
deadlock if they ask for the interpreter's lock.
"""

import ctypes
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ctypes import c_char_p, c_void_p
from typing import Any

import torch

from syncscope.inside.patching import patched, uncompiled

_Process = ctypes.PYFUNCTYPE(None, c_void_p, c_void_p)  # void process(this, const Warning&)
_Table = c_void_p * 5  # The offset to the top, the type, two destructors, and `process`
_FIRST_METHOD, _PROCESS = 2, 4
_MESSAGE_METHODS = ("_ZNK3c107Warning3msgB5cxx11Ev", "_ZNK3c107Warning3msgEv")


class NativeWarnings:
    """Hides each message for which `hides` is true, on the threads that have joined. Make one at most."""

    def __init__(self, library: ctypes.PyDLL, hides: Callable[[bytes], bool]) -> None:
        self._get_handler = ctypes.PYFUNCTYPE(c_void_p)(("_ZN3c1012WarningUtils19get_warning_handlerEv", library))
        self._set_handler = ctypes.PYFUNCTYPE(None, c_void_p)(
            ("_ZN3c1012WarningUtils19set_warning_handlerEPNS_14WarningHandlerE", library)
        )
        self._torchs = _Table.in_dll(library, "_ZTVN3c1014WarningHandlerE")
        print_warning = _Process(("_ZN3c1014WarningHandler7processERKNS_7WarningE", library))
        if self._torchs[_PROCESS] != ctypes.cast(print_warning, c_void_p).value:
            raise ValueError("c10::WarningHandler has another layout")
        # In both layouts of libstdc++, a string begins with the address of its characters.
        name = next((each for each in _MESSAGE_METHODS if hasattr(library, each)), _MESSAGE_METHODS[0])
        message_of = ctypes.PYFUNCTYPE(ctypes.POINTER(c_char_p), c_void_p)((name, library))

        @uncompiled(callees=True)
        def process(handler: int, warning: int) -> None:
            if not hides(message_of(warning)[0]):
                print_warning(handler, warning)

        self._process = _Process(process)
        self._table = _Table(*self._torchs)
        self._handler = c_void_p(ctypes.addressof(self._table) + _FIRST_METHOD * ctypes.sizeof(c_void_p))
        # A thread keeps the handler for good, so it must outlive even the interpreter.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))

    @classmethod
    def of_torch(cls, hides: Callable[[bytes], bool]) -> "NativeWarnings | None":
        """None unless the library is laid out as this module expects."""
        if sys.platform != "linux":
            return None
        try:
            # A library's symbols include those of the libraries that it needs.
            return cls(ctypes.PyDLL(torch._C.__file__), hides)
        except (OSError, AttributeError, ValueError):
            return None

    @contextmanager
    def installed(self) -> Iterator[None]:
        """This thread joins, and each that starts in the block. Afterwards the handler acts as torch's own."""
        thread: Any = threading.Thread
        bootstrap = thread._bootstrap_inner

        def join_and_run(started: threading.Thread) -> None:
            self.join()
            bootstrap(started)

        self._table[_PROCESS] = ctypes.cast(self._process, c_void_p).value
        self.join()
        try:
            with patched(thread, "_bootstrap_inner", join_and_run):
                yield
        finally:
            self._table[_PROCESS] = self._torchs[_PROCESS]

    def join(self) -> None:
        """Does nothing where the thread has a handler other than torch's plain one."""
        table = c_void_p.from_address(self._get_handler()).value
        if table == ctypes.addressof(self._torchs) + _FIRST_METHOD * ctypes.sizeof(c_void_p):
            self._set_handler(ctypes.addressof(self._handler))
