"""Bringing a database table's rows to those of a version, from the change or whole.

Rows that must be found are loaded into a temporary table, and one statement joins the two.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import pyarrow as pa

from sverify_cli.connectors.base import VersionToPublish, not_ours
from sverify_cli.connectors.database.session import DatabaseSession, thwarted, turned_down, would_cascade
from sverify_cli.connectors.database.shape import Constraint, TableName, TableShape, column_list
from sverify_cli.events import progress
from sverify_cli.rows.bag import Bag
from sverify_cli.rows.buffers import is_nested
from sverify_cli.rows.change import Change
from sverify_cli.rows.hashes import encode_rows
from sverify_cli.rows.keyed import paired_rows
from sverify_cli.rows.layout import regrouped
from sverify_cli.words import quoted

Counts = tuple[int, int, int]
"""Inserts, updates and deletes."""
STAGE = "sverify_stage"
_ROWS_SENT = 1 << 14  # Few, so that the database is at work while the next are read.


class TableWriting:
    """The rows of one publish, into a table that has its columns already."""

    def __init__(
        self,
        session: DatabaseSession,
        shape: TableShape,
        key: Sequence[str],
        version: VersionToPublish,
        *,
        has_rows: bool,
    ) -> None:
        self._session = session
        self._shape = shape
        self._version = version
        self._has_rows = has_rows
        self._added: set[str] = set()
        self._set_aside: set[str] = set()
        self._key = key if key and has_rows and self._index_key(key) else []
        self._writer = _RowWriter(session, shape, self._key)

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
        """As `DatabaseSession.tighten`. An index that was only dropped for the while is not new."""
        return (self._session.tighten(self._shape) | self._added) - self._set_aside

    def everything(self) -> Counts:
        """By key where there is one, so that foreign keys and triggers see only the rows that differ."""
        session, table, rows = self._session, self._shape.table, self._version.rows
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
            otherwise = " Or else one of its triggers keeps them as they are." if self._writer.has_triggers else ""
            raise not_ours(
                f"{self._session.database.name}, table {self._shape.table} was edited by another writer: it does not "
                f"hold all of the {len(change.deletes):,} row(s) that {self._version} deletes or updates.{otherwise}"
            )
        self._writer.insert(inserts)
        if change:
            self._finish()
        return len(inserts), len(after), len(deletes)

    def _finish(self) -> None:
        """A statement's own count does not show what triggers do afterwards."""
        self._session.finish_triggers()
        wanted = len(self._version.rows)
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


class _RowWriter:
    """In its statements, `t` is the table and `s` the staged rows. The `key` must have its index, if there is one."""

    def __init__(self, session: DatabaseSession, shape: TableShape, key: Sequence[str]) -> None:
        self._session = session
        self._table = shape.table
        self.has_triggers = session.has_triggers(shape.table)
        self._declared = shape.columns
        self._key = key
        self._names = list(shape.columns)
        self._others = [name for name in self._names if name not in key]
        self._staged_as = {name: f"c{number}" for number, name in enumerate(self._names)}
        self._with_nulls: set[str] = set()
        # SQLite loops over a CROSS JOIN in the order given: it looks keys up, or else passes the table once.
        self._joined = (
            f"{STAGE} s CROSS JOIN {self._table.sql} t" if key else f"{self._table.sql} t CROSS JOIN {STAGE} s"
        )

    def insert(self, rows: Bag) -> None:
        """Add rows."""
        with progress(f"writing {self._table}", len(rows)) as advance:

            def counted() -> Iterator[pa.RecordBatch]:
                for batch in rows.batches():
                    yield from (batch.slice(start, _ROWS_SENT) for start in range(0, batch.num_rows, _ROWS_SENT))
                    advance(batch.num_rows)

            self._session.insert(self._table, self._names, counted())

    def clear(self) -> int:
        """Delete every row, and count them."""
        deleted = self._session.clear(self._table)
        self._require_none(self._table.sql)
        return deleted

    def delete(self, rows: Bag) -> int:
        """Delete one copy for each of the rows, and count those that were there."""
        if not rows:
            return 0
        _, first, counts = np.unique(rows.hashes(), return_index=True, return_counts=True)
        order, address = np.argsort(first), self._session.row_address(self._names)
        with self._staged(_with_copies(rows.select(first[order]).batches(), counts[order].astype(np.int64)), "copies"):
            agree = " AND ".join(filter(None, [self._sieve(rows), self._agree(self._names)]))
            copies = (
                f"SELECT t.{address} AS place, s.copies, row_number() OVER (PARTITION BY s.{address}) AS nth "
                f"FROM {self._joined} WHERE {agree}"
            )
            places = f"SELECT place FROM ({copies}) AS found WHERE nth <= copies"
            return self._delete_where(f"{address} IN ({places})")

    def find(self, rows: Bag) -> int:
        """Count those of the rows, which have distinct keys, that the table holds."""
        if not rows:
            return 0
        with self._staged(rows.batches()):
            return self._session.count(f"{self._joined} WHERE {self._agree(self._names)}")

    def update(self, rows: Bag) -> int:
        """Give the rows with these keys these values, and count them."""
        if not rows:
            return 0
        with self._staged(rows.batches()):
            return self._update_from_stage()

    def merge(self, rows: Bag) -> tuple[int, int, int]:
        """Make the table hold these rows, leaving alone those that it has. Counts inserts, updates and deletes."""
        table, run = self._table.sql, self._session.run
        with self._staged(rows.batches()):
            run(f"CREATE INDEX {STAGE}_key ON {STAGE} ({', '.join(map(self._staged_as.__getitem__, self._key))})")
            same_key = self._agree(self._key)
            gone = f"NOT EXISTS (SELECT 1 FROM {STAGE} s WHERE {same_key})"
            for cascade in self._session.cascades(self._table):
                returns = f"EXISTS (SELECT 1 FROM {STAGE} s WHERE {self._agree(cascade.columns)})"
                if self._session.count(f"{table} t WHERE {gone} AND {returns}"):
                    raise would_cascade(self._session.database, self._table, cascade)
            deleted = self._delete_where(gone)
            self._require_none(f"{table} t WHERE {gone}")
            outdated = f"{STAGE} s CROSS JOIN {table} t WHERE {self._outdated()}"
            due = self._session.count(outdated) if self.has_triggers else 0
            if (updated := self._update_from_stage()) < due:
                raise thwarted(self._session.database, f"discarded {due - updated:,} update(s)")
            inserted = run(
                f"INSERT INTO {table} ({column_list(self._names)}) SELECT * FROM {STAGE} s "
                f"WHERE NOT EXISTS (SELECT 1 FROM {table} t WHERE {same_key})"
            ).rowcount
        return inserted, updated, deleted

    def _require_none(self, deleted: str) -> None:
        if self.has_triggers and (kept := self._session.count(deleted)):
            raise thwarted(self._session.database, f"kept {kept:,} row(s) that are to go")

    def _sieve(self, staged: Bag) -> str | None:
        """Without a key the table is scanned. A test of one column then spares most of its rows the join on all."""
        if self._key or (few := next(regrouped(staged.batches()))).num_rows < len(staged):
            return None
        variety = {
            name: len(encode_rows([column.combine_chunks()]).unique())
            for name, column in zip(self._names, few.columns, strict=True)
            if not column.null_count and not is_nested(column.type)
        }
        if (name := max(variety, key=variety.__getitem__, default=None)) is None:
            return None
        values = f"SELECT DISTINCT {self._staged_as[name]} FROM {STAGE}"
        return self._session.among(f"t.{quoted(name)}", self._declared[name], values)

    def _delete_where(self, condition: str) -> int:
        session, table = self._session, self._table
        before = session.count(table.sql) if session.cascades(table) else None
        deleted = session.run(f"DELETE FROM {table.sql} AS t WHERE {condition}").rowcount
        if before is not None and session.count(table.sql) != before - deleted:
            raise turned_down(
                session.database,
                f"a delete would cascade to rows of {table} that are to stay.",
                "Drop the foreign key by which the table refers to itself for this publish.",
            )
        return deleted

    def _update_from_stage(self) -> int:
        if not self._others:
            return 0
        assignments = ", ".join(f"{quoted(name)} = s.{self._staged_as[name]}" for name in self._others)
        update = f"UPDATE {self._table.sql} AS t SET {assignments} FROM {STAGE} s"
        return self._session.run(f"{update} WHERE {self._outdated()}").rowcount

    def _outdated(self) -> str:
        """SQL for a row that has a staged row's key, but not its other values."""
        true = self._session.true
        same_values = self._agree(self._others) if self._others else true
        return f"{self._agree(self._key)} AND NOT coalesce({same_values}, NOT {true})"

    def _agree(self, names: Sequence[str]) -> str:
        return self._session.agree(
            [f"t.{quoted(name)}" for name in names],
            [f"s.{self._staged_as[name]}" for name in names],
            [self._declared[name] for name in names],
            [name in self._with_nulls for name in names],
        )

    @contextmanager
    def _staged(self, batches: Iterable[pa.RecordBatch], *counters: str) -> Iterator[None]:
        def watched() -> Iterator[pa.RecordBatch]:
            for batch in batches:
                self._with_nulls |= {name for number, name in enumerate(self._names) if batch[number].null_count}
                yield batch

        columns = {self._staged_as[name]: kind for name, kind in self._declared.items()}
        columns |= dict.fromkeys(counters, "BIGINT")
        self._with_nulls = set()
        self._session.run(f"CREATE TEMP TABLE {STAGE} ({', '.join(map(' '.join, columns.items()))})")
        self._session.insert(TableName(STAGE), list(columns), watched())
        self._session.run(f"ANALYZE {STAGE}")
        yield
        self._session.run(f"DROP TABLE {STAGE}")


def _with_copies(batches: Iterable[pa.RecordBatch], copies: np.ndarray) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        # `pa.array` would import NumPy's masked arrays, which takes longer than staging a small change.
        counts = pa.Array.from_buffers(pa.int64(), batch.num_rows, [None, pa.py_buffer(copies)])
        yield batch.append_column("copies", counts)
        copies = copies[batch.num_rows :]
