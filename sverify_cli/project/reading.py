"""Reading rows: a version, a change, a history, a comparison or a query."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any

from sverify_cli.project.logs import LogMethods, Version
from sverify_cli.store.names import optional_version, parse_reference
from sverify_cli.words import FilePath

if TYPE_CHECKING:
    from sverify_cli.compare.tolerance import Tolerances
    from sverify_cli.formats.options import ReadOptions
    from sverify_cli.operations.changes import ChangeSet
    from sverify_cli.operations.diff import TableDiff
    from sverify_cli.operations.history import History
    from sverify_cli.operations.query import QueryResult
    from sverify_cli.operations.read import TableRows
    from sverify_cli.operations.sides import Comparable
    from sverify_cli.static_source import StaticSource


class ReadingMethods(LogMethods):
    def source(self, reference: str) -> StaticSource:
        """A source, or a view to read."""
        from sverify_cli.static_source import StaticSource

        name, version = parse_reference(reference)
        source = StaticSource._over(self._table(name))
        return source if version is None else source.at(self.store.log(name).at(version).version)

    def snapshot(
        self, reference: str, *, version: Version | None = None, columns: Sequence[str] = (), limit: int | None = None
    ) -> TableRows:
        """A version's rows, to stream or to write. `version` only asserts which one is being read."""
        from sverify_cli.operations.read import TableRows

        source = self.source(reference)
        return TableRows.cut(source.name, *source.read(optional_version(version)), columns, limit)

    def changes(
        self,
        reference: str,
        since: Version | datetime | None = None,
        *,
        until: Version | None = None,
        since_contract: FilePath | None = None,
        or_start: bool = False,
        key: Sequence[str] = (),
        ignore: Sequence[str] = (),
        cells: bool = False,
        tolerance: Tolerances = (),
        ignore_case: bool = False,
        ignore_space: bool = False,
        op_column: str = "_op",
    ) -> ChangeSet:
        """The net change since a version, since `"start"`, or since the version that a cursor records."""
        from sverify_cli.operations.changes import ChangeSet, changes_of, starting_point
        from sverify_cli.operations.diff import DiffOptions

        showing = DiffOptions.of(key, ignore, cells, tolerance, ignore_case, ignore_space, op_column)
        source = self.source(reference)
        start = starting_point(source.name, self.store, since, since_contract, or_start=or_start)
        comparison = changes_of(source, start, optional_version(until), ignore)
        return ChangeSet(source.name, comparison, showing, list(self.settings(reference).key))

    def diff(
        self,
        old: Comparable,
        new: Comparable,
        *,
        key: Sequence[str] | None = None,
        ignore: Sequence[str] = (),
        cells: bool = False,
        tolerance: Tolerances = (),
        ignore_case: bool = False,
        ignore_space: bool = False,
        op_column: str = "_op",
        options: ReadOptions | tuple[ReadOptions, ReadOptions] | None = None,
    ) -> TableDiff:
        """Compare two files, versions or Arrow tables, in any mix. `key` defaults to a table's standing key."""
        from sverify_cli.formats.options import ReadOptions
        from sverify_cli.operations.diff import DiffOptions, TableDiff
        from sverify_cli.operations.sides import read_sides

        showing = DiffOptions.of(key, ignore, cells, tolerance, ignore_case, ignore_space, op_column)
        before, after = read_sides(self.store, old, new, options or ReadOptions(), showing.ignore)
        return TableDiff(before, after, showing, by_standing_key=key is None)

    def query(
        self,
        sql: str | None = None,
        *,
        sql_file: FilePath | None = None,
        files: Mapping[str, FilePath] | None = None,
        params: Mapping[str, Any] | None = None,
        options: ReadOptions | None = None,
    ) -> QueryResult:
        """Run one read-only query on DuckDB. `files` become tables of their names, and `params` fill `$NAME`."""
        from sverify_cli.formats.options import ReadOptions
        from sverify_cli.operations.query import QueryResult, query_text

        text = query_text(sql, sql_file, files or {})
        return QueryResult(self.store, text, files or {}, params or {}, options or ReadOptions())

    def history(
        self,
        reference: str,
        since: Version | datetime | None = None,
        *,
        key: Sequence[str] | None = None,
        where: str | None = None,
        ignore: Sequence[str] = (),
        columns: Sequence[str] = (),
        scd2: bool = False,
    ) -> History:
        """Every change of every version, or with `scd2` each spell of a row. `key` defaults to the standing key."""
        from sverify_cli.operations.history import History

        table, until = self._table(parse_reference(reference)[0]), self.entry(reference)
        return History(table, until, since=since, key=key, where=where, ignore=ignore, columns=columns, scd2=scd2)
