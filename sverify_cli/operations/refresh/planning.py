"""A view's query, bound to the project's tables."""

from collections.abc import Iterable, Mapping

import pyarrow as pa

from sverify_cli.errors import UsageError, listed
from sverify_cli.operations.refresh.view_file import ViewFile
from sverify_cli.rows.bag import MemoryBag
from sverify_cli.rules.check import require
from sverify_cli.rules.model import Condition, References
from sverify_cli.sql.conditions import require_repeatable
from sverify_cli.sql.names import by_lower_case, found_table, suggesting_tables
from sverify_cli.sql.query import Plan, Query
from sverify_cli.store.data_files import schema_of
from sverify_cli.store.directory import ProjectDirectory


class ViewQuery:
    def __init__(self, view: ViewFile, project: ProjectDirectory, other_views: Iterable[str]) -> None:
        if view.other_engine:
            raise UsageError(
                f"{view.label} has the line `-- engine: {view.other_engine}`, but all SQL runs on DuckDB.",
                "bad-header",
                hint=f"Delete the line from {view.name}.sql and refresh that file. If the view's values would change, "
                "that refresh shows how and stops.",
            )
        self.view = view
        tables = [*project.names(), *other_views]
        find_table = by_lower_case(tables)
        with suggesting_tables(tables, "Create it, or name its SQL file in the same refresh."):
            self._query = Query(view.sql, view.label, find_table)
            references = (rule for rule in view.rules if isinstance(rule, References))
            referenced = [found_table(rule.table, find_table, view.label) for rule in references]
        self.inputs = list(dict.fromkeys([*self._query.occurrences, *referenced]))
        """A table that only a rule refers to is one too, since it decides which rows get through."""
        for rule in view.rules:
            if isinstance(rule, Condition):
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
            self._planned = schemas, self._query.plan(schemas)
        return self._planned[1]

    def checked_schema(self, schemas: Mapping[str, pa.Schema]) -> pa.Schema:
        """The view's columns. Raises unless its query and all its rules suit inputs with these."""
        empty = {name.lower(): MemoryBag.empty(schema) for name, schema in schemas.items()}
        for name, rows in empty.items():
            require(rows, self.view.requires_of(name), "it requires", lambda table: empty[table.lower()])
        schema = self.plan(schemas).schema
        require(MemoryBag.empty(schema), self.view.ensures, "it ensures")
        return schema


def stored_schema(project: ProjectDirectory, name: str) -> pa.Schema:
    return schema_of(project.log(name).head().contents)
