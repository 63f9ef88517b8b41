"""A database as a location. It holds tables and not bytes, and its label never holds a password."""

import re
from pathlib import Path
from typing import NoReturn
from urllib.parse import quote, unquote

from sverify_cli.errors import UnreadableInput, UsageError
from sverify_cli.locations.location import Location

SCHEMES = ("sqlite", "postgresql", "postgres")
SQLITE_SIGNATURE = b"SQLite format 3\0"


class Database(Location):
    """A SQLite file or a PostgreSQL database, and perhaps one of its tables."""

    def __init__(self, name: str, address: Path | str, table: str | None = None) -> None:
        super().__init__(name if table is None else f"{name}, table {table}")
        self.name = name
        self.address = address
        """SQLite's file, or the URL that libpq is given."""
        self.table = table

    @property
    def path(self) -> Path | None:
        return self.address if isinstance(self.address, Path) else None

    @property
    def url(self) -> str:
        """With the table, and with any password."""
        url = self.address if isinstance(self.address, str) else f"sqlite:///{quote(bytes(self.address))}"
        table = quote(self.table or "", errors="surrogateescape")
        return url if self.table is None else f"{url}{'&' if '?' in url else '?'}table={table}"

    @property
    def is_stream(self) -> bool:
        return False

    def reading(self) -> NoReturn:
        raise UnreadableInput(f"{self.name} is a database, and a file is needed here. Name a file.")

    def require_writable(self) -> NoReturn:
        raise UsageError(f"{self.name} is a database, which only `sverify-cli publish` writes. Name a file here.")

    def replacing(self) -> NoReturn:
        self.require_writable()

    def with_table(self, table: str | None) -> "Database":
        """A table in the URL is the more particular, so it stays."""
        return self if self.table is not None else Database(self.name, self.address, table)


def parse_database_url(url: str) -> Database:
    """`?table=T` is ours. Any other parameter is libpq's."""
    scheme, _, rest = url.partition("://")
    place, _, query = rest.partition("?")
    pairs = [pair for pair in query.split("&") if pair]
    table = next((unquote(pair.removeprefix("table=")) for pair in pairs if pair.startswith("table=")), None)
    others = "&".join(pair for pair in pairs if not pair.startswith("table="))
    if scheme.lower() == "sqlite":
        if not re.match("/.", place) or others:
            raise UsageError(
                "a SQLite URL is sqlite:///relative.db or sqlite:////absolute.db, and takes no parameter but ?table=T."
            )
        return Database(f"sqlite://{place}", Path(unquote(place[1:], errors="surrogateescape")), table)
    # libpq would take a piece of such a password for the host, call that, and quote it in its error.
    if "@" in re.sub(r"^[^/?@]*@", "", rest):
        raise UsageError(
            "the PostgreSQL URL is ambiguous. In a password or parameter, write '@' as %40, '/' as %2F and '?' as %3F."
        )
    name = re.sub(r"^([^:@]*):[^@]*@", r"\1@", place)
    return Database(f"{scheme}://{name}", f"postgresql://{place}{'?' * bool(others)}{others}", table)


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
