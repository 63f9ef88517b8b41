"""Where `-o` writes."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from sverify_cli.errors import UsageError


def is_stream(path: Path) -> bool:
    """A FIFO or a device, which must be written through and not replaced."""
    names_a_descriptor = str(path.absolute()).startswith(("/dev/std", "/dev/fd/", "/proc/self/fd/"))
    return names_a_descriptor or (path.exists() and not path.is_file() and not path.is_dir())


def require_writable(path: Path) -> None:
    """Lets a command fail before it commits anything, rather than after."""
    if is_stream(path):
        return
    target = path.resolve()
    if target.is_dir():
        raise UsageError(f"cannot write {path}: it is a directory. Name a file.")
    if not target.parent.is_dir():
        raise UsageError(f"cannot write {path}: there is no directory {target.parent}. Create it first.")
    if ".sverify" in target.parent.parts:
        raise UsageError(f"cannot write {path}: it is inside a project's store. Name a file elsewhere.")


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` only once it is whole."""
    require_writable(path)
    if is_stream(path):
        with path.open("ab") as stream:
            yield stream
        return
    target = path.resolve()
    temporary = target.with_name(f".{target.name[:100]}.{os.urandom(4).hex()}.tmp")
    try:
        with temporary.open("xb") as file:
            if target.exists():
                temporary.chmod(stat.S_IMODE(target.stat().st_mode))
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)
