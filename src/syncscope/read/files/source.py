"""Where bytes come from: a file, standard input, a URL, or a member of a zip."""

import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, TYPE_CHECKING

from syncscope.read import limits
from syncscope.read.damage import Damage
from syncscope.read.files.filenames import likely_traces
from syncscope.read.files.remote import file_system, is_url, remote_errors
from syncscope.read.files.unpack import ZIP_MAGIC, Blocks, check_size, unpacked
from syncscope.read.limits import OtherContent, Unreadable

if TYPE_CHECKING:
    from zipfile import ZipFile

Progress = Callable[[float], None]

STDIN = "-"
MEMBER_MARK = "!/"  # ranks.zip!/rank0.json
_READ_BYTES = 256 * 1024


class _ReadFailed(Unreadable):
    pass


@contextmanager
def open_content(path: str, damage: Damage, progress: Progress | None = None) -> Iterator[Blocks]:
    """The unpacked content of `path`. `progress` gets the share read so far, where the size is known."""
    container, member = _split_member(path)
    with ExitStack() as stack:
        file = _open_file(container, stack)
        size = _size(file)
        packed_size = size
        if archive := _as_zip(file, stack):
            file, size, packed_size = _open_member(archive, member, stack)
        elif member is not None:
            raise Unreadable(f"{container} is not a whole zip file")
        check_size(size, size)
        blocks = _read_blocks(file, size, progress)
        yield unpacked(_until_corrupt(blocks, damage) if archive else blocks, damage, packed_size / size if size else 1)


def zip_members(path: str) -> list[str] | None:
    """The names in the zip at `path`, or None if it is no zip."""
    with ExitStack() as stack:
        archive = _as_zip(_open_file(path, stack), stack)
        return _file_names(archive) if archive else None


def _split_member(path: str) -> tuple[str, str | None]:
    for mark in re.finditer(MEMBER_MARK, path):
        container = path[: mark.start()]
        if is_url(container) or os.path.isfile(container):
            return container, path[mark.end() :]
    return path, None


def _open_file(path: str, stack: ExitStack) -> IO[bytes]:
    """Open for reading from the start. The result can seek if it is a zip."""
    if path == STDIN:
        if sys.stdin is None or sys.stdin.isatty():
            raise Unreadable("nothing is piped to standard input")
        file: IO[bytes] = sys.stdin.buffer
    elif is_url(path):
        system, inner = file_system(path)
        with remote_errors(path):
            stack.callback(id, system)  # Holds it: an archive's file system closes its files as it goes.
            file = stack.enter_context(system.open(inner, "rb"))
    else:
        file = stack.enter_context(open(path, "rb"))  # noqa: SIM115
    if file.seekable() or not hasattr(file, "peek") or not file.peek(len(ZIP_MAGIC)).startswith(ZIP_MAGIC):
        return file

    import tempfile

    copy = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    copy.writelines(_read_blocks(file))
    copy.seek(0)
    return copy


def _size(file: IO[bytes]) -> int:
    # Seeking the end of an archive's member would unpack all of it.
    if not file.seekable() or type(file).__name__ == "ZipExtFile":
        return 0
    start = file.tell()
    size = file.seek(0, os.SEEK_END) - start
    file.seek(start)
    return size


def _as_zip(file: IO[bytes], stack: ExitStack) -> "ZipFile | None":
    if not file.seekable():
        return None
    start = file.tell()
    try:
        if file.read(2) != ZIP_MAGIC[:2]:
            return None
        import zipfile

        try:
            return stack.enter_context(zipfile.ZipFile(file))
        except (zipfile.BadZipFile, NotImplementedError, ValueError):
            return None
    finally:
        file.seek(start)


def _file_names(archive: "ZipFile") -> list[str]:
    if len(archive.infolist()) > limits.MAX_ZIP_MEMBERS:
        raise Unreadable(f"the zip has more than the limit of {limits.MAX_ZIP_MEMBERS:,} members")
    return [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX/")]


def _open_member(archive: "ZipFile", member: str | None, stack: ExitStack) -> tuple[IO[bytes], int, int]:
    import zipfile

    if member is None:
        names = _file_names(archive)
        candidates = names if len(names) == 1 else likely_traces(names)
        if not candidates:
            raise OtherContent("the zip holds no trace")
        if len(candidates) > 1:
            raise Unreadable(
                f"the zip holds {len(candidates)} traces, and one is needed here; "
                f"name it by adding {MEMBER_MARK}{candidates[0]} to the zip's path"
            )
        member = candidates[0]
    try:
        info = archive.getinfo(member)
    except KeyError:
        raise Unreadable("the zip has no such member") from None
    if info.flag_bits & 1:
        raise Unreadable("the zip is encrypted; unpack it first")
    # zipfile puts no bound on the output of its other methods.
    if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise Unreadable("the zip uses another method than deflate; unpack it first")
    check_size(info.file_size, info.compress_size)
    try:
        return stack.enter_context(archive.open(info)), info.file_size, info.compress_size
    except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
        raise Unreadable(f"the zip is corrupt ({error})") from None


def _read_blocks(file: IO[bytes], size: int = 0, progress: Progress | None = None) -> Blocks:
    done = 0
    while True:
        try:
            block = file.read(_READ_BYTES)
        except Exception as error:  # zipfile, zlib and each storage library have their own classes.
            raise _ReadFailed(f"reading failed ({error})") from error
        if not block:
            return
        done += len(block)
        check_size(done, done)
        yield block
        if progress and size:
            progress(min(done / size, 1.0))


def _until_corrupt(member: Blocks, damage: Damage) -> Blocks:
    try:
        yield from member
    except _ReadFailed as error:
        damage.note_corruption(error.__cause__)
