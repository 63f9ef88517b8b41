"""The tables that names in SQL stand for."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from sverify_cli.errors import NotFound, suggestion

FindTable = Callable[[str], str | None]
"""The table that a name in SQL stands for, if there is one."""


class UnknownTable(NotFound):
    code = "no-table"

    def __init__(self, label: str, typed: str) -> None:
        super().__init__(f"{label}: no table {typed!r}.")
        self.typed = typed


def by_lower_case(tables: Iterable[str]) -> FindTable:
    """SQL names a table in any letter case. Of two that differ only in that, the later hides the earlier."""
    spellings = {table.lower(): table for table in tables}
    return lambda typed: spellings.get(typed.lower())


def found_table(typed: str, find_table: FindTable, label: str) -> str:
    if (name := find_table(typed)) is None:
        raise UnknownTable(label, typed)
    return name


@contextmanager
def suggesting_tables(tables: Iterable[str], advice: str) -> Iterator[None]:
    try:
        yield
    except UnknownTable as error:
        hint = suggestion(error.typed, tables).strip() or advice
        raise NotFound(error.problem, error.code, hint=f"{hint} A name with '-' or '@' needs double quotes.") from None
