"""Locks that the kernel holds, so that each ends with its process and is never stale."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from sverify_cli.errors import Refused, UsageError
from sverify_cli.events import notice
from sverify_cli.store import fs

DEFAULT_TIMEOUT_SECONDS = 600
_POLL_SECONDS = 0.02
_ATTEMPTS = 100


@contextmanager
def locked(path: Path, table: str, *, is_brief: bool = False) -> Iterator[None]:
    """One writer at a time. The wait for a lock that `is_brief` gets no notice."""
    timeout = lock_timeout()
    deadline = time.monotonic() + timeout
    descriptor = fs.open_descriptor(path, create=True)
    try:
        if not _try_lock(descriptor):
            if not is_brief:
                notice(f"waiting for another writer of {table}")
            while not _try_lock(descriptor):
                if time.monotonic() >= deadline:
                    raise Refused(
                        f"another process still writes {table} after {timeout:g} s.",
                        "lock-timeout",
                        hint="Try again, or raise SVERIFY_LOCK_TIMEOUT.",
                    )
                time.sleep(_POLL_SECONDS)
        yield
    finally:
        os.close(descriptor)


@contextmanager
def in_use(directory: Path, *, alone: bool = False) -> Iterator[None]:
    """Make a directory if it is missing, and hold a shared lock on it, or with `alone` an exclusive one."""
    with ExitStack() as closing:
        # Until it is locked, it may be taken away as unused.
        for attempts_left in reversed(range(_ATTEMPTS)):
            try:
                fs.make_directory(directory)
                descriptor = fs.open_descriptor(directory)
                closing.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX if alone else fcntl.LOCK_SH)
                if os.path.samestat(os.fstat(descriptor), directory.stat()):
                    break
            except FileNotFoundError:
                if not attempts_left:
                    raise
        yield


@contextmanager
def unused(directory: Path) -> Iterator[None]:
    """Hold an exclusive lock without waiting. Raises BlockingIOError if it is in use."""
    descriptor = fs.open_descriptor(directory)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)


@contextmanager
def shared(path: Path) -> Iterator[bool]:
    """Hold a shared lock without waiting. Yields False if someone has an exclusive one, or the file is gone."""
    with ExitStack() as closing:
        try:
            closing.callback(os.close, descriptor := fs.open_descriptor(path))
        except FileNotFoundError:
            descriptor = -1
        yield descriptor >= 0 and _try_lock(descriptor, fcntl.LOCK_SH)


def is_held(path: Path) -> bool:
    """Whether it exists, and someone has an exclusive lock on it."""
    with shared(path) as is_free:
        return not is_free and fs.exists(path)


def _try_lock(descriptor: int, kind: int = fcntl.LOCK_EX) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def lock_timeout() -> float:
    """How many seconds a writer waits for another."""
    text = os.environ.get("SVERIFY_LOCK_TIMEOUT") or str(DEFAULT_TIMEOUT_SECONDS)
    if not text.replace(".", "", 1).isdecimal():
        raise UsageError(f"SVERIFY_LOCK_TIMEOUT is {text!r}.", hint="Set it to a number of seconds, such as 60.")
    return float(text)
