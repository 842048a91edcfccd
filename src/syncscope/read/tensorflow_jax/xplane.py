"""Converts the xplane.pb of TensorFlow and JAX to the Chrome trace that their profiler would have written."""

import os
import re
import sys
from typing import IO

from syncscope.errors import missing_extra
from syncscope.read import limits
from syncscope.read.damage import Damage
from syncscope.read.files.unpack import BLOCK_BYTES, CUT_OFF, Blocks
from syncscope.read.limits import Unreadable

_VARINT = rb"[\x80-\xff]{0,9}[\x00-\x7f]"
# The first plane, its id unless that is 0, and the tag of its name. JSON cannot hold these control characters.
_START = re.compile(rb"\n%s(?:\x08%s)?\x12" % (_VARINT, _VARINT))
_FIELD = re.compile(rb"[\n\x12\x1a\x22](%s)" % _VARINT)
_MAX_BYTES = 2 * limits.GIB  # Protocol buffers end there.

# xprof is native code that logs to standard error and can abort on bad input, so it gets a process of its own.
_CONVERT = """
import sys
from xprof.convert.raw_to_tool_data import xspace_to_tool_data
text, _ = xspace_to_tool_data([sys.argv[1]], "trace_viewer", {})
sys.stdout.buffer.write(text.encode() if isinstance(text, str) else text or b"")
"""


def is_xplane(head: bytes) -> bool:
    return _START.match(head) is not None


def as_json(source: str, blocks: Blocks, damage: Damage) -> Blocks:
    import importlib.util
    import subprocess
    import tempfile

    if importlib.util.find_spec("xprof") is None:
        raise missing_extra(f"{source}: reading xplane.pb", "xplane")
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as converted:
        path = os.path.join(folder, "host.xplane.pb")
        with open(path, "w+b") as copy:
            for block in blocks:
                copy.write(block)
                if copy.tell() > _MAX_BYTES:
                    raise Unreadable("it is larger than the 2 GiB that an xplane.pb can hold")
            _keep_whole_planes(copy, damage)
        command = [sys.executable, "-P", "-c", _CONVERT, path]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=converted, stderr=subprocess.PIPE)
        if done.returncode or not converted.seek(0, os.SEEK_END):
            last_words = done.stderr.decode(errors="replace").strip().rpartition("\n")[2][-200:]
            cause = damage.cut or last_words.replace(path, source) or "it may be corrupt"
            raise Unreadable(f"xprof cannot convert this xplane.pb ({cause})")
        converted.seek(0)
        while block := converted.read(BLOCK_BYTES):
            yield block


def _keep_whole_planes(file: IO[bytes], damage: Damage) -> None:
    size, whole = file.tell(), 0
    while whole < size:
        file.seek(whole)
        field = _FIELD.match(file.read(11))
        end = whole + field.end() + sum((byte & 127) << 7 * i for i, byte in enumerate(field[1])) if field else size + 1
        if end > size:
            damage.cut, damage.events_cut = damage.cut or CUT_OFF, True
            file.truncate(whole)
            return
        whole = end
