"""One transaction in a database: what SQLite and PostgreSQL each have to provide, and what they share."""

import hashlib
import itertools
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, NamedTuple

import pyarrow as pa

from sverify_cli.errors import Refused
from sverify_cli.locations.location import Database
from sverify_cli.rows.types import ConversionError, type_name
from sverify_cli.values.readings import Candidates
from sverify_cli.values.render import Unrenderable
from sverify_cli.words import quoted

OWN_NAME = r"sverify_[0-9a-f]{16}"


class TableName(NamedTuple):
    name: str
    schema: str | None = None

    @property
    def sql(self) -> str:
        return ".".join(quoted(part) for part in (self.schema, self.name) if part is not None)

    def __str__(self) -> str:
        """As `--table` takes it."""
        if self.schema is None:
            return self.name
        return ".".join(quoted(part) if {".", '"'} & set(part) else part for part in (self.schema, self.name))

    def own_name(self, purpose: str) -> str:
        """For something of ours on the table. All indexes of a schema share one set of names."""
        return "sverify_" + hashlib.sha256(f"{self.name}\0{purpose}".encode()).hexdigest()[:16]


class Constraint(NamedTuple):
    """A check or a unique index. Its name follows from its definition, so one that is there by name is right."""

    name: str
    definition: str
    rule: str
    columns: Sequence[str] = ()


class Shape(NamedTuple):
    """A table as it should be. With a key, the first index is the key's."""

    table: TableName
    columns: Mapping[str, str]
    key: list[str]
    not_null: Collection[str]
    checks: Sequence[Constraint]
    indexes: Sequence[Constraint]


@dataclass(frozen=True)
class Description:
    """A table as it is. One that is not there has no columns."""

    columns: dict[str, str] = field(default_factory=dict)
    """The declared types, by name."""
    not_null: Collection[str] = ()
    own_checks: Collection[str] = ()
    indexes: Collection[str] = ()
    needed_indexes: Collection[str] = ()
    """Those that a user's constraint, replication or clustering rests on."""
    has_triggers: bool = False
    """Whether a user's code runs when rows are written."""
    is_watched: bool = False
    """Whether our trigger is in place and enabled."""
    cascades: Sequence[tuple[str, list[str]]] = ()
    """For each foreign key with an ON DELETE action, its own table and the columns that it refers to."""
    hides_rows: bool = False
    """Whether row-level security stands between us and the table."""
    may_read: bool = True

    @property
    def own_indexes(self) -> dict[str, str]:
        """For the name of each of our indexes, what it is called here. See `add_indexes`."""
        return {own[1]: name for name in self.indexes if (own := re.fullmatch(rf"({OWN_NAME})(_\d+)?", name))}


class ReadColumn(NamedTuple):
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
    row_addresses: ClassVar[Sequence[str]]
    """Names of the hidden column that tells copies of a row apart."""
    limits: ClassVar[str]
    """Which values it cannot hold."""
    declared_type: Callable[[pa.DataType], str]
    """How a column of one of our types is declared, spelled as `describe` gives it."""
    database: Database

    @abstractmethod
    def run(self, sql: str) -> Any:
        """Run one statement, and give the driver's cursor."""

    @abstractmethod
    def resolve(self, typed: str) -> TableName:
        """The table that `--table` means, or the one that it would create."""

    @abstractmethod
    def tables(self) -> list[TableName]:
        """Every table and view that is not the database's own."""

    @abstractmethod
    def describe(self, table: TableName) -> Description: ...

    @abstractmethod
    def is_taken(self, name: TableName) -> bool:
        """Whether a table, an index or anything else of their kind has this name."""

    def hold(self, query: str) -> None:  # noqa: B027
        """For a reader: wait for whoever is reloading or altering a query's tables, and see them as they are then."""

    @abstractmethod
    def read(self, query: str, published: Mapping[str, pa.DataType], keep: Callable[..., None]) -> list[ReadColumn]:
        """Hands `keep` lists of columns, as text. `published` has the types that we wrote columns from."""

    @abstractmethod
    def lock(self, table: TableName) -> None:
        """Keep other writers from a table until the transaction ends, whether or not it exists."""

    @abstractmethod
    def reshaping(self, shape: Shape, was_not_null: Collection[str]) -> AbstractContextManager[int]:
        """Around the writing of rows: gives a table its columns before, and its constraints after.

        What users have attached to it stays. Where that takes an empty table, it deletes every row and says how many.
        """

    @abstractmethod
    def unique_definition(self, columns: Sequence[str], nullable: Collection[str]) -> str | None:
        """What follows `ON table` in a unique index that takes NULLs as equal, if there can be one."""

    @abstractmethod
    def agree(self, columns: Mapping[str, str], with_nulls: Collection[str]) -> str:
        """SQL that suits a join, for rows `t` and `s` being equal, NULLs included. `s` has those only `with_nulls`."""

    @abstractmethod
    def insert(self, table: TableName, columns: Sequence[str], batches: Iterable[pa.RecordBatch]) -> None: ...

    @abstractmethod
    def watch(self, table: TableName, ledger: TableName, assignment: str) -> None:
        """Have a trigger make an assignment in the table's row of the ledger, whenever a row is inserted or updated."""

    @abstractmethod
    def pause_watching(self, table: TableName) -> None:
        """Spare this transaction's own writes the cost of that trigger. It may have to be made again afterwards."""

    def count(self, rows: str) -> int:
        """How many rows follow FROM."""
        return int(self.run(f"SELECT count(*) FROM {rows}").fetchall()[0][0])

    def has_rows(self, table: TableName) -> bool:
        return bool(self.run(f"SELECT 1 FROM {table.sql} LIMIT 1").fetchall())

    def create(self, table: TableName, columns: Mapping[str, str], kind: str = "TABLE") -> None:
        self.run(f"CREATE {kind} {table.sql} ({', '.join(f'{quoted(name)} {columns[name]}' for name in columns)})")

    def add_indexes(self, table: TableName, indexes: Sequence[Constraint]) -> None:
        """Those that are missing. A table that was renamed still has the names of its own, so these get a number."""
        present = self.describe(table).own_indexes
        for index in (index for index in indexes if index.name not in present):
            names = itertools.chain([index.name], (f"{index.name}_{number}" for number in itertools.count(2)))
            name = next(name for name in names if not self.is_taken(TableName(name, table.schema)))
            self.run(f"CREATE UNIQUE INDEX {name} ON {table.sql} {index.definition}")

    def drop_indexes(self, table: TableName, *, keep: Iterable[Constraint]) -> None:
        """Drop our other indexes, unless something of the user's rests on them."""
        present, kept = self.describe(table), {index.name for index in keep}
        for name, called in present.own_indexes.items():
            if name not in kept and called not in present.needed_indexes:
                self.run(f"DROP INDEX {TableName(called, table.schema).sql}")

    def _stored(self, batch: pa.RecordBatch, store: Callable[[pa.Array], Any]) -> list[Any]:
        columns = []
        for name, column in zip(batch.schema.names, batch.columns, strict=True):
            try:
                columns.append(store(column))
            except (ConversionError, Unrenderable):
                what = f"column {name!r} ({type_name(column.type)})"
                problem = f"{self.product} cannot hold {what} exactly: it takes {self.limits}."
                raise Refused(problem, "database-cannot-hold", hint="Publish a view that casts or drops it.") from None
        return columns
