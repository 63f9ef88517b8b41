"""Bringing a database table's rows to those of a version, from the change or whole."""

from collections.abc import Sequence

import numpy as np

from sverify_cli.connectors.database.refusals import thwarted, would_cascade
from sverify_cli.connectors.database.row_writer import RowWriter
from sverify_cli.connectors.database.session import Session
from sverify_cli.connectors.database.shape import Constraint, Shape, column_list
from sverify_cli.operations.publish.decision import Edition, not_ours
from sverify_cli.rows.bag import Bag
from sverify_cli.rows.change import Change
from sverify_cli.rows.keyed import paired_rows

Counts = tuple[int, int, int]
"""Inserts, updates and deletes."""


class TableWriting:
    """The rows of one publish, into a table that has its columns already."""

    def __init__(self, session: Session, shape: Shape, key: Sequence[str], edition: Edition, *, has_rows: bool) -> None:
        self._session = session
        self._shape = shape
        self._edition = edition
        self._has_rows = has_rows
        self._added: set[str] = set()
        self._set_aside: set[str] = set()
        self._key = key if key and has_rows and self._index_key(key) else []
        self._writer = RowWriter(session, shape, self._key)

    def _index_key(self, key: Sequence[str]) -> bool:
        """False if the rows that are there now repeat the key, so that its index has to wait for ours."""
        session, table = self._session, self._shape.table
        if not session.has_index(table, index := self._shape.indexes[0]):
            if session.count(f"(SELECT 1 FROM {table.sql} GROUP BY {column_list(key)} HAVING count(*) > 1) AS twice"):
                return False
            session.add_index(table, index)
            self._added.add(index.name)
        return True

    def tighten(self) -> set[str]:
        """As `Session.tighten`. An index that was only dropped for the while is not new."""
        return (self._session.tighten(self._shape) | self._added) - self._set_aside

    def everything(self) -> Counts:
        """By key where there is one, so that foreign keys and triggers see only the rows that differ."""
        session, table, rows = self._session, self._shape.table, self._edition.rows
        if self._key:
            self._drop(self._indexes_beside_key())
            counts = self._writer.merge(rows)
            if session.count(table.sql) == len(rows):  # Others can repeat a key that has a NULL.
                self._finish()
                return counts
        deleted = self._writer.clear() if self._has_rows else 0
        self._writer.insert(rows)
        self._finish()
        return len(rows), 0, deleted

    def change(self, change: Change) -> Counts:
        """Each row that it deletes or updates must be there, just as it was published."""
        old, new = paired_rows(change.deletes, change.inserts, self._key) if self._key else (np.empty(0, int),) * 2
        before, deletes = _split(change.deletes, old)
        after, inserts = _split(change.inserts, new)
        for cascade in self._session.cascades(self._shape.table):
            if len(paired_rows(deletes, change.inserts, cascade.columns)[0]):
                raise would_cascade(self._session.database, self._shape.table, cascade)
        self._drop([index for index in self._indexes_beside_key() if self._hands_on(before, after, index)])
        found = self._writer.find(before) + self._writer.delete(deletes)
        if found != len(change.deletes) or self._writer.update(after) != len(after):
            raise not_ours(
                f"{self._session.database.name}, table {self._shape.table} was edited by another writer: it does not "
                f"hold all of the {len(change.deletes):,} row(s) that {self._edition} deletes or updates. "
                + "Or else one of its triggers keeps them as they are. " * self._writer.has_triggers
                + "`sverify-cli diff` compares it with ours."
            )
        self._writer.insert(inserts)
        if change:
            self._finish()
        return len(inserts), len(after), len(deletes)

    def _finish(self) -> None:
        """A statement's own count does not show what triggers do afterwards."""
        self._session.finish_triggers()
        wanted = len(self._edition.rows)
        if self._writer.has_triggers and (count := self._session.count(self._shape.table.sql)) != wanted:
            raise thwarted(self._session.database, f"left {count:,} of {wanted:,} row(s)")

    def _indexes_beside_key(self) -> list[Constraint]:
        return [index for index in self._shape.indexes if not set(self._key) <= set(index.columns)]

    def _hands_on(self, before: Bag, after: Bag, index: Constraint) -> bool:
        """Whether one row takes another's unique value. An index checks row by row, and may see both have it."""
        with_key = list(dict.fromkeys([*index.columns, *self._key]))
        return len(paired_rows(before, after, index.columns)[0]) > len(paired_rows(before, after, with_key)[0])

    def _drop(self, indexes: list[Constraint]) -> None:
        session, table = self._session, self._shape.table
        names = {
            each.name for each in indexes if session.has_index(table, each) and not session.is_built_on(table, each)
        }
        session.drop_indexes(table, names)
        self._set_aside |= names


def _split(rows: Bag, positions: np.ndarray) -> tuple[Bag, Bag]:
    is_chosen = np.zeros(len(rows), np.bool_)
    is_chosen[positions] = True
    return rows.select(np.flatnonzero(is_chosen)), rows.select(np.flatnonzero(~is_chosen))
