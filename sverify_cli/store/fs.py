"""Every file-system call and lock of the store, so that tests can watch their order and fail each one."""

import errno
import fcntl
import os
import stat
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from sverify_cli.errors import Refused, SverifyError, UsageError
from sverify_cli.events import notice

_NO_HARD_LINKS = {errno.EPERM, errno.EOPNOTSUPP, errno.ENOTSUP, errno.ENOSYS, errno.EMLINK}


class NewFile:
    """A file being written. It must not exist yet."""

    def __init__(self, path: Path) -> None:
        self._descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
        self.closed = False
        self.size = self._flushed = 0

    def write(self, data: Any) -> None:
        # A Parquet writer that has failed writes its footer when it is freed. The descriptor may be another's by then.
        if self.closed:
            return
        remaining = memoryview(data)
        self.size += remaining.nbytes
        while remaining:
            remaining = remaining[os.write(self._descriptor, remaining) :]

    def start_flushing(self) -> None:
        """Ask Linux to send what has been written to the disk now. A mere hint, which shortens a later `sync`."""
        with suppress(AttributeError, OSError):
            os.posix_fadvise(self._descriptor, self._flushed, 0, os.POSIX_FADV_DONTNEED)
        self._flushed = self.size

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            os.close(self._descriptor)


def write(path: Path, chunks: Iterable[Any], *, flushing: bool = False) -> None:
    with closing(NewFile(path)) as file:
        for chunk in chunks:
            file.write(chunk)
            if flushing:
                file.start_flushing()


def put(
    path: Path, chunks: Iterable[Any], scratch: Path | None = None, *, synced: bool = True, exclusive: bool = False
) -> None:
    """Write a draft, in `scratch` or beside the file, and give it the name. Readers see the old file or the new, whole.

    Unless it is `synced`, a power cut may leave it empty. The name itself is durable once its directory is synced.
    If `exclusive`, an old file is a `FileExistsError`.
    """
    draft = (scratch or path.parent) / f".{os.urandom(8).hex()}.tmp"
    try:
        write(draft, chunks)
        if synced:
            sync(draft)
        (link_new if exclusive else rename)(draft, path)
    finally:
        if scratch is None:
            with suppress(OSError):
                os.unlink(draft)


def put_durably(path: Path, content: bytes, scratch: Path) -> None:
    put(path, [content], scratch)
    sync(path.parent)


def put_in_cache(path: Path, chunks: Iterable[Any]) -> None:
    """Readers write too, without a lock and perhaps without write access, so a failure is none."""
    with suppress(OSError):
        make_directory(path.parent, durable=False)
        remove(path)  # Renaming over a file would make ext4 write the new one out at once.
        put(path, chunks, synced=False)


def sync(path: Path) -> None:
    """Flush a file's content, or a directory's names, to the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def confirm(directory: Path, what: str, command: str) -> None:
    """Make a commit durable that others can already see. `command` shows whether it stands."""
    try:
        sync(directory)
    except OSError as error:
        raise SverifyError(
            f"{what} is visible, but the disk did not confirm it ({error.strerror}) and a power cut could undo it.",
            "outcome-unknown",
            hint=f"Check `sverify-cli {command}` before you write again.",
        ) from error


def rename(old: Path, new: Path) -> None:
    os.replace(old, new)


def link(existing: Path, name: Path) -> None:
    os.link(existing, name)


def link_new(existing: Path, name: Path) -> None:
    """Give a file a name that must not exist yet."""
    try:
        link(existing, name)
    except OSError as error:
        if error.errno not in _NO_HARD_LINKS:
            raise
        # Without hard links, the table's lock alone keeps another writer from taking the name in between.
        if exists(name):
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), str(name)) from None
        rename(existing, name)


def make_directory(path: Path, *, durable: bool = True) -> None:
    if exists(path):
        return
    make_directory(path.parent, durable=durable)
    with suppress(FileExistsError):
        os.mkdir(path)
    if durable:
        sync(path.parent)


def make_restricted(directory: Path, access: int) -> None:
    """Make a directory if it is missing, with no permission that `access` lacks. It is not synced."""
    make_directory(directory, durable=False)
    restrict(directory, access)


def make_like(directory: Path, model: Path) -> None:
    """Make a directory if it is missing, with the permissions of another if that is there. It is not synced."""
    with suppress(FileExistsError):
        os.mkdir(directory, permissions(model))
        if found := status(model):  # The umask may have taken some away.
            os.chmod(directory, stat.S_IMODE(found.st_mode))


def remove(path: Path) -> None:
    """Remove a file or a whole tree, if it is there. A symbolic link is removed, never followed."""
    with suppress(FileNotFoundError):
        if not is_real_directory(path):
            os.unlink(path)
            return
        for name in names(path):
            remove(path / name)
        os.rmdir(path)


def remove_if_empty(directory: Path) -> None:
    with suppress(OSError):
        os.rmdir(directory)


def status(path: Path) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None


def modified(path: Path) -> int:
    return found.st_mtime_ns if (found := status(path)) else 0


def access_to(path: Path) -> int:
    """The permissions of a directory that is open to no more readers than this. Its group counts if it is ours."""
    try:
        found = os.stat(path)
    except OSError:
        return 0o777
    has_group = found.st_mode & stat.S_IRGRP and found.st_gid == os.getegid()
    return 0o777 if found.st_mode & stat.S_IROTH else 0o770 if has_group else 0o700


def permissions(path: Path) -> int:
    return stat.S_IMODE(found.st_mode) if (found := status(path)) else 0o777


def restrict(path: Path, access: int) -> None:
    """Take away the permissions that `access` lacks."""
    if (mode := permissions(path)) & ~access & 0o777:
        os.chmod(path, mode & (access | ~0o777))


def exists(path: Path) -> bool:
    return status(path) is not None


def is_real_directory(path: Path) -> bool:
    found = status(path)
    return found is not None and stat.S_ISDIR(found.st_mode)


def names(directory: Path) -> list[str]:
    try:
        return sorted(os.listdir(directory))
    except (FileNotFoundError, NotADirectoryError):
        return []


def open_descriptor(path: Path, *, create: bool = False) -> int:
    return os.open(path, os.O_RDWR | os.O_CREAT if create else os.O_RDONLY, 0o666)


def read(path: Path) -> bytes | None:
    """A small file's content, or None if it is missing."""
    try:
        descriptor = open_descriptor(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    with open(descriptor, "rb", buffering=0) as file:
        return file.readall()


def sizes(path: Path) -> list[int]:
    """Of a file, or of each one under a directory."""
    if is_real_directory(path):
        return [size for name in names(path) for size in sizes(path / name)]
    found = status(path)
    return [found.st_size] if found else []


# The kernel holds each lock, so it ends with its process and is never stale.
SHARED, EXCLUSIVE = fcntl.LOCK_SH, fcntl.LOCK_EX
_DEFAULT_TIMEOUT_SECONDS = 600
_POLL_SECONDS = 0.02
_ATTEMPTS = 100


@contextmanager
def locked(path: Path, what: str, *, is_brief: bool = False) -> Iterator[None]:
    """One writer at a time. The wait for a lock that `is_brief` gets no notice."""
    timeout = lock_timeout()
    deadline = time.monotonic() + timeout
    with ExitStack() as held:
        held.callback(os.close, descriptor := open_descriptor(path, create=True))
        if not (is_brief or _try_lock(descriptor, EXCLUSIVE)):
            notice(f"waiting for another writer of {what}")
        while not _try_lock(descriptor, EXCLUSIVE):
            if time.monotonic() >= deadline:
                hint = "Try again, or raise SVERIFY_LOCK_TIMEOUT."
                raise Refused(f"another process still writes {what} after {timeout:g} s.", "lock-timeout", hint=hint)
            time.sleep(_POLL_SECONDS)
        yield


@contextmanager
def in_use(directory: Path, kind: int, *, durable: bool) -> Iterator[None]:
    """Make a directory if it is missing, and hold a lock on it."""
    with ExitStack() as held:
        # Until it is locked, it may be taken away as unused.
        for attempts_left in reversed(range(_ATTEMPTS)):
            try:
                make_directory(directory, durable=durable)
                held.callback(os.close, descriptor := open_descriptor(directory))
                fcntl.flock(descriptor, kind)
                if _is_at(directory, descriptor):
                    break
            except FileNotFoundError:
                if not attempts_left:
                    raise
        yield


@contextmanager
def tried(path: Path, kind: int) -> Iterator[bool | None]:
    """Hold a lock if that takes no waiting. Yields whether it is held, or None if the file is gone."""
    with ExitStack() as held:
        is_held = None
        with suppress(FileNotFoundError):
            held.callback(os.close, descriptor := open_descriptor(path))
            is_free = _try_lock(descriptor, kind)
            is_held = is_free if _is_at(path, descriptor) else None
        yield is_held


def _is_at(path: Path, descriptor: int) -> bool:
    """Between its opening and its locking, another file may have taken its name."""
    return os.path.samestat(os.fstat(descriptor), path.stat())


def _try_lock(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def lock_timeout() -> float:
    """How many seconds a writer waits for another."""
    text = os.environ.get("SVERIFY_LOCK_TIMEOUT") or str(_DEFAULT_TIMEOUT_SECONDS)
    if not text.replace(".", "", 1).isdecimal():
        raise UsageError(f"SVERIFY_LOCK_TIMEOUT is {text!r}.", hint="Set it to a number of seconds, such as 60.")
    return float(text)
