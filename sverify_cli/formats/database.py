"""A database's table or query as a grid.

A column has the database's type if all of its values fit that. If not, it is handed on as text, like a column of a
CSV file: a new one gets a notice, and the table's own type refuses or rejects the rows that do not fit.
"""

import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

import pyarrow as pa

from sverify_cli.connectors.database.session import DatabaseSession, TableName
from sverify_cli.connectors.database.tables import LEDGER, Receipt, existing_table, require_text, transaction
from sverify_cli.errors import UnreadableInput
from sverify_cli.formats.findings import Findings
from sverify_cli.formats.grid import Block, Grid, Place, numbered_blocks
from sverify_cli.formats.target import Naming
from sverify_cli.formats.text import TextFile
from sverify_cli.locations.location import Database, is_wal_database
from sverify_cli.locations.seekable import SeekableFile
from sverify_cli.parallel import ordered_map
from sverify_cli.rows.types import find_column, require_distinct_names
from sverify_cli.values.cells import Cells, nulled
from sverify_cli.values.readings import Candidates, Reading, first_failure
from sverify_cli.values.render import shown
from sverify_cli.words import column_list

_TEXT = pa.schema({"text": pa.string()})


class Extract:
    """The rows of a query, or else of the database's table, or else of its only one.

    They go to a temporary file as text, so that the database is not kept waiting while their types are found.
    """

    def __init__(self, database: Database, query: str | None) -> None:
        self._file = SeekableFile(database.name, TemporaryFile())  # noqa: SIM115 (it closes when it is dropped)
        self._spans: list[list[tuple[int, int]]] = []
        """For each batch, where each of its columns is."""
        self.count = 0
        with transaction(database) as session:
            self.table = table = existing_table(session) if query is None else None
            sql = f"SELECT * FROM {table.sql}" if table else require_text(query or "")
            session.hold(sql)
            sql, published = _as_published(session, table) if table else (sql, {})
            self.columns = session.read(sql, published, self._keep)
            self.may_lack_rows = table and session.describe(table).hides_rows
        self._file.file.flush()
        self.label = f"{database.name}, {f'table {table}' if table else 'query'}"
        require_distinct_names([column.name for column in self.columns], self.label)

    def _keep(self, texts: list[pa.Array]) -> None:
        file, contents = self._file.file, (pa.record_batch([text], _TEXT).serialize() for text in texts)
        self._spans.append([(file.tell(), file.write(content)) for content in contents])
        self.count += len(texts[0])

    def texts(self, column: int) -> Iterator[pa.Array]:
        contents = (pa.py_buffer(self._file.read(*spans[column])) for spans in self._spans)
        return (pa.ipc.read_record_batch(content, _TEXT)[0] for content in contents)


def _as_published(session: DatabaseSession, table: TableName) -> tuple[str, dict[str, pa.DataType]]:
    """A table that we published comes back in the types and the order of columns that it left with."""
    declared, receipt = session.describe(table).columns, None
    with suppress(UnreadableInput):
        receipt = Receipt.read(session, table) if session.describe(TableName(LEDGER, table.schema)).may_read else None
    fields = receipt.schema if receipt else ()
    types = {each.name: each.type for each in fields if declared.get(each.name) == session.declared_type(each.type)}
    return f"SELECT {column_list(types) if types.keys() == declared.keys() else '*'} FROM {table.sql}", types


class DatabaseInput:
    """It is read once, so that every pass sees the same rows."""

    def __init__(self, database: Database, findings: Findings) -> None:
        self._database = database
        self._findings = findings
        self._extracts: dict[tuple[str | None, str | None], Extract] = {}

    def grid(self, naming: Naming) -> Grid:
        """The table that the URL names, else what the options choose, else the only table."""
        options = naming.options
        database = self._database.with_table(options.usual("table"))
        choice = database.table, options.usual("query") if database.table is None else None
        if options.query is not None and choice[1] is None:
            self._findings.note("query", f"{database} names a table, so --query does not apply to it.")
        if choice not in self._extracts:
            self._extracts[choice] = Extract(database, choice[1])
        if choice == (None, None):
            self._findings.learned["table"] = str(self._extracts[choice].table)
        return _grid(self._extracts[choice], naming, self._findings)


def read_sqlite(source: TextFile, naming: Naming) -> Grid:
    """A SQLite file that came by a pipe, in an archive or from a bucket. SQLite opens only what has a path."""
    with TemporaryDirectory(prefix="sverify-") as directory:
        with (path := Path(directory, "copy.db")).open("wb") as copy:
            copy.writelines(source.blocks())
        grid = DatabaseInput(Database(source.label, path), source.findings).grid(naming)
    if not is_wal_database(source.read(0, 20)):
        return grid
    doubt = (
        f"{source.label} is in WAL mode, so it lacks any commits that are still in its -wal file. Name the database "
        "by its path, or send a copy made by VACUUM INTO."
    )
    return replace(grid, partial=[doubt])


def _grid(extract: Extract, naming: Naming, findings: Findings) -> Grid:
    markers, label = naming.options.null, extract.label
    policies = (
        f"{label} has row-level security, so this role may not see all of its rows. Connect as a role with "
        "BYPASSRLS or, if these are the rows that you want, select them with --query."
    )
    own_names = [column.name for column in extract.columns]
    found = dict(zip(own_names, ordered_map(partial(_reading, extract, markers), range(len(own_names))), strict=True))
    readings = {own: each for own, each in found.items() if isinstance(each, Reading)}
    given = naming.in_place_of(own_names, label, findings) or own_names
    names = {own: name for own, name in zip(own_names, given, strict=False) if name}
    require_distinct_names(list(names.values()), label)
    kept, settled = naming.changed(list(names.values())), [*naming.expected, *naming.options.types]
    for own, fault in found.items():
        name = kept.get(names.get(own, ""))
        if name and own not in readings and not (find_column(name, settled) or naming.options.all_text):
            findings.note(
                f"database {own}",
                f"{fault}, so the column is read as if from CSV. If such a value means a missing one, pass it as "
                f"--null; --type {shlex.quote(f'{name}=string')} keeps the column as text.",
            )

    with_fractions = {column.name for column in extract.columns if column.has_fractions}

    def cells(own: str, text: pa.Array) -> Cells:
        if own in readings:
            return Cells(readings[own].parse(Cells(text)))
        return Cells(nulled(text, markers), has_fractions=own in with_fractions)

    def blocks() -> Iterator[Callable[[], Block]]:
        columns = map(extract.texts, range(len(own_names)))
        batches = (pa.record_batch(list(texts), own_names) for texts in zip(*columns, strict=True))
        return numbered_blocks(label, batches, lambda rows: {names[n]: cells(n, rows[n]) for n in names})

    layout = pa.schema([(name, readings[own].type) for own, name in names.items() if own in readings])
    return Grid(
        label, list(names.values()), blocks, extract.count, layout, partial=[policies] if extract.may_lack_rows else []
    )


def _with_markers(candidates: Candidates, markers: Sequence[str]) -> Candidates:
    """A database has NULLs of its own, so `--null` is only for values that would not fit otherwise."""

    def marked(reading: Reading) -> Reading:
        return replace(reading, parse=lambda cells: reading.parse(Cells(nulled(cells.values, markers))))

    return (*candidates, *map(marked, candidates)) if markers else candidates


def _reading(extract: Extract, markers: Sequence[str], number: int) -> Reading | str:
    """The first reading that all values of a column fit. If there is none, a sentence on the value that ends them."""
    column, misfits = extract.columns[number], []
    for reading in _with_markers(column.candidates, markers):
        start = 0
        for text in extract.texts(number):
            if (row := first_failure(reading.parse, Cells(text))) is not None:
                misfits.append((start + row + 1, shown(text.slice(row, 1))[0]))
                break
            start += len(text)
        else:
            return reading
    if not misfits:
        return f"{extract.label}, column {column.name!r} has values that no one type holds"
    (row, value), wanted = max(misfits), column.declared or "its other values"
    return f"{Place(extract.label, row, 'row {}')}, column {column.name!r}: {value} does not fit our type for {wanted}"
