"""What the log says of a table. None of it needs pyarrow."""

from collections.abc import Iterator
from dataclasses import dataclass
from heapq import merge
from operator import attrgetter
from typing import Any, Literal, TypeVar

from sverify_cli.store.directory import ProjectDirectory
from sverify_cli.store.entry import Entry, Input, Operation
from sverify_cli.store.log import DiskLog, Kept
from sverify_cli.words import Policy

_Description = TypeVar("_Description")


@dataclass(frozen=True)
class TableDescription:
    """One version of a source or a view, as `source show` gives it."""

    name: str
    version: int
    kind: Literal["source", "view"]
    digest: str
    rows: int
    schema: list[dict[str, str]]
    """Each column's `name` and `type`."""
    on_violation: Policy | None
    table_id: str
    read_options: dict[str, Any]
    sql: str | None
    """A view's whole SQL file, unless the first release made this version."""


@dataclass(frozen=True)
class VersionDescription:
    """One line of `log`."""

    version: int
    time: str
    as_of: str
    operation: Operation
    inserted: int
    deleted: int
    schema_change: str | None
    message: str | None
    rows: int
    digest: str
    collected: bool
    """Whether `gc` has removed its rows."""
    accepted: list[str]
    """The guards that `--accept` overrode."""
    updated: int | None
    """How many of the deletes and inserts pair up by the key. None without one."""
    user: str | None
    """None for a version of a release that did not record it."""
    inputs: list[Input] | None
    """The `name`, `bytes` and `sha256` of each. None for a version of a release that did not record them."""
    status: Literal["committed"] = "committed"


@dataclass(frozen=True)
class DeliveryDescription:
    """A line of `log --all` for a delivery that made no version."""

    status: Literal["refused", "unchanged"]
    time: str
    as_of: str
    operation: Operation
    user: str
    inputs: list[Input]
    code: str | None
    """That of the error, if it was refused."""
    version: None = None


def describe(project: ProjectDirectory, name: str, entry: Entry) -> TableDescription:
    text = None
    if entry.kind == "view":
        from sverify_cli.store.journal import text_of

        text = text_of(project, name, entry)
    return _filled(TableDescription, entry, entry.contents, name=name, kind=entry.kind, sql=text and text.sql)


def versions(log: DiskLog, newest: Entry) -> Iterator[VersionDescription]:
    kept = log.kept()
    return (_version(entry, kept) for entry in log.newest_first(newest))


def deliveries(log: DiskLog, newest: Entry) -> Iterator[VersionDescription | DeliveryDescription]:
    """Newest first, from the deliveries that came while `newest` was the current version."""
    from sverify_cli.store.journal import Event, events

    kept = log.kept()
    records: list[Iterator[Entry | Event]] = [events(log), log.newest_first(newest)]
    for each in merge(*records, key=attrgetter("sequence"), reverse=True):
        if isinstance(each, Entry):
            yield _version(each, kept)
        elif each.sequence <= newest.sequence:
            yield _filled(DeliveryDescription, each, as_of=each.as_of or each.time, inputs=each.read_from)


def _version(entry: Entry, kept: Kept) -> VersionDescription:
    as_of, collected = entry.as_of or entry.time, not kept.has(entry.version)
    return _filled(VersionDescription, entry, entry.contents, as_of=as_of, collected=collected, inputs=entry.made_from)


def _filled(kind: type[_Description], /, *records: object, **own: object) -> _Description:
    """A field that is not among `own` is that of the same name in one of the records."""
    copied = {name: value for each in records for name, value in vars(each).items() if name in kind.__annotations__}
    return kind(**copied | own)
