"""Files on this machine, and the standard streams.

A file that is written inside a transaction is put back if that aborts. make would otherwise take it for current,
though the version that it was made from never came to be.
"""

import hashlib
import os
import stat
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import IO, Self

from sverify_cli.errors import Refused, UnreadableInput, UsageError
from sverify_cli.locations.location import Absent, Location, TreeLocation

STAGE_VARIABLE = "SVERIFY_TRANSACTION"
UNDO_DIRECTORY = "undo"
"""In a stage. For each file it has the `.path`, the `.old` file if there was one, and what we have `.written`."""

_stage: ContextVar[Path | None] = ContextVar("stage")


class LocalFile(TreeLocation):
    path: Path

    def __init__(self, label: str, path: Path) -> None:
        super().__init__(label)
        self.path = path

    def __truediv__(self, name: str) -> Self:
        return type(self)(str(self.path / name), self.path / name)

    @property
    def is_stream(self) -> bool:
        path = self.path
        names_a_descriptor = str(path.absolute()).startswith(("/dev/std", "/dev/fd/", "/proc/self/fd/"))
        return names_a_descriptor or (path.exists() and not path.is_file() and not path.is_dir())

    @property
    def is_directory(self) -> bool:
        return os.path.isdir(self.path)  # noqa: PTH112 (`Path.is_dir` raises for a name that is too long)

    def names(self) -> list[str]:
        return [path.name for path in self.path.iterdir()]

    def parents(self) -> list[Self]:
        return [type(self)(str(path), path) for path in self.path.resolve().parents]

    def reading(self) -> IO[bytes]:
        try:
            return self.path.open("rb")
        except OSError as error:
            failure = Absent if isinstance(error, FileNotFoundError) else UnreadableInput
            cure = f"Write sqlite:///{self} to choose a table" if "?table=" in self.label else "Check the path"
            raise failure(f"cannot read {self}: {error.strerror}.", hint=f"{cure}.") from None

    def files_inside(self) -> list[tuple[str, Location]] | None:
        if not self.is_directory:
            return None

        def fail(error: OSError) -> None:
            raise UnreadableInput(f"cannot read {error.filename}: {error.strerror}.", hint="Check its permissions.")

        found: list[tuple[str, Location]] = []
        visited = set()
        for directory, _, names in os.walk(self.path, onerror=fail, followlinks=True):
            if (real := Path(directory).resolve()) in visited:
                raise UnreadableInput(f"a link in {self} leads to {real} a second time.", hint="Remove the link.")
            visited.add(real)
            paths = (Path(directory, name) for name in names)
            found += [(path.relative_to(self.path).as_posix(), LocalFile(str(path), path)) for path in paths]
        return found

    def require_writable(self) -> None:
        if self.is_stream:
            return
        target = self.path.resolve()
        if target.is_dir():
            raise UsageError(f"cannot write {self}: it is a directory.", hint="Name a file.")
        if not target.parent.is_dir():
            raise UsageError(f"cannot write {self}: there is no directory {target.parent}.", hint="Create it first.")
        if ".sverify" in target.parent.parts:
            raise UsageError(f"cannot write {self}: it is inside a project's store.", hint="Name a file elsewhere.")

    @contextmanager
    def replacing(self) -> Iterator[IO[bytes]]:
        self.require_writable()
        if self.is_stream:
            with self.path.open("ab") as stream:
                yield stream
            return
        target = self.path.resolve()
        with _atomic_write(target) as file:
            if target.exists():
                os.fchmod(file.fileno(), stat.S_IMODE(target.stat().st_mode))
            yield file
            file.flush()
            _keep_for_undo(target, Path(file.name))

    def create(self, content: IO[bytes]) -> None:
        from shutil import copyfileobj

        self.path.parent.mkdir(exist_ok=True)
        with _atomic_write(self.path, exclusive=True) as file:
            copyfileobj(content, file)


@contextmanager
def _atomic_write(target: Path, *, exclusive: bool = False) -> Iterator[IO[bytes]]:
    """A file that takes the name `target` when the block ends well. Readers see the old one or the new, whole.

    If `exclusive`, an old one is a `FileExistsError`.
    """
    temporary = target.with_name(f".{target.name[:100]}.{os.urandom(4).hex()}.tmp")
    try:
        with temporary.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        (os.link if exclusive else os.replace)(temporary, target)
    finally:
        temporary.unlink(missing_ok=True)


class StandardStream(Location):
    """`-`: stdin to read, and stdout to write."""

    def __init__(self) -> None:
        super().__init__("stdin")

    @property
    def is_stream(self) -> bool:
        return True

    def reading(self) -> AbstractContextManager[IO[bytes]]:
        if sys.stdin is None or sys.stdin.isatty():
            raise UnreadableInput("'-' means standard input, but nothing is piped in.", hint="Pipe a file or name one.")
        return nullcontext(sys.stdin.buffer)

    @contextmanager
    def replacing(self) -> Iterator[IO[bytes]]:
        sys.stdout.flush()
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()


@contextmanager
def recording_undo(stage: Path | None) -> Iterator[None]:
    """In this stage, whichever the environment names. With None, what is written stays, as a report should."""
    token = _stage.set(stage)
    try:
        yield
    finally:
        _stage.reset(token)


def _keep_for_undo(target: Path, new: Path) -> None:
    """Call it just before the file `new` takes the place of `target`."""
    if (stage := _stage.get(Path(named) if (named := os.environ.get(STAGE_VARIABLE)) else None)) is None:
        return
    if not (stage / UNDO_DIRECTORY).is_dir():
        raise transaction_ended()
    from shutil import copy

    kept = stage / UNDO_DIRECTORY / hashlib.sha256(os.fsencode(target)).hexdigest()
    if not kept.with_suffix(".path").is_symlink():
        if target.exists():
            try:
                kept.with_suffix(".old").hardlink_to(target)
            except OSError:
                copy(target, kept.with_suffix(".old"))
        with suppress(FileExistsError):
            kept.with_suffix(".path").symlink_to(target)
    with kept.with_suffix(".written").open("a") as written:
        print(_identity(new), file=written)


def put_back(stage: Path, *, unless_written_since: bool) -> None:
    """Each gets a new time, so that whatever other programs have made from it is made again."""
    from shutil import move

    for link in (stage / UNDO_DIRECTORY).glob("*.path"):
        target, old = link.readlink(), link.with_suffix(".old")
        with suppress(FileNotFoundError):
            if unless_written_since and _identity(target) not in link.with_suffix(".written").read_text().split():
                continue
            if old.exists():
                move(old, target)
                target.touch()
            else:
                target.unlink()
        link.unlink()


def transaction_ended() -> Refused:
    return Refused(
        "the transaction that this was started in has ended.",
        "transaction-ended",
        hint=f"Have its command wait for all that it starts. Outside a transaction, unset {STAGE_VARIABLE}.",
    )


def _identity(path: Path) -> str:
    found = path.stat()
    return f"{found.st_ino}:{found.st_size}:{found.st_mtime_ns}"
