"""What the log says of a table. None of it needs pyarrow."""

from collections.abc import Iterator
from dataclasses import dataclass
from heapq import merge
from operator import attrgetter
from typing import Any, Literal, Self

from sverify_cli.store.entry import Entry, Input, Operation
from sverify_cli.store.log import DiskLog, Kept
from sverify_cli.words import Policy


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
    sql: str | None = None
    """A view's whole SQL file, unless the first release made this version."""

    @classmethod
    def of(cls, name: str, entry: Entry) -> Self:
        """The description of a log entry."""
        contents = entry.contents
        return cls(
            name,
            entry.version,
            entry.kind,
            contents.digest,
            contents.rows,
            contents.schema,
            entry.on_violation,
            entry.table_id,
            entry.read_options,
        )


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

    @classmethod
    def of(cls, entry: Entry, kept: Kept) -> Self:
        """The description of a log entry."""
        return cls(
            entry.version,
            entry.time,
            entry.as_of or entry.time,
            entry.operation,
            entry.inserted,
            entry.deleted,
            entry.schema_change,
            entry.message,
            entry.contents.rows,
            entry.contents.digest,
            not kept.has(entry.version),
            entry.accepted,
            entry.updated,
            entry.user,
            entry.made_from,
        )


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


def with_deliveries(log: DiskLog, newest: Entry) -> Iterator[VersionDescription | DeliveryDescription]:
    """Newest first, from the deliveries that came while `newest` was the current version."""
    from sverify_cli.store.journal import Event, events

    kept = log.kept()
    records: Iterator[Entry | Event] = merge(
        events(log), log.newest_first(newest), key=attrgetter("sequence"), reverse=True
    )
    for each in records:
        if isinstance(each, Entry):
            yield VersionDescription.of(each, kept)
        elif each.sequence <= newest.sequence:
            as_of = each.as_of or each.time
            yield DeliveryDescription(
                each.status, each.time, as_of, each.operation, each.user, each.read_from, each.code
            )
