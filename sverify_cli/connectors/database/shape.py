"""What a database table is made of, besides its rows."""

import hashlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from sverify_cli.words import quoted

OWN_CONSTRAINT = r"sverify_[0-9a-f]{16}"
OWN_INDEX = rf"({OWN_CONSTRAINT})(?:_\d+)?"


@dataclass(frozen=True)
class TableName:
    """A table, as the database spells it."""

    name: str
    schema: str | None = None

    @property
    def sql(self) -> str:
        """Quoted for a statement."""
        return ".".join(quoted(part) for part in (self.schema, self.name) if part is not None)

    def __str__(self) -> str:
        """As `--table` takes it."""
        if self.schema is None:
            return self.name
        return ".".join(quoted(part) if {".", '"'} & set(part) else part for part in (self.schema, self.name))


@dataclass(frozen=True)
class Constraint:
    """A check or a unique index. Its name follows from its definition, so one that is there by name is right."""

    name: str
    definition: str
    rule: str
    """What it enforces, for people."""
    columns: tuple[str, ...] = ()

    @classmethod
    def on(cls, table: TableName, definition: str, rule: str, columns: Iterable[str] = ()) -> "Constraint":
        return cls(own_name(table, definition), definition, rule, tuple(columns))


@dataclass(frozen=True)
class Cascade:
    """A foreign key that deletes or changes its own rows when the row that they refer to is deleted."""

    child: str
    columns: Sequence[str]
    """Those that it refers to."""


@dataclass(frozen=True)
class TableShape:
    """A table as it should be."""

    table: TableName
    columns: Mapping[str, str]
    """The declared types, by name."""
    not_null: Collection[str]
    checks: Collection[Constraint]
    indexes: Sequence[Constraint]
    """With a key, the first is the key's."""


def own_name(table: TableName, purpose: str) -> str:
    """For something of ours on a table. The table enters it, because all indexes of a schema share one set of names."""
    digest = hashlib.sha256(f"{table.name}\0{purpose}".encode()).hexdigest()
    return f"sverify_{digest[:16]}"


def column_list(names: Iterable[str]) -> str:
    """Names, quoted for a statement."""
    return ", ".join(map(quoted, names))


def literal(text: str) -> str:
    """Text without a NUL, quoted for a statement."""
    return "'" + text.replace("'", "''") + "'"
