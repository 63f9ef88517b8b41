"""The one place that says what a word stands for: a standard stream, a path, a URL or a table."""

import os
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

from sverify_cli.errors import UnreadableInput, UsageError
from sverify_cli.locations.local import LocalFile, StandardStream
from sverify_cli.locations.location import CatalogTable, Database, Location, TreeLocation
from sverify_cli.words import FilePath

STANDARD_STREAM = "-"
# `pathlib` makes `file:/x` of `file:///x`, and `s3:/x` of `s3://x`.
_URL = re.compile(r"[a-z][a-z0-9+.-]+(?=://)|(?:file|s3|iceberg|https?)(?=:/)", re.IGNORECASE)
# Not `host=web1/day=2`, which is a path through partitions.
_CONNECTION_STRING = re.compile(
    r"\s*(?:jdbc:|(?:\w[\w ]*=.*[\s;])?(?:password|pwd|dbname)\s*="
    r"|(?:host|hostaddr|port|user|service)\s*=[^=]*[\s;]\w+\s*=)",
    re.IGNORECASE | re.DOTALL,
)


def locate(given: FilePath) -> Location:
    word = os.fspath(given)
    if word == STANDARD_STREAM:
        return StandardStream()
    if _CONNECTION_STRING.match(word):  # Not repeated, as it may hold a password.
        raise UnreadableInput(
            "a database is named by a URL, not by a jdbc: or key=value connection string.",
            hint="Write postgresql://USER@HOST:PORT/DATABASE or sqlite:///FILE. Start a file of such a name with ./.",
        )
    if not (url := _URL.match(word)):
        return LocalFile(word, Path(word))
    scheme = url[0].lower()
    if scheme == "file":
        return LocalFile(word, _path_in(word))
    if scheme == "s3":
        from sverify_cli.locations.s3 import StoredObject

        return StoredObject.at(word)
    if scheme == "iceberg":
        return CatalogTable(word)
    if scheme in ("sqlite", "postgresql", "postgres"):
        return _database_in(word)
    cure = "Write s3://" if scheme in ("s3a", "s3n") else "Copy the file here, or use a pipe and '-'"
    # The rest of a URL may hold a password.
    raise UnreadableInput(f"{url[0]}://... is a kind of URL that cannot be used.", hint=f"{cure}.")


def locate_directory(given: FilePath, what: str) -> TreeLocation:
    """A directory or a prefix in a bucket, which need not exist yet."""
    if not isinstance(location := locate(given), TreeLocation):
        raise UsageError(
            f"{what} is a directory, on this machine or in a bucket.", hint="Give its path or its s3:// URL."
        )
    return location


def local_directory(given: FilePath, what: str) -> Path:
    """The path of a directory that need not exist yet."""
    try:
        path = locate(given).path
    except UnreadableInput:
        path = None
    if path is None:
        raise UsageError(f"{what} is a directory on this machine, not a URL or a stream.", hint="Give its path.")
    return path


def names_table(given: FilePath, tables: Collection[str]) -> bool:
    """Whether a word that may be a location or a table is the table."""
    word = os.fspath(given)
    if word.partition("@")[0] not in tables:
        return False
    if Path(word).exists():
        table = word if "@" in word else f"{word}@latest"
        raise UsageError(
            f"{word!r} is both a path and a table.", "ambiguous-location", hint=f"Write ./{word} or {table}."
        )
    return True


def require_stdin_once(words: Iterable[FilePath | None]) -> None:
    if sum(word is not None and os.fspath(word) == STANDARD_STREAM for word in words) > 1:
        raise UsageError("standard input can be read only once.", hint="Give '-' for one file at most.")


def require_not_input(output: Location, inputs: Iterable[FilePath], flag: str) -> None:
    for word in inputs:
        with suppress(UnreadableInput):  # Whoever reads it will say so, or, like Spark, knows more kinds of URL.
            if output.is_same(locate(word)):
                raise UsageError(f"{flag} would overwrite {output}, which is to be read.", hint="Name another file.")


def _path_in(url: str) -> Path:
    parts = re.fullmatch(r"file:(?://(?:localhost)?|(?!//))(/.*)", url, re.IGNORECASE | re.DOTALL)
    if not parts:
        raise UnreadableInput(
            f"{url} names another host.", hint="A local file's URL has three slashes: file:///data/a.csv."
        )
    return Path(unquote(parts[1], errors="surrogateescape"))


def _database_in(url: str) -> Database:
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
