"""A view's query, bound to the project's tables, and its move from the engine of an earlier release."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager

import pyarrow as pa

from sverify_cli.compare.difference import net_change
from sverify_cli.contracts.lineage import recorded_entries
from sverify_cli.contracts.record import Contract
from sverify_cli.errors import Collected, NotFound, Refused, SqlError, SverifyError, UsageError, listed
from sverify_cli.operations.refresh.inputs import Input, Quarantine, admitted, examine
from sverify_cli.operations.refresh.view_file import ViewFile, is_view, stored_view
from sverify_cli.rows.bag import MemoryBag
from sverify_cli.rows.stream import Stream
from sverify_cli.rules.check import require
from sverify_cli.rules.model import Condition, References
from sverify_cli.sql.conditions import require_repeatable_condition
from sverify_cli.sql.plan import Plan
from sverify_cli.sql.statement import Statement, find_table, require_table
from sverify_cli.store.commit import Commit
from sverify_cli.store.directory import ProjectDirectory
from sverify_cli.store.entry import ENGINE, Entry
from sverify_cli.store.table import DiskTable
from sverify_cli.values.render import row_lines

_SHOWN_ROWS = 3


def is_of_old_engine(view: ViewFile, project: ProjectDirectory) -> bool:
    """Whether another engine made the stored rows, from this very query."""
    head = project.log(view.name).head() if view.name in project.names() else None
    if head is None or head.contract is None or head.engine == ENGINE:
        return False
    stored = stored_view(project, view.name)
    return head.contract["plan"] == view.plan_on(None) or (stored is not None and stored.words == view.words)


@contextmanager
def blaming(view: ViewFile, project: ProjectDirectory) -> Iterator[None]:
    """Errors of SQL say whose it is. SQL that ran until the engine changed is no mistake of the user's."""
    try:
        yield
    except SverifyError as error:
        if isinstance(error, SqlError) and is_of_old_engine(view, project):
            raise Refused(
                f"{view.name} was made by an earlier engine, and DuckDB cannot run its SQL: {error}",
                "engine-differs",
                hint=f"Rewrite it for DuckDB, and refresh its file. `sverify-cli source show {view.name}` has it.",
            ) from None
        if error.code in ("bad-sql", "volatile-query", "no-table", "out-of-memory"):
            error.problem = f"{view.label}: {error.problem}"
        raise


class ViewQuery:
    def __init__(self, view: ViewFile, project: ProjectDirectory, other_views: Iterable[str]) -> None:
        if view.other_engine:
            raise UsageError(
                f"{view.label} has the line `-- engine: {view.other_engine}`, but all SQL runs on DuckDB.",
                "bad-header",
                hint=f"Delete the line from {view.name}.sql and refresh that file. If the view's values would change, "
                "that refresh shows how and stops.",
            )
        self.view, self._project = view, project
        self._statement = Statement(view.sql)
        tables = [*project.names(), *other_views]
        self._read = [self._table(name, tables) for name in self._statement.table_names] if self._statement.tree else []
        referenced = [self._table(rule.table, tables) for rule in view.rules if isinstance(rule, References)]
        self.inputs = list(dict.fromkeys([*self._read, *referenced]))
        """A table that only a rule refers to is one too, since it decides which rows get through."""
        for rule in view.rules:
            if isinstance(rule, Condition):
                require_repeatable_condition(rule.sql)
        for table in view.requires:
            if table.lower() not in map(str.lower, self.inputs):
                raise UsageError(
                    f"{view.label} has a `requires` for {table!r}, but reads only {listed(self.inputs)}.", "bad-header"
                )
        self._plan: Plan | None = None

    def _table(self, typed: str, tables: Sequence[str]) -> str:
        name = self.view.name
        had = self._project.log(name).head().inputs if is_view(self._project, name) else []
        if not find_table(typed, tables) and (gone := find_table(typed, had)):
            raise NotFound(
                f"{name} cannot be refreshed: its input {gone} is gone.",
                "no-table",
                hint=f"Create that again, or remove the view with `sverify-cli source drop {name} --yes`.",
            )
        return require_table(typed, tables, "Create it, or name its SQL file in the same refresh.")

    def plan(self, schemas: Mapping[str, pa.Schema]) -> Plan:
        """The last plan serves again, unless an input has changed its columns since."""
        schemas = {name: schemas[name] for name in self._read}
        if self._plan is None or self._plan.schemas != schemas:
            self._plan = Plan(self._statement, schemas)
        return self._plan

    def checked_schema(self, schemas: Mapping[str, pa.Schema]) -> pa.Schema:
        """The view's columns. Raises unless its query and all its rules suit inputs with these."""
        empty = {name.lower(): MemoryBag.empty(schema) for name, schema in schemas.items()}
        for name, rows in empty.items():
            require(rows, self.view.requires_of(name), "it requires", lambda table: empty[table.lower()])
        schema = self.plan(schemas).schema
        require(MemoryBag.empty(schema), self.view.ensures, "it ensures")
        return schema

    def require_same_values(self, table: DiskTable, head: Entry, commit: Commit) -> None:
        """Dialects differ, so at the input versions that the stored rows came from, the query must give those."""
        if difference := self._difference(table, head, commit):
            raise Refused(
                f"{table.name} was made by {head.engine}, and {difference}",
                "engine-differs",
                hint=f"Edit its SQL, or take DuckDB's answer with `sverify-cli refresh {table.name} --accept engine`.",
            )

    def _difference(self, table: DiskTable, head: Entry, commit: Commit) -> str | None:
        try:
            inputs = self._inputs_then(table, head)
            with closing(self.plan({name: source.schema for name, source in inputs.items()})) as plan:
                rows = commit.write_rows(Stream(plan.schema, plan.run(admitted(inputs))), is_change_likely=True).rows
        except Collected as error:
            return f"its rows cannot be compared with DuckDB's: {error.problem}"
        stored = table.rows(head)
        if rows.schema.names != stored.schema.names:
            return f"DuckDB names its columns {listed(rows.schema.names)}, not {listed(stored.schema.names)}."
        change = net_change(stored, rows)
        sides = {"stored": change.deletes, "from DuckDB": change.inserts}
        shown = "".join(f"\nonly {side}:{row_lines(bag, limit=_SHOWN_ROWS)}" for side, bag in sides.items() if bag)
        return shown and f"DuckDB gives other rows for the same inputs.{shown}"

    def _inputs_then(self, table: DiskTable, head: Entry) -> dict[str, Input]:
        view, recorded = self.view, Contract.from_record(head.contract or {})
        entries, inputs = recorded_entries(recorded, table.project), {}
        for name in (name for name in self.inputs if name in recorded.sources):
            if name not in entries:
                raise Collected(f"{name} has been made anew.")
            source = DiskTable(table.project, name)
            inputs[name] = Input(source, view.requires_of(name), head.policies[name], entries[name].version)
        # A rule can change its meaning too, and with it the rows that are set aside. One that was edited is meant to.
        if recorded.plan == view.plan_on(None):
            examine(inputs.values(), from_change=False)
        else:
            for name in inputs.keys() & head.quarantines.keys():
                inputs[name].set_aside(Quarantine.stored(table, head, name))
        return inputs
