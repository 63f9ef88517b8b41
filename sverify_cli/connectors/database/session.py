"""One transaction in a database: what SQLite and PostgreSQL each have to provide, and how they refuse a write."""

import itertools
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Protocol

import pyarrow as pa

from sverify_cli.connectors.database.shape import OWN_INDEX, Cascade, Constraint, TableName, TableShape
from sverify_cli.errors import Refused
from sverify_cli.locations.database import Database
from sverify_cli.rows.types import ConversionError, type_name
from sverify_cli.values.readings import Candidates
from sverify_cli.values.render import Unrenderable
from sverify_cli.words import quoted

IN_THE_WAY = "Remove what stands in the way there, or publish to another --table."
ONLY_TABLES = "Only an ordinary table can be published to: choose another --table."


class Cursor(Protocol):
    """The outcome of a statement."""

    @property
    def rowcount(self) -> int: ...

    def fetchall(self) -> list[Any]: ...


@dataclass(frozen=True)
class ReadColumn:
    """A column whose values were read as text, and the types that they may have, the best first."""

    name: str
    declared: str
    candidates: Candidates
    has_fractions: bool = True
    """Whether a value such as 1.234 may be a number of the database's, and not text."""


class DatabaseSession(ABC):
    """Statements are plain text: every name in them is `quoted`, and every value a `literal`."""

    product: ClassVar[str]
    dialect: ClassVar[Literal["sqlite", "postgresql"]]
    true: ClassVar[str]
    limits: ClassVar[str]
    """Which values it cannot hold."""
    any_index_serves_a_key: ClassVar[bool] = False
    """Whether a unique index that takes NULLs as equal also finds rows, and lets a foreign key refer to it."""

    def __init__(self, database: Database) -> None:
        self.database = database

    @abstractmethod
    def run(self, sql: str) -> Cursor:
        """Run one statement."""

    @abstractmethod
    def resolve(self, typed: str) -> TableName:
        """The table that `--table` means, or the one that it would create."""

    @abstractmethod
    def tables(self) -> list[TableName]:
        """Every table and view that is not the database's own."""

    @abstractmethod
    def columns(self, table: TableName) -> dict[str, str] | None:
        """The declared types by name, or None if there is no such table."""

    def may_read(self, table: TableName) -> bool:
        """Whether a table is there, and open to us."""
        return self.columns(table) is not None

    @abstractmethod
    def read(
        self, query: str, published: Mapping[str, pa.DataType], keep: Callable[[list[pa.Array]], None]
    ) -> list[ReadColumn]:
        """Hands the rows to `keep` as columns of text. `published` has the types that we wrote columns from."""

    @abstractmethod
    def declared_type(self, kind: pa.DataType) -> str:
        """How a column of one of our types is declared, spelled as `columns` gives it."""

    @abstractmethod
    def unique_definition(self, columns: Sequence[str], nullable: Collection[str]) -> str | None:
        """What follows `ON table` in a unique index that takes NULLs as equal, if there can be one."""

    @abstractmethod
    def agree(self, left: Sequence[str], right: Sequence[str], declared: Sequence[str], nulls: Sequence[bool]) -> str:
        """SQL for two rows being equal, NULLs included, that suits a join. `nulls` says where `right` has any."""

    @abstractmethod
    def among(self, column: str, declared: str, values: str) -> str | None:
        """SQL for a column having one of a query's few values, none NULL or nested, if that is quicker than a join."""

    @abstractmethod
    def row_address(self, columns: Collection[str]) -> str:
        """The hidden column that tells copies of a row apart."""

    @abstractmethod
    def lock(self, table: TableName) -> None:
        """Keep other writers from a table until the transaction ends, whether or not it exists."""

    @abstractmethod
    def loosen(self, shape: TableShape, was_not_null: Collection[str]) -> int:
        """Give a table its columns, and take away our constraints that it should not have.

        Where that takes an empty table, it deletes every row. Returns how many it deleted.
        """

    @abstractmethod
    def tighten(self, shape: TableShape) -> set[str]:
        """Add the constraints that are missing. Returns all new ones: their names, or for NOT NULL the column's."""

    @abstractmethod
    def index_names(self, table: TableName) -> list[str]:
        """Those of all indexes on a table."""

    @abstractmethod
    def is_taken(self, name: TableName) -> bool:
        """Whether a table, an index or anything else of their kind has this name."""

    @abstractmethod
    def has_triggers(self, table: TableName) -> bool:
        """Whether a user's code runs when rows are written."""

    @abstractmethod
    def watch(self, table: TableName, ledger: TableName, assignment: str) -> None:
        """Have a trigger make an assignment in the table's row of the ledger, whenever a row is inserted or updated."""

    @abstractmethod
    def is_watched(self, table: TableName) -> bool:
        """Whether that trigger is in place and enabled."""

    @abstractmethod
    def pause_watching(self, table: TableName) -> None:
        """Spare this transaction's own writes the cost of that trigger. It may have to be made again afterwards."""

    @abstractmethod
    def insert(self, table: TableName, columns: Sequence[str], batches: Iterable[pa.RecordBatch]) -> None:
        """Add rows, whose columns go by position."""

    def finish_triggers(self) -> None:  # noqa: B027
        """Run those that would wait for the commit, the checks of foreign keys among them."""

    def hold(self, query: str) -> None:  # noqa: B027
        """For a reader: wait for whoever is reloading or altering a query's tables, and see them as they are then."""

    def hides_rows(self, table: TableName) -> bool:
        """Whether row-level security stands between us and the table."""
        return False

    def cascades(self, table: TableName) -> list[Cascade]:
        """The foreign keys that a delete from the table would set off."""
        return []

    @abstractmethod
    def keeping_attachments(self, table: TableName) -> AbstractContextManager[None]:
        """Around the writing of a table: keeps what users have attached to it, where the database would not."""

    def clear(self, table: TableName) -> int:
        """Delete every row, and count them. After a TRUNCATE, a reader in mid-transaction would see an empty table."""
        if (cascades := self.cascades(table)) and self.count(table.sql):
            raise would_cascade(self.database, table, cascades[0])
        return self.run(f"DELETE FROM {table.sql}").rowcount

    def own_indexes(self, table: TableName) -> dict[str, str]:
        """For the name of each of our indexes on a table, what it is called there."""
        return {own[1]: name for name in self.index_names(table) if (own := re.fullmatch(OWN_INDEX, name))}

    def has_index(self, table: TableName, index: Constraint) -> bool:
        """Whether one of our indexes is in place."""
        return index.name in self.own_indexes(table)

    def is_built_on(self, table: TableName, index: Constraint) -> bool:
        """Whether a user's constraint or replication needs one of our indexes at all times."""
        return False

    def add_index(self, table: TableName, index: Constraint) -> None:
        """Create a unique index. A table that was renamed still has the names of its indexes, so this gets a number."""
        names = itertools.chain([index.name], (f"{index.name}_{number}" for number in itertools.count(2)))
        name = next(name for name in names if not self.is_taken(TableName(name, table.schema)))
        self.run(f"CREATE UNIQUE INDEX {quoted(name)} ON {table.sql} {index.definition}")

    def index_drops(self, table: TableName, names: Collection[str]) -> list[str]:
        """The statements that drop those of our indexes with these names that are there."""
        called = self.own_indexes(table) if names else {}
        return [f"DROP INDEX {TableName(called[name], table.schema).sql}" for name in names if name in called]

    def drop_indexes(self, table: TableName, names: Collection[str]) -> None:
        """Run those statements."""
        for statement in self.index_drops(table, names):
            self.run(statement)

    def drop_other_indexes(self, shape: TableShape) -> None:
        """Drop those of our indexes that a table should not have."""
        self.drop_indexes(shape.table, self.own_indexes(shape.table).keys() - {index.name for index in shape.indexes})

    def count(self, rows: str) -> int:
        """How many rows follow FROM."""
        return int(self.run(f"SELECT count(*) FROM {rows}").fetchall()[0][0])

    def _stored(self, batch: pa.RecordBatch, store: Callable[[pa.Array], Any]) -> list[Any]:
        columns = []
        for field, column in zip(batch.schema, batch.columns, strict=True):
            try:
                columns.append(store(column))
            except (ConversionError, Unrenderable):
                raise Refused(
                    f"{self.product} cannot hold column {field.name!r} ({type_name(field.type)}) exactly: it takes "
                    f"{self.limits}.",
                    "database-cannot-hold",
                    hint="Publish a view that casts or drops the column.",
                ) from None
        return columns


def lock_timed_out(database: Database) -> Refused:
    """The failure to get a lock in time."""
    return Refused(f"{database.name} is still locked by another process.", "lock-timeout", hint="Try again later.")


def turned_down(database: Database, reason: object, cure: str = IN_THE_WAY) -> Refused:
    """The refusal of a write because of something in the database."""
    return Refused(
        f"{database.name} refused the change, and nothing was written: {str(reason).rstrip('.')}.",
        "database-refused",
        hint=cure,
    )


def not_unique(database: Database, reason: object) -> Refused:
    """The refusal by a unique index. Our rows satisfy ours, so there it is a foreign edit that stands in the way."""
    return turned_down(
        database,
        reason,
        "If another writer edited the rows, pass --force. If the index or its constraint is your own, "
        "drop it for this publish: it also refuses two rows that swap their values.",
    )


def would_cascade(database: Database, table: TableName, cascade: Cascade) -> Refused:
    """The refusal to delete a row and insert it again, when the rows that refer to it would not come back."""
    return turned_down(
        database,
        f"rows of {table} would be deleted and inserted again, which sets off the ON DELETE action of {cascade.child}.",
        f"With ({', '.join(cascade.columns)}) as --key, rows are updated in place. If that is the key already, drop "
        "the foreign key for this publish.",
    )


def thwarted(database: Database, what: str) -> Refused:
    """The refusal when a user's code in the database undoes what we write."""
    return turned_down(database, f"a trigger or a rule {what}.")
