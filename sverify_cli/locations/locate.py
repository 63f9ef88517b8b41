"""The one place that says what a word stands for: a standard stream, a path, a URL or a table."""

import os
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from sverify_cli.errors import UnreadableInput, UsageError
from sverify_cli.locations.database import SCHEMES, parse_database_url
from sverify_cli.locations.local import LocalFile, StandardStream
from sverify_cli.locations.location import CatalogTable, Location, TreeLocation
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
    if not (scheme := _URL.match(word)):
        return LocalFile(word, Path(word))
    if scheme[0].lower() == "file":
        return LocalFile(word, _path_in(word))
    if scheme[0].lower() == "s3":
        from sverify_cli.locations.s3 import StoredObject

        return StoredObject.at(word)
    if scheme[0].lower() == "iceberg":
        return CatalogTable(word)
    if scheme[0].lower() in SCHEMES:
        return parse_database_url(word)
    cure = "Write s3://" if scheme[0].lower() in ("s3a", "s3n") else "Copy the file here, or use a pipe and '-'"
    # The rest of a URL may hold a password.
    raise UnreadableInput(f"{scheme[0]}://... is a kind of URL that cannot be used.", hint=f"{cure}.")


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
    from urllib.parse import unquote

    parts = re.fullmatch(r"file:(?://(?:localhost)?|(?!//))(/.*)", url, re.IGNORECASE | re.DOTALL)
    if not parts:
        raise UnreadableInput(
            f"{url} names another host.", hint="A local file's URL has three slashes: file:///data/a.csv."
        )
    return Path(unquote(parts[1], errors="surrogateescape"))
