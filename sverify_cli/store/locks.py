"""Locks that the kernel holds, so that each ends with its process and is never stale."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from sverify_cli.errors import Refused, UsageError
from sverify_cli.events import notice
from sverify_cli.store import fs

SHARED, EXCLUSIVE = fcntl.LOCK_SH, fcntl.LOCK_EX
_DEFAULT_TIMEOUT_SECONDS = 600
_POLL_SECONDS = 0.02
_ATTEMPTS = 100


@contextmanager
def locked(path: Path, what: str, *, is_brief: bool = False) -> Iterator[None]:
    """One writer at a time. The wait for a lock that `is_brief` gets no notice."""
    timeout = lock_timeout()
    deadline = time.monotonic() + timeout
    with ExitStack() as closing:
        closing.callback(os.close, descriptor := fs.open_descriptor(path, create=True))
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
    with ExitStack() as closing:
        # Until it is locked, it may be taken away as unused.
        for attempts_left in reversed(range(_ATTEMPTS)):
            try:
                fs.make_directory(directory, durable=durable)
                closing.callback(os.close, descriptor := fs.open_descriptor(directory))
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
    with ExitStack() as closing:
        is_held = None
        with suppress(FileNotFoundError):
            closing.callback(os.close, descriptor := fs.open_descriptor(path))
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
