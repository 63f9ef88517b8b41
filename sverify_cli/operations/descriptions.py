"""What the log says of a table. None of it needs pyarrow."""

from dataclasses import dataclass
from typing import Any, Literal, Self

from sverify_cli.store.entry import Entry, Operation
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

    @classmethod
    def of(cls, entry: Entry, oldest_kept: int) -> Self:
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
            entry.version < oldest_kept,
            entry.accepted,
        )
