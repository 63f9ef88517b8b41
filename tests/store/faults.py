"""Watching, failing and interleaving the store's file-system calls."""

import errno
import fcntl
import os
import random
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from itertools import count
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

from sverify_cli import Refused
from sverify_cli.store import fs

CALLS = {"open", "write", "fsync", "replace", "link", "mkdir", "unlink", "rmdir", "lstat", "listdir"}


class Killed(BaseException):
    """The end of the process: nothing after it reaches the disk, not even cleanup."""


class FileSystem:
    """Stands in for `os` inside `store.fs`."""

    def __init__(self, fail_at=None, how=None, hard_links=True):
        self.calls = []
        self._fail_at, self._how, self._hard_links = fail_at, how, hard_links
        self._paths, self._numbers = {}, count(1)

    def __getattr__(self, name):
        real = getattr(os, name)
        if name not in CALLS:
            return real

        def call(*arguments):
            paths = (
                [self._paths[arguments[0]]]
                if name in ("write", "fsync")
                else [each for each in arguments if isinstance(each, Path)]
            )
            self.calls.append((name, *paths))
            self._maybe_fail(name, real, arguments)
            result = real(*arguments)
            if name == "open":
                self._paths[result] = arguments[0]
            return result

        return call

    def _maybe_fail(self, name, real, arguments):
        number = next(self._numbers)  # In one step, since several threads may be calling.
        if name == "link" and not self._hard_links:
            raise OSError(errno.EPERM, "Operation not permitted")
        if number == self._fail_at:
            if name == "write":
                real(arguments[0], arguments[1][: len(arguments[1]) // 2])
            raise {
                "full disk": OSError(errno.ENOSPC, "No space left on device"),
                "ctrl-c": KeyboardInterrupt(),
                "kill": Killed(),
            }[self._how]
        if self._how == "kill" and number > self._fail_at:
            raise Killed


def code_of(work):
    """That of its refusal, if it is refused."""
    try:
        work()
    except Refused as error:
        return error.code


class Turns:
    """Runs one thread at a time, and lets a seed say at which of the store's calls the next one goes on.

    Real processes are seldom stopped between two neighbouring calls, and never at the same place twice.
    """

    def __init__(self, seed):
        self._chance, self._changed = random.Random(seed), threading.Condition()
        self._own, self._waiting, self._running, self._calls_left = threading.local(), [], 0, 0

    def run(self, *actors):
        """Gives what each has returned."""
        self._waiting = list(range(len(actors)))
        locking = SimpleNamespace(flock=self._flock, LOCK_NB=fcntl.LOCK_NB)
        clock = SimpleNamespace(monotonic=lambda: 0, sleep=lambda seconds: self._pause(must=True))
        with (
            mock.patch.object(fs, "os", self),
            mock.patch.multiple(fs, fcntl=locking, time=clock),
            ThreadPoolExecutor(len(actors)) as pool,
        ):
            self._hand_over()
            return list(pool.map(self._act, range(len(actors)), actors))

    def __getattr__(self, name):
        if name in CALLS - {"write", "fsync"}:
            self._pause()
        return (lambda descriptor: None) if name == "fsync" else getattr(os, name)

    def _flock(self, descriptor, kind):
        self._pause()
        while not (kind & fcntl.LOCK_NB or fs._try_lock(descriptor, kind)):
            self._pause(must=True)
        fcntl.flock(descriptor, kind)

    def _act(self, number, actor):
        self._own.number = number
        self._wait()
        try:
            return actor()
        finally:
            self._waiting.remove(number)
            self._hand_over()

    def _pause(self, must=False):
        if hasattr(self._own, "number"):
            self._calls_left -= 1
            if must or (self._calls_left <= 0 and not _is_in_cached_property()):
                self._hand_over()
                self._wait()

    def _hand_over(self):
        with self._changed:
            self._running = self._chance.choice(self._waiting or [None])
            self._calls_left = self._chance.randint(1, self._chance.choice([2, 10, 60, 400]))
            self._changed.notify_all()

    def _wait(self):
        with self._changed:
            # The one whose turn it is may be waiting for a lock of Python's that this one holds.
            self._changed.wait_for(lambda: self._running == self._own.number, timeout=10)


def _is_in_cached_property():
    """Python 3.11 holds a lock there."""
    return any(frame.f_code is cached_property.__get__.__code__ for frame, _ in traceback.walk_stack(None))
