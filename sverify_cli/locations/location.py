"""What every kind of location can do, and the optional packages that some need."""

from __future__ import annotations

import os
import re
import shlex
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from importlib.util import find_spec
from pathlib import Path
from typing import IO, TYPE_CHECKING, NoReturn, Self

from sverify_cli.errors import UnreadableInput, UsageError

if TYPE_CHECKING:
    from sverify_cli.rows.stream import Stream


class Absent(UnreadableInput):
    """Nothing is at a location that was to be read."""


class Location(ABC):
    """A place that a user has named. `locate` makes one."""

    path: Path | None = None
    """Where it is on this machine's file system, if it is there."""
    modified: int | None = None
    """Of an object in a bucket that has been read: when it was written, in nanoseconds."""

    def __init__(self, label: str) -> None:
        self.label = label

    def __str__(self) -> str:
        return self.label

    @property
    def is_stream(self) -> bool:
        """Whether its bytes pass once, so that it can be neither read again nor replaced."""
        return False

    @abstractmethod
    def reading(self) -> AbstractContextManager[IO[bytes]]:
        """Its bytes. Raises `Absent` if there is nothing there."""

    def files_inside(self) -> list[tuple[str, Location]] | None:
        """If it is a directory, every file at any depth, with its path from here."""
        return None

    def require_writable(self) -> None:  # noqa: B027
        """Lets a command fail before it commits anything, rather than after."""

    def replacing(self) -> AbstractContextManager[IO[bytes]]:
        """A file that takes this place only once it is whole. A stream is written through."""
        self.require_writable()
        raise NotImplementedError

    def is_same(self, other: Location) -> bool:
        """Whether writing one would overwrite the other. Devices such as /dev/null take any number of writers."""
        if self.path is None or other.path is None:
            return (type(self), self.label) == (type(other), other.label)
        return not self.is_stream and self.path.resolve() == other.path.resolve()

    def holds(self, other: Location) -> bool:
        """Whether `other` is inside it, at any depth."""
        return bool(self.path and other.path and self.path.resolve() in other.path.resolve().parents)

    def held_now(self, most: int) -> bytes:
        """The start of what `replacing` would overwrite."""
        if self.is_stream:
            return b""
        try:
            with self.reading() as file:
                return file.read(most)
        except Absent:
            return b""

    def tail(self, most: int) -> bytes:
        """Its last bytes. Not for a stream."""
        with self.reading() as file:
            file.seek(max(file.seek(0, os.SEEK_END) - most, 0))
            return file.read(most)

    def write(self, content: bytes) -> None:
        with self.replacing() as file:
            file.write(content)


class TableLocation(Location):
    """A place that holds rows, and no bytes that could be read or replaced."""

    kind: str

    def reading(self) -> NoReturn:
        raise UnreadableInput(f"{self} is {self.kind}, and a file is needed here.", hint="Name a file.")

    def require_writable(self) -> NoReturn:
        raise UsageError(f"{self} is {self.kind}, which only `sverify-cli publish` writes.", hint="Name a file here.")


class TreeLocation(Location):
    """A place among named files and directories, on this machine or in a bucket. A lake table needs one."""

    @property
    def name(self) -> str:
        """Its own, in the nearest of `parents`."""
        return self.path.resolve().name if self.path else self.label.rpartition("/")[2]

    @abstractmethod
    def __truediv__(self, name: str) -> Self:
        """The place at a relative path from here."""

    @property
    @abstractmethod
    def is_directory(self) -> bool: ...

    @abstractmethod
    def names(self) -> list[str]:
        """The names of the files and directories directly in this directory."""

    @abstractmethod
    def parents(self) -> list[Self]:
        """The directories that it is in, nearest first."""

    @abstractmethod
    def create(self, content: IO[bytes]) -> None:
        """Make the file appear whole, or raise `FileExistsError`. Of several who try at once, one succeeds."""


class CatalogTable(TableLocation):
    """An Iceberg table by its name. The catalog's address and credentials are in pyiceberg's configuration."""

    kind = "an Iceberg table"

    def __init__(self, url: str) -> None:
        if not (parts := re.fullmatch(r"(?i:iceberg)://([\w-]+)/([\w $-]+(?:\.[\w $-]+)+)", url)):
            raise UsageError(  # The URL is not repeated, as a wrong one may hold a password.
                "an Iceberg URL is iceberg://CATALOG/NAMESPACE.TABLE, with no host, login or parameter.",
                hint="CATALOG is a name in pyiceberg's configuration, such as ~/.pyiceberg.yaml.",
            )
        super().__init__(url)
        self.catalog, self.identifier = parts[1], tuple(parts[2].split("."))


class Snapshot(TableLocation):
    """A table that has been opened at one version, so that every pass streams the same rows."""

    kind = "a lake table"

    def __init__(self, place: Location, version: str, stream: Callable[[], Stream], estimated_rows: int) -> None:
        super().__init__(place.label)
        self.path, self.stream, self.estimated_rows = place.path, stream, estimated_rows
        self.name = f"{place}, {version}"


def require_extra(extra: str, package: str) -> None:
    if find_spec(package) is None:
        raise missing_extra(extra, f"this needs the {package} package.")


def missing_extra(extra: str, why: str) -> UsageError:
    """The command names this very Python, since the `pip` on the path may belong to another."""
    command = f"{shlex.quote(sys.executable)} -m pip install 'sverify-cli[{extra}]'"
    return UsageError(why, "missing-extra", hint=f"Install the extra '{extra}': {command}")
