"""The whole file tree behind overlays, in a mount namespace. Paths stay as they are, and nothing is copied ahead."""

import contextlib
import errno
import os
import re
import shutil
import stat
import tempfile

from syncscope.running.keeper import libc, other_owners
from syncscope.running.keeper.plan import Plan, Unavailable, Workspace, is_under, lay
from syncscope.running.scratch import MOUNT_POINT

_NEW_MOUNTS, _NEW_USERS = 0x20000, 0x10000000
_READ_ONLY, _REMOUNT, _BIND, _RECURSIVE, _PRIVATE = 1, 32, 0x1000, 0x4000, 0x40000
_DETACH = 2
_LOCKED_FLAGS = os.ST_NOSUID | 4 | 8  # With nodev and noexec. A remount must repeat them.
_KERNEL_FOLDERS = ("/proc", "/sys", "/dev")
_SHARED_MEMORY = "/dev/shm"
_SOCKET_FOLDERS = ("/run", "/tmp/nvidia-mps")  # No socket can be reached through an overlay.
_SMALL_BYTES = 1 << 20
# The best first. `volatile` spares a sync of the whole disk at the end; the others let renames copy nothing.
_ROOT_OPTIONS = (",redirect_dir=on,metacopy=on,index=off,volatile", ",redirect_dir=on")
_USER_OPTIONS = (",userxattr,volatile", ",userxattr", "")


def build(plan: Plan) -> Workspace:
    try:
        is_privileged = _unshare()
        libc.call("mount", None, "/", None, _RECURSIVE | _PRIVATE, None)
    except OSError as error:
        raise Unavailable(f"mount namespaces are not allowed ({error.strerror})") from None
    tree = _Tree(plan, is_privileged)
    try:
        tree.build()
    except OSError as error:
        tree.release()
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise Unavailable(f"no overlay can be mounted ({error.strerror})") from None

    def enter() -> None:
        os.chroot(tree.root)
        os.chdir(plan.directory)

    # Layers in memory exist only in this namespace.
    door = f"/proc/{os.getpid()}/root" if tree.store == tree.memory else ""
    layers = {real: door + upper for real, upper in tree.uppers.items() if real != _SHARED_MEMORY}
    return Workspace(plan.argv, plan.environment, enter, release=tree.release, layers=layers, store=tree.store)


def _unshare() -> bool:
    """Whether that worked with no user namespace."""
    with contextlib.suppress(OSError):
        libc.call("unshare", _NEW_MOUNTS)
        return True
    user, group = os.geteuid(), os.getegid()
    libc.call("unshare", _NEW_USERS | _NEW_MOUNTS)
    for name, text in (("setgroups", "deny"), ("uid_map", f"{user} {user} 1"), ("gid_map", f"{group} {group} 1")):
        with contextlib.suppress(FileNotFoundError), open(f"/proc/self/{name}", "w") as file:
            file.write(text)
    return False


class _Tree:
    def __init__(self, plan: Plan, is_privileged: bool) -> None:
        self._plan = plan
        self._is_privileged = is_privileged
        self._mounts = _mount_points()
        self._count = 0
        self._copied_up: list[str] = []
        self._options = ""
        self._private = os.path.dirname(f"{plan.scratch}/{MOUNT_POINT}")
        self.root = f"{plan.scratch}/{MOUNT_POINT}"
        self.memory, self.store = f"{self._private}/memory", f"{self._private}/disk"
        self.uppers: dict[str, str] = {}

    def build(self) -> None:
        plan = self._plan
        for folder in (self.root, self.memory, self.store):
            os.makedirs(folder)
        libc.call("mount", "tmpfs", self.memory, "tmpfs", 0, "mode=700")
        self._choose_store()
        if self._options in _USER_OPTIONS[:2] or not self._is_privileged:
            self._copied_up = other_owners.likely_written(plan)
        self._cover("/")
        for folder in [*plan.shared, plan.scratch]:
            os.makedirs(self.root + folder, exist_ok=True)
            self._bind(folder, recursive=folder != plan.scratch)
        libc.call("mount", "tmpfs", self.root + self._private, "tmpfs", _READ_ONLY, None)
        if os.access(plan.directory, os.W_OK) and not is_under(plan.directory, *plan.shared):
            tempfile.NamedTemporaryFile(dir=self.root + plan.directory).close()
        for path, text in plan.sources.items():
            if is_under(path, *plan.shared):
                raise OSError(errno.EINVAL, f"{path} is in a folder that is really written")
            lay(self.root + path, text)

    def release(self) -> None:
        for folder in (self.root, self.memory):
            with contextlib.suppress(OSError):
                while True:
                    libc.call("umount2", folder, _DETACH)

    def _choose_store(self) -> None:
        """A container's own overlay cannot hold layers, nor can NFS. Memory can."""
        for store in (self.store, self.memory):
            for options in (*(_ROOT_OPTIONS if self._is_privileged else ()), *_USER_OPTIONS):
                self.store, self._options = store, options
                if self._can_hold_layers(store):
                    return
        raise OSError(errno.EPERM, "the system refuses it")

    def _can_hold_layers(self, store: str) -> bool:
        lower, target = tempfile.mkdtemp(dir=store), tempfile.mkdtemp(dir=store)
        os.mkdir(f"{lower}/old")
        try:
            self._mount_overlay(lower, target, store)
        except OSError:
            return False
        try:
            os.rmdir(f"{target}/old")
            os.mkdir(f"{target}/old")
        except OSError:
            return False
        finally:
            libc.call("umount2", target, _DETACH)
        return True

    def _cover(self, path: str) -> None:
        """Makes `path`, and all that is mounted below it, appear in the new tree with no way to change it."""
        try:
            status, is_read_only = os.stat(path), os.statvfs(path).f_flag & os.ST_RDONLY
        except OSError:  # The program could not reach it either.
            return
        below = [mount for mount in self._mounts if mount != path and is_under(mount, path)]
        if is_under(path, *_KERNEL_FOLDERS) and not is_under(path, _SHARED_MEMORY):
            self._bind(path)
            below = [_SHARED_MEMORY] if path == "/dev" and not os.path.islink(_SHARED_MEMORY) else []
        elif is_read_only or not stat.S_ISDIR(status.st_mode) or path in _SOCKET_FOLDERS:
            self._bind(path, read_only=True)
        else:
            try:
                store = self.memory if path == _SHARED_MEMORY else self.store
                self.uppers[path] = self._mount_overlay(path, self.root + path, store)
                below += [name for name in _SOCKET_FOLDERS if is_under(name, path) and not os.path.islink(name)]
            except OSError:
                if below and os.access(path, os.R_OK):
                    self._rebuild(path)
                    return
                self._bind(path, read_only=True)
        for mount in set(below):
            if not any(other != mount and is_under(mount, other) for other in below):
                self._cover(mount)

    def _rebuild(self, path: str) -> None:
        """In a user namespace, a folder with mounts below it takes no overlay. Each of its entries gets its own."""
        self.uppers[path] = folder = self._new_layer(path, self.store) + "/upper"
        libc.call("mount", folder, self.root + path, None, _BIND, None)
        for entry in os.scandir(path):
            copy = f"{folder}/{entry.name}"
            if entry.is_symlink():
                os.symlink(os.readlink(entry), copy)
            elif entry.is_dir():
                os.mkdir(copy)
                self._cover(entry.path)
            elif entry.is_file() and os.access(entry, os.R_OK | os.W_OK) and entry.stat().st_size < _SMALL_BYTES:
                shutil.copy2(entry, copy)
            else:
                open(copy, "x").close()
                self._cover(entry.path)

    def _new_layer(self, like: str, store: str) -> str:
        self._count += 1
        layer = f"{store}/{self._count}"
        os.makedirs(f"{layer}/upper")
        self._imitate(like, f"{layer}/upper")
        return layer

    def _imitate(self, real: str, copy: str) -> None:
        status = os.stat(real)
        os.chmod(copy, status.st_mode)
        with contextlib.suppress(OSError):
            os.chown(copy, status.st_uid, status.st_gid)

    def _mount_overlay(self, lower: str, target: str, store: str) -> str:
        layer = self._new_layer(lower, store)
        other_owners.copy_up(self._copied_up, lower, f"{layer}/upper")
        os.mkdir(f"{layer}/work")
        if re.search(r"[,:\\]", lower):  # These separate the options.
            os.symlink(lower, lower := f"{layer}/lower")
        options = f"lowerdir={lower},upperdir={layer}/upper,workdir={layer}/work{self._options}"
        libc.call("mount", "overlay", target, "overlay", 0, options)
        return f"{layer}/upper"

    def _bind(self, path: str, read_only: bool = False, recursive: bool = True) -> None:
        target = self.root + path
        libc.call("mount", path, target, None, _BIND | (_RECURSIVE if recursive else 0), None)
        if read_only:
            flags = os.statvfs(path).f_flag & _LOCKED_FLAGS
            libc.call("mount", None, target, None, _REMOUNT | _BIND | _READ_ONLY | flags, None)


def _mount_points() -> list[str]:
    with open("/proc/self/mountinfo", "rb") as file:
        points = [line.split()[4] for line in file]
    plain = (re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), point) for point in points)
    return sorted({*map(os.fsdecode, plain), *filter(os.path.isdir, _KERNEL_FOLDERS)})
