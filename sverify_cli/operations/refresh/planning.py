"""A view's query on its engine, and the way to the other engine where that helps."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial

import pyarrow as pa

from sverify_cli.errors import SverifyError, UsageError, listed
from sverify_cli.events import notice
from sverify_cli.operations.refresh.view_file import ViewFile
from sverify_cli.rules.model import Condition, References
from sverify_cli.sql.engines import parse_query
from sverify_cli.sql.errors import SqlError
from sverify_cli.sql.query import Plan, by_lower_case, found_table, suggesting_tables
from sverify_cli.store.directory import ProjectDirectory
from sverify_cli.store.layouts import schema_of

_MOVE = "add the line `-- engine: duckdb`"


class ViewQuery:
    def __init__(self, view: ViewFile, project: ProjectDirectory, other_views: Iterable[str]) -> None:
        self.view, self._project = view, project
        tables = [*project.names(), *other_views]
        self._find_table = by_lower_case(tables)
        suggesting = partial(suggesting_tables, tables, "Create it, or name its SQL file in the same refresh.")
        with self._offering_duckdb(), suggesting():
            self._query = parse_query(view.sql, view.label, view.engine or "datafusion", self._find_table)
        with suggesting():
            references = (rule for rule in view.rules if isinstance(rule, References))
            referenced = [found_table(rule.table, self._find_table, view.label) for rule in references]
        self.inputs = list(dict.fromkeys([*self._query.occurrences, *referenced]))
        """A table that only a rule refers to is one too, since it decides which rows get through."""
        for rule in view.rules:
            if isinstance(rule, Condition):
                from sverify_cli.sql.datafusion.text import require_repeatable

                require_repeatable(rule.sql, view.label)
        for table in view.requires:
            if table.lower() not in map(str.lower, self.inputs):
                raise UsageError(
                    f"{view.label} has a `requires` for {table!r}, but reads only {listed(self.inputs)}.", "bad-header"
                )
        self._planned: tuple[Mapping[str, pa.Schema], Plan] | None = None

    def plan(self, schemas: Mapping[str, pa.Schema]) -> Plan:
        """The last plan serves again, unless an input has changed its columns since."""
        schemas = {name: schemas[name] for name in self._query.occurrences}
        if self._planned is None or self._planned[0] != schemas:
            with self._offering_duckdb(schemas):
                self._planned = schemas, self._query.plan(schemas)
            if (untested := self._planned[1].untested) and self.view.engine is None:
                notice(
                    f"{self.view.label} uses {'; '.join(untested)}. DataFusion has not been tested with that, and gets "
                    f"some SQL wrong: {_MOVE}, or keep this engine with `-- engine: datafusion`."
                )
        return self._planned[1]

    @contextmanager
    def _offering_duckdb(self, schemas: Mapping[str, pa.Schema] | None = None) -> Iterator[None]:
        try:
            yield
        except SqlError as error:
            if self.view.engine == "duckdb" or not self._suits_duckdb(schemas or {}):
                raise
            move = _MOVE if self.view.engine is None else "change its header to `-- engine: duckdb`"
            raise SqlError(f"{error}\nDuckDB takes this query: {move}.", error.code) from None

    def _suits_duckdb(self, known: Mapping[str, pa.Schema]) -> bool:
        try:
            query = parse_query(self.view.sql, "", "duckdb", self._find_table)
            query.plan({name: known.get(name) or stored_schema(self._project, name) for name in query.occurrences})
        except SverifyError:
            return False
        return True


def stored_schema(project: ProjectDirectory, name: str) -> pa.Schema:
    return schema_of(project.log(name).head().contents)
