"""`query`: one question, asked of any versions and files."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from itertools import count
from typing import Any

import pyarrow as pa

from sverify_cli.errors import UsageError
from sverify_cli.formats.options import ReadOptions
from sverify_cli.locations.locate import locate, require_stdin_once
from sverify_cli.reports.report import RowSet
from sverify_cli.rows.bag import Bag, Stream
from sverify_cli.rows.types import named_types
from sverify_cli.sql.session import Session, storable
from sverify_cli.sql.statement import Statement, find_table, require_table
from sverify_cli.store.directory import ProjectDirectory
from sverify_cli.store.entry import Entry
from sverify_cli.store.names import parse_reference
from sverify_cli.store.table import DiskTable
from sverify_cli.words import FilePath


class QueryResult(RowSet):
    """The rows of a query. They are streamed, and each pass runs it again on the same versions."""

    def __init__(
        self,
        project: ProjectDirectory,
        sql: str,
        files: Mapping[str, FilePath],
        parameters: Mapping[str, Any],
        options: ReadOptions,
    ) -> None:
        if len({name.lower() for name in files}) < len(files):
            raise UsageError("SQL cannot tell apart two files whose names differ only in case.", hint="Rename one.")
        self._parameters = parameters
        self.sources: dict[str, int]
        """The version that was read of each table, by the name that the query has for it."""
        self.rows: int | None = None
        """How many there are, once they have all been read."""
        with ExitStack() as on_failure:
            session = on_failure.enter_context(Session())
            self._statement = Statement(sql, session.connection)
            self._statement.require_exact_parameters(parameters)
            self._tables, self.sources = project.at_one_moment(lambda: self._stored_tables(project, files))
            for name in (name for name in files if find_table(name, self._statement.table_names)):
                from sverify_cli.connectors.lookup import as_input
                from sverify_cli.formats.read import file_bag

                self._tables[name] = file_bag(as_input(locate(files[name])), options)
            self._first_pass: Stream | None = self._run(session)
            on_failure.pop_all()
        self._layout = self._first_pass.layout

    def _stored_tables(self, project: ProjectDirectory, files: Iterable[str]) -> tuple[dict[str, Bag], dict[str, int]]:
        """The rows of those that the query names, and their versions."""
        heads: dict[str, Entry] = {}
        tables, versions, known = {}, {}, [*project.names(), *files]
        for typed in {typed.lower(): typed for typed in self._statement.table_names}.values():
            name, marked, version = typed.partition("@")
            if find_table(typed, files) or not (self._statement.tree or find_table(name, known)):
                continue
            name = require_table(name, known, "Give a file a name with --file NAME=PATH.")
            table, reference = DiskTable(project, name), f"{name}{marked}{version}"
            # All versions of one table count from the same head, whatever is committed meanwhile.
            entry = table.log.at(parse_reference(reference)[1], heads.setdefault(name, project.log(name).head()))
            tables[typed], versions[reference] = table.rows(entry), entry.version
        return tables, versions

    @property
    def schema(self) -> list[dict[str, str]]:
        """Each column's `name` and `type`."""
        return [{"name": name, "type": kind} for name, kind in named_types(self._layout).items()]

    def _stream(self) -> Stream:
        rows, self._first_pass = self._first_pass or self._run(Session()), None
        return rows

    def _run(self, session: Session) -> Stream:
        """The session is closed after the last row."""
        session.show(self._tables)
        result = session.run(self._statement.sql, self._parameters)
        layout = storable(pa.schema(zip(_distinct(result.layout.names), result.layout.types, strict=True)))

        def batches() -> Iterator[pa.RecordBatch]:
            total = 0
            with session:
                for batch in result.batches:
                    total += batch.num_rows
                    yield batch.rename_columns(layout.names)
            self.rows = total

        return Stream(layout, batches())


def query_text(sql: str | None, sql_file: FilePath | None, files: Mapping[str, FilePath]) -> str:
    require_stdin_once([sql_file, *files.values()])
    if sql is not None and sql_file is None:
        return sql
    if sql is not None or sql_file is None:
        raise UsageError("exactly one query is needed.", hint="Give it as an argument, or in a file with -f FILE.")
    from sverify_cli.operations.refresh.view_file import sql_text

    location = locate(sql_file)
    return sql_text(location.read(), location.label)


def _distinct(names: Sequence[str]) -> list[str]:
    """A join often gives one name twice. The second becomes `id_1`, as in a file that DuckDB writes."""
    taken: list[str] = []
    for name in names:
        numbered = (f"{name}_{number}" for number in count(1))
        taken.append(next(each for each in numbered if each not in {*taken, *names}) if name in taken else name)
    return taken
