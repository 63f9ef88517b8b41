"""What every location can do, those that hold tables instead of bytes, and the optional packages that some need."""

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
from urllib.parse import quote

from sverify_cli.errors import Refused, UnreadableInput, UsageError

if TYPE_CHECKING:
    from sverify_cli.rows.bag import Stream

SQLITE_SIGNATURE = b"SQLite format 3\0"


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

    def read(self) -> bytes:
        with self.reading() as file:
            return file.read()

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


class Database(TableLocation):
    """A SQLite file or a PostgreSQL database, and perhaps one of its tables. Its label never holds a password."""

    kind = "a database"

    def __init__(self, name: str, address: Path | str, table: str | None = None) -> None:
        super().__init__(name if table is None else f"{name}, table {table}")
        self.name = name
        self.address = address
        """SQLite's file, or the URL that libpq is given."""
        self.table = table
        self.path = address if isinstance(address, Path) else None

    @property
    def url(self) -> str:
        """With the table, and with any password."""
        url = self.address if isinstance(self.address, str) else f"sqlite:///{quote(bytes(self.address))}"
        table = quote(self.table or "", errors="surrogateescape")
        return url if self.table is None else f"{url}{'&' if '?' in url else '?'}table={table}"

    def with_table(self, table: str | None) -> Database:
        """A table in the URL is the more particular, so it stays."""
        return self if self.table is not None else Database(self.name, self.address, table)

    def still_locked(self) -> Refused:
        return Refused(f"{self.name} is still locked by another process.", "lock-timeout", hint="Try again later.")

    def unreadable(self, reason: object, cure: str | None = None) -> UnreadableInput:
        hint = cure or "Check --table or --query, which is one SELECT."
        return UnreadableInput(f"cannot read {self}: {str(reason).rstrip('.')}.", hint=hint)

    def refusal(self, reason: object, cure: str | None = None) -> Refused:
        """Of a write, because of something in the database."""
        problem = f"{self.name} refused the change, and nothing was written: {str(reason).rstrip('.')}."
        hint = cure or "Remove what stands in the way there, or publish to another --table."
        return Refused(problem, "database-refused", hint=hint)

    def not_unique(self, reason: object) -> Refused:
        """Our rows satisfy our own indexes."""
        return self.refusal(
            reason,
            "If another writer edited the rows, pass --force. If the index or its constraint is your own, drop it for "
            "this publish: it also refuses two rows that swap their values.",
        )


def database_at(location: Location, table: str | None = None) -> Database | None:
    """The database that a URL names, or that a file on this machine is by its content."""
    if isinstance(location, Database):
        return location.with_table(table)
    try:
        if location.path and location.held_now(len(SQLITE_SIGNATURE)) == SQLITE_SIGNATURE:
            return Database(location.label, location.path, table)
    except (UnreadableInput, OSError):  # A directory, or a fault that whoever reads the file will report.
        pass
    return None


def is_wal_database(head: bytes) -> bool:
    return head.startswith(SQLITE_SIGNATURE) and head[18:20] == b"\2\2"


def require_extra(extra: str, package: str) -> None:
    if find_spec(package) is None:
        raise missing_extra(extra, f"this needs the {package} package.")


def missing_extra(extra: str, why: str) -> UsageError:
    """The command names this very Python, since the `pip` on the path may belong to another."""
    command = f"{shlex.quote(sys.executable)} -m pip install 'sverify-cli[{extra}]'"
    return UsageError(why, "missing-extra", hint=f"Install the extra '{extra}': {command}")
