"""A view's query, bound to the project's tables, and its move from the engine of an earlier release."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager

import pyarrow as pa

from sverify_cli.compare.difference import net_change
from sverify_cli.contracts.lineage import recorded_entries
from sverify_cli.contracts.record import Contract
from sverify_cli.errors import Collected, Refused, SqlError, SverifyError, UsageError, listed
from sverify_cli.operations.refresh.inputs import Input, admitted, examine
from sverify_cli.operations.refresh.view_file import ViewFile, is_view, stored_view
from sverify_cli.rows.bag import Bag, MemoryBag
from sverify_cli.rules.check import require
from sverify_cli.rules.model import Condition, References
from sverify_cli.sql.conditions import require_repeatable_condition
from sverify_cli.sql.plan import Plan
from sverify_cli.sql.statement import Statement, require_table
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
        self.view = view
        self._statement = Statement(view.sql)
        tables, advice = [*project.names(), *other_views], "Create it, or name its SQL file in the same refresh."
        if is_view(project, view.name):
            advice = f"Create it, or remove the view with `sverify-cli source drop {view.name} --yes`."
        named = self._statement.table_names if self._statement.tree else []
        self._read = [require_table(name, tables, advice) for name in named]
        referenced = [require_table(rule.table, tables, advice) for rule in view.rules if isinstance(rule, References)]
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


def require_same_values(query: ViewQuery, table: DiskTable, head: Entry, commit: Commit) -> None:
    """Dialects differ, so at the input versions that the stored rows came from, the query must give those."""
    try:
        difference = _difference(table.rows(head), _recomputed(query, table.project, head, commit))
    except Collected as error:
        difference = f"its rows cannot be compared with DuckDB's: {error.problem}"
    if difference:
        raise Refused(
            f"{table.name} was made by {head.engine}, and {difference}",
            "engine-differs",
            hint=f"Edit its SQL, or take DuckDB's answer with `sverify-cli refresh {table.name} --accept engine`.",
        )


def _recomputed(query: ViewQuery, project: ProjectDirectory, head: Entry, commit: Commit) -> Bag:
    """The rules are run too, since they can change their meaning, and with it the rows that are set aside."""
    entries, inputs = recorded_entries(Contract.from_record(head.contract or {}), project), {}
    for name in query.inputs:
        if name not in entries:
            raise Collected(f"it was not made from the present {name}.")
        rules = query.view.requires_of(name)
        inputs[name] = Input(DiskTable(project, name), rules, head.policies[name], entries[name].version)
    examine(inputs.values(), from_change=False)
    with closing(query.plan({name: source.schema for name, source in inputs.items()})) as plan:
        return commit.write_rows(plan.run(admitted(inputs)), is_change_likely=True).rows


def _difference(stored: Bag, rows: Bag) -> str:
    if rows.schema.names != stored.schema.names:
        return f"DuckDB names its columns {listed(rows.schema.names)}, not {listed(stored.schema.names)}."
    change = net_change(stored, rows)
    sides = {"stored": change.deletes, "from DuckDB": change.inserts}
    shown = "".join(f"\nonly {side}:{row_lines(bag, limit=_SHOWN_ROWS)}" for side, bag in sides.items() if bag)
    return shown and f"DuckDB gives other rows for the same inputs.{shown}"
