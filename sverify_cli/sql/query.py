"""What a view needs of an engine."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from contextlib import ExitStack, contextmanager

import pyarrow as pa

from sverify_cli.errors import NotFound, UnreadableInput, UsageError, suggestion
from sverify_cli.rows.bag import Bag
from sverify_cli.rows.types import plain_schema, require_distinct_names
from sverify_cli.sql.errors import SqlError
from sverify_cli.sql.linearity import Linearity

# They need no brackets, so they look like columns.
CLOCKS = {"current_date", "current_time", "current_timestamp", "localtime", "localtimestamp"}
FindTable = Callable[[str], str | None]
"""The table that a name in SQL stands for, if there is one."""


class UnknownTable(NotFound):
    code = "no-table"

    def __init__(self, label: str, typed: str) -> None:
        super().__init__(f"{label}: no table {typed!r}.")
        self.typed = typed


class Plan(ExitStack, ABC):
    """A query bound to its tables' schemas, to run on any rows put in their place. Close it to free temporary files."""

    schema: pa.Schema
    occurrences: list[str]
    """The table of each place where the query reads one."""
    untested: Sequence[str] = ()
    """The constructs that the engine is not known to answer rightly."""
    is_repaired = False
    """Whether the first release, which ran the query as it was typed, may have got other rows."""
    ordered_columns: Set[str] = frozenset()
    """The names, in lower case, of the columns that it sorts or compares by size."""

    @property
    @abstractmethod
    def linearity(self) -> Linearity: ...

    @abstractmethod
    def run(self, tables: Mapping[str, Bag]) -> Iterator[pa.RecordBatch]: ...

    @abstractmethod
    def run_occurrences(self, rows: Sequence[Bag]) -> Iterator[pa.RecordBatch]:
        """Run with its own rows in place of each occurrence. Only for a query that is linear in some."""


class Query(ABC):
    """One parsed query whose rows follow from those of its tables alone. `label` starts every message about it."""

    occurrences: list[str]

    @abstractmethod
    def plan(self, schemas: Mapping[str, pa.Schema]) -> Plan: ...


def found_table(typed: str, find_table: FindTable, label: str) -> str:
    if (name := find_table(typed)) is None:
        raise UnknownTable(label, typed)
    return name


def volatile(label: str, what: str) -> UsageError:
    return UsageError(
        f"{label}: {what} changes from run to run, so the input versions would not determine the rows. "
        "Keep the value in a source, and join that.",
        "volatile-query",
    )


def storable(result: pa.Schema, label: str) -> pa.Schema:
    try:
        require_distinct_names(result.names, "its result")
        return plain_schema(result)
    except UnreadableInput as error:
        raise SqlError(f"{label}: {error} Use AS or CAST in the query.") from None


def by_lower_case(tables: Iterable[str]) -> FindTable:
    """SQL names a table in any letter case. Of two that differ only in that, the later hides the earlier."""
    spellings = {table.lower(): table for table in tables}
    return lambda typed: spellings.get(typed.lower())


@contextmanager
def suggesting_tables(tables: Iterable[str], advice: str) -> Iterator[None]:
    try:
        yield
    except UnknownTable as error:
        hint = suggestion(error.typed, tables) or f" {advice}"
        raise NotFound(f"{error}{hint} A name with '-' or '@' needs double quotes.", error.code) from None
