"""One writer per table. The kernel holds the lock, so it ends with its process and is never stale."""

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
def locked(path: Path, table: str) -> Iterator[None]:
    timeout = lock_timeout()
    deadline = time.monotonic() + timeout
    descriptor = fs.open_descriptor(path, create=True)
    try:
        if not _try_lock(descriptor):
            notice(f"waiting for another writer of {table}")
            while not _try_lock(descriptor):
                if time.monotonic() >= deadline:
                    raise Refused(
                        f"another process still writes {table} after {timeout:g} s. "
                        "Try again, or raise SVERIFY_LOCK_TIMEOUT.",
                        "lock-timeout",
                    )
                time.sleep(_POLL_SECONDS)
        yield
    finally:
        os.close(descriptor)


@contextmanager
def in_use(directory: Path) -> Iterator[None]:
    """Make a directory if it is missing, and keep `unused` from having it."""
    with ExitStack() as closing:
        # Until it is locked, the writer who made it may take it away.
        for attempts_left in reversed(range(_ATTEMPTS)):
            try:
                fs.make_directory(directory)
                descriptor = fs.open_descriptor(directory)
                closing.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_SH)
                if os.path.samestat(os.fstat(descriptor), directory.stat()):
                    break
            except FileNotFoundError:
                if not attempts_left:
                    raise
        yield


@contextmanager
def unused(directory: Path) -> Iterator[None]:
    """Have a directory alone. Raises BlockingIOError if it is in use."""
    descriptor = fs.open_descriptor(directory)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def lock_timeout() -> float:
    """How many seconds a writer waits for another."""
    text = os.environ.get("SVERIFY_LOCK_TIMEOUT") or str(DEFAULT_TIMEOUT_SECONDS)
    if not text.replace(".", "", 1).isdecimal():
        raise UsageError(f"SVERIFY_LOCK_TIMEOUT is {text!r}. Set it to a number of seconds, such as 60.")
    return float(text)
