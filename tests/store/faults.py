"""Watching and failing the store's file-system calls."""

import errno
import os
from pathlib import Path

CALLS = {"open", "write", "fsync", "replace", "link", "mkdir", "unlink", "rmdir", "lstat", "listdir"}


class Killed(BaseException):
    """The end of the process: nothing after it reaches the disk, not even cleanup."""


class FileSystem:
    """Stands in for `os` inside `store.fs`."""

    def __init__(self, fail_at=None, how=None, hard_links=True):
        self.calls = []
        self._fail_at, self._how, self._hard_links = fail_at, how, hard_links
        self._paths = {}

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
        if name == "link" and not self._hard_links:
            raise OSError(errno.EPERM, "Operation not permitted")
        if len(self.calls) == self._fail_at:
            if name == "write":
                real(arguments[0], arguments[1][: len(arguments[1]) // 2])
            raise {
                "full disk": OSError(errno.ENOSPC, "No space left on device"),
                "ctrl-c": KeyboardInterrupt(),
                "kill": Killed(),
            }[self._how]
        if self._how == "kill" and len(self.calls) > self._fail_at:
            raise Killed
