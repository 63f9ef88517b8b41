"""Bringing a database table's rows to those of a version, from the change or whole.

Rows that must be found are loaded into a temporary table, and one statement joins the two.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import pyarrow as pa

from sverify_cli.connectors.database.session import Constraint, DatabaseSession, Shape, TableName
from sverify_cli.connectors.publication import VersionToPublish, not_ours
from sverify_cli.events import progress
from sverify_cli.rows.bag import Bag
from sverify_cli.rows.change import Change
from sverify_cli.rows.keyed import paired_rows
from sverify_cli.words import column_list, quoted

Counts = tuple[int, int, int]
"""Inserts, updates and deletes."""
STAGE = "sverify_stage"
_ROWS_SENT = 1 << 14  # Few, so that the database is at work while the next are read.


class RowWriter:
    """For a table that has its columns already. In the statements, `t` is the table and `s` the staged rows."""

    def __init__(self, session: DatabaseSession, shape: Shape, key: Sequence[str], version: VersionToPublish) -> None:
        self._session, self._shape, self._version, self._table = session, shape, version, shape.table
        self._present = session.describe(shape.table)
        self._key = key if key and session.has_rows(shape.table) and self._index_key(key) else []
        self._names = list(shape.columns)
        self._others = [name for name in self._names if name not in self._key]
        self._staged_as = {name: f"c{number}" for number, name in enumerate(self._names)}
        self._with_nulls: set[str] = set()
        # SQLite loops over a CROSS JOIN in the order given: it looks keys up, or else passes the table once.
        sides = [f"{STAGE} s", f"{shape.table.sql} t"]
        self._joined = " CROSS JOIN ".join(sides if self._key else reversed(sides))

    def _index_key(self, key: Sequence[str]) -> bool:
        """False if the rows that are there now repeat the key, so that its index has to wait for ours."""
        repeats = f"(SELECT 1 FROM {self._table.sql} GROUP BY {column_list(key)} HAVING count(*) > 1) AS twice"
        if self._shape.indexes[0].name not in self._present.own_indexes and self._session.count(repeats):
            return False
        self._session.add_indexes(self._table, self._shape.indexes[:1])
        return True

    def everything(self) -> Counts:
        """By key where there is one, so that foreign keys and triggers see only the rows that differ."""
        rows = self._version.rows
        counts = self._merge(rows) if self._key else None
        if counts is None or self._session.count(self._table.sql) != len(rows):  # Others can repeat a NULL key.
            counts = len(rows), 0, self._session.clear(self._table)
            self._require_gone(self._table.sql)
            self._insert(rows)
        return counts

    def change(self, change: Change) -> Counts:
        """Each row that it deletes or updates must be there, just as it was published."""
        old, new = paired_rows(change.deletes, change.inserts, self._key) if self._key else (np.empty(0, int),) * 2
        before, deletes = _split(change.deletes, old)
        after, inserts = _split(change.inserts, new)
        for child, columns in self._present.cascades:
            if len(paired_rows(deletes, change.inserts, columns)[0]):
                raise self._session.would_cascade(self._table, child, columns)
        self._set_aside([index for index in self._shape.indexes if before and self._hands_on(before, after, index)])
        steps = ((self._holds, before), (self._delete, deletes), (self._update, after))
        if not all(step(rows) for step, rows in steps if rows):
            otherwise = " Or else one of its triggers keeps them as they are." if self._present.has_triggers else ""
            raise not_ours(
                f"{self._session.database.name}, table {self._table} was edited by another writer: it does not hold "
                f"all of the {len(change.deletes):,} row(s) that {self._version} deletes or updates.{otherwise}"
            )
        self._insert(inserts)
        return len(inserts), len(after), len(deletes)

    def _hands_on(self, before: Bag, after: Bag, index: Constraint) -> bool:
        """Whether one row takes another's unique value. An index checks row by row, and may see both have it."""
        if (with_key := list(dict.fromkeys([*index.columns, *self._key]))) == list(index.columns):
            return False
        return len(paired_rows(before, after, index.columns)[0]) > len(paired_rows(before, after, with_key)[0])

    def _set_aside(self, indexes: Sequence[Constraint]) -> None:
        """Drop them until the rows are written, unless something of the user's rests on them."""
        called, needed = self._present.own_indexes, self._present.needed_indexes
        kept = (each for each in self._shape.indexes if each not in indexes or called.get(each.name) in needed)
        self._session.drop_indexes(self._table, keep=kept)

    def _insert(self, rows: Bag) -> None:
        with progress(f"writing {self._table}", len(rows)) as advance:

            def counted() -> Iterator[pa.RecordBatch]:
                for batch in rows.batches():
                    yield from (batch.slice(start, _ROWS_SENT) for start in range(0, batch.num_rows, _ROWS_SENT))
                    advance(batch.num_rows)

            self._session.insert(self._table, self._names, counted())

    def _holds(self, rows: Bag) -> bool:
        """Whether the table has all of these rows, whose keys are distinct."""
        with self._staged(rows.batches()):
            return self._session.count(f"{self._joined} WHERE {self._agree(self._names)}") == len(rows)

    def _delete(self, rows: Bag) -> bool:
        """Delete one copy for each of the rows, and say whether all were there."""
        _, first, counts = np.unique(rows.hashes(), return_index=True, return_counts=True)
        order, address = np.argsort(first), self._session.row_address(self._names)
        with self._staged(_with_copies(rows.select(first[order]).batches(), counts[order]), "copies"):
            copies = (
                f"SELECT t.{address} AS place, s.copies, row_number() OVER (PARTITION BY s.{address}) AS nth "
                f"FROM {self._joined} WHERE {self._agree(self._names)}"
            )
            places = f"SELECT place FROM ({copies}) AS found WHERE nth <= copies"
            return self._delete_where(f"{address} IN ({places})") == len(rows)

    def _update(self, rows: Bag) -> bool:
        """Give the rows with these keys these values, and say whether all took them."""
        with self._staged(rows.batches()):
            return self._update_from_stage() == len(rows)

    def _merge(self, rows: Bag) -> Counts:
        """Make the table hold these rows, leaving alone those that it has."""
        session, table = self._session, self._table.sql
        self._set_aside([index for index in self._shape.indexes if not set(self._key) <= set(index.columns)])
        with self._staged(rows.batches()):
            session.run(f"CREATE INDEX {STAGE}_key ON {STAGE} ({', '.join(self._staged_as[n] for n in self._key)})")
            gone = f"NOT EXISTS (SELECT 1 FROM {STAGE} s WHERE {self._agree(self._key)})"
            for child, columns in self._present.cascades:
                returns = f"EXISTS (SELECT 1 FROM {STAGE} s WHERE {self._agree(columns)})"
                if session.count(f"{table} t WHERE {gone} AND {returns}"):
                    raise session.would_cascade(self._table, child, columns)
            deleted = self._delete_where(gone)
            self._require_gone(f"{table} t WHERE {gone}")
            due = session.count(f"{self._joined} WHERE {self._outdated()}") if self._present.has_triggers else 0
            if (updated := self._update_from_stage()) < due:
                raise session.database.refusal(f"a trigger or a rule discarded {due - updated:,} update(s)")
            new = f"SELECT * FROM {STAGE} s WHERE NOT EXISTS (SELECT 1 FROM {table} t WHERE {self._agree(self._key)})"
            inserted = session.run(f"INSERT INTO {table} ({column_list(self._names)}) {new}").rowcount
        return inserted, updated, deleted

    def _require_gone(self, deleted: str) -> None:
        if self._present.has_triggers and (kept := self._session.count(deleted)):
            raise self._session.database.refusal(f"a trigger or a rule kept {kept:,} row(s) that are to go")

    def require_all_rows(self) -> None:
        """A statement's own count does not show what triggers do afterwards."""
        wanted = len(self._version.rows)
        if self._present.has_triggers and (count := self._session.count(self._table.sql)) != wanted:
            raise self._session.database.refusal(f"a trigger or a rule left {count:,} of {wanted:,} row(s)")

    def _delete_where(self, condition: str) -> int:
        session, table = self._session, self._table
        before = session.count(table.sql) if self._present.cascades else None
        deleted: int = session.run(f"DELETE FROM {table.sql} AS t WHERE {condition}").rowcount
        if before is not None and session.count(table.sql) != before - deleted:
            cure = "Drop the foreign key by which the table refers to itself for this publish."
            raise session.database.refusal(f"a delete would cascade to rows of {table} that are to stay.", cure)
        return deleted

    def _update_from_stage(self) -> int:
        assignments = ", ".join(f"{quoted(name)} = s.{self._staged_as[name]}" for name in self._others)
        update = f"UPDATE {self._table.sql} AS t SET {assignments} FROM {STAGE} s WHERE {self._outdated()}"
        return int(self._session.run(update).rowcount) if self._others else 0

    def _outdated(self) -> str:
        """SQL for a row that has a staged row's key, but not its other values."""
        true = self._session.true
        same_values = self._agree(self._others) if self._others else true
        return f"{self._agree(self._key)} AND NOT coalesce({same_values}, NOT {true})"

    def _agree(self, names: Sequence[str]) -> str:
        return self._session.agree(
            [f"t.{quoted(name)}" for name in names],
            [f"s.{self._staged_as[name]}" for name in names],
            [self._shape.columns[name] for name in names],
            [name in self._with_nulls for name in names],
        )

    @contextmanager
    def _staged(self, batches: Iterable[pa.RecordBatch], *counters: str) -> Iterator[None]:
        def watched() -> Iterator[pa.RecordBatch]:
            for batch in batches:
                self._with_nulls |= {name for number, name in enumerate(self._names) if batch[number].null_count}
                yield batch

        columns = {self._staged_as[name]: kind for name, kind in self._shape.columns.items()}
        columns |= dict.fromkeys(counters, "BIGINT")
        self._with_nulls = set()
        self._session.run(f"CREATE TEMP TABLE {STAGE} ({', '.join(map(' '.join, columns.items()))})")
        self._session.insert(TableName(STAGE), list(columns), watched())
        self._session.run(f"ANALYZE {STAGE}")
        yield
        self._session.run(f"DROP TABLE {STAGE}")


def _split(rows: Bag, positions: np.ndarray) -> tuple[Bag, Bag]:
    return rows.select(np.sort(positions)), rows.select(np.delete(np.arange(len(rows)), positions))


def _with_copies(batches: Iterable[pa.RecordBatch], copies: np.ndarray) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        yield batch.append_column("copies", pa.array(copies[: batch.num_rows], pa.int64()))
        copies = copies[batch.num_rows :]
