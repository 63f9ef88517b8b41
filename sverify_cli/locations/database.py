"""A database as a location. It holds tables and not bytes, and its label never holds a password."""

import re
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote, unquote

from sverify_cli.errors import Refused, UnreadableInput, UsageError
from sverify_cli.locations.location import Location, TableLocation, TreeLocation

SCHEMES = ("sqlite", "postgresql", "postgres")
SQLITE_SIGNATURE = b"SQLite format 3\0"
# Without its log, a copy of a SQLite file may lack commits or hold half a transaction. One that is not in use is empty,
# or starts with zeros.
_LOG_SIGNATURES = (b"\x37\x7f\x06", b"\xd9\xd5\x05")


class Database(TableLocation):
    """A SQLite file or a PostgreSQL database, and perhaps one of its tables."""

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

    def with_table(self, table: str | None) -> "Database":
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
                "the SQLite URL is malformed.",
                hint="Write sqlite:///relative.db or sqlite:////absolute.db, with no parameter but ?table=T.",
            )
        return Database(f"sqlite://{place}", Path(unquote(place[1:], errors="surrogateescape")), table)
    # libpq would take a piece of such a password for the host, call that, and quote it in its error.
    if "@" in re.sub(r"^[^/?@]*@", "", rest):
        raise UsageError(
            "the PostgreSQL URL is ambiguous.",
            hint="In a password or parameter, write '@' as %40, '/' as %2F and '?' as %3F.",
        )
    name = re.sub(r"^([^:@]*):[^@]*@", r"\1@", place)
    return Database(f"{scheme}://{name}", f"postgresql://{place}?{others}".removesuffix("?"), table)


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


def require_no_log(file: Location) -> None:
    """Refuses a file of a delivery if it is a log that is in use."""
    start = b""
    with suppress(UnreadableInput):  # A reader may have the right to one object alone.
        start = file.held_now(3) if file.label.endswith(("-wal", "-journal")) else b""
    if start in _LOG_SIGNATURES:
        raise UnreadableInput(
            f"{file} is the log of a SQLite database that was in use, and the two cannot be read together from here.",
            hint="Name the database by a path on this machine, or send a copy made by VACUUM INTO in place of both.",
        )


def require_none_beside(location: Location, head: bytes) -> None:
    """For a lone object, which is read from a copy."""
    if head.startswith(SQLITE_SIGNATURE) and isinstance(location, TreeLocation) and location.path is None:
        suffix = "-wal" if is_wal_database(head) else "-journal"
        require_no_log(location.parents()[0] / (location.name + suffix))
