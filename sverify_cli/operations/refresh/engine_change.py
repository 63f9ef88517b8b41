"""Moving a view that another engine made. Dialects differ, so its SQL must first be seen to give the same values."""

from collections.abc import Iterator
from contextlib import contextmanager

from sverify_cli.compare.difference import net_change
from sverify_cli.contracts.lineage import recorded_entries
from sverify_cli.contracts.record import Contract
from sverify_cli.errors import Collected, Refused
from sverify_cli.operations.refresh.definition import is_view, stored_view
from sverify_cli.operations.refresh.inputs import Input, examine
from sverify_cli.operations.refresh.planning import ViewQuery
from sverify_cli.operations.refresh.quarantine import Quarantine
from sverify_cli.operations.refresh.view_file import ViewFile
from sverify_cli.rows.bag import Bag
from sverify_cli.rows.stream import Stream
from sverify_cli.sql.errors import SqlError
from sverify_cli.store.commit import Commit
from sverify_cli.store.directory import ProjectDirectory
from sverify_cli.store.entry import ENGINE, Entry
from sverify_cli.store.table import DiskTable
from sverify_cli.values.render import row_lines

_SHOWN_ROWS = 3


def has_old_query(project: ProjectDirectory, view: ViewFile, head: Entry) -> bool:
    """Whether another engine made the stored rows, from this very query."""
    if head.contract is None or head.engine == ENGINE:
        return False
    stored = stored_view(project, view.name)
    return head.contract["plan"] == view.plan_on(None) or (stored is not None and stored.words == view.words)


@contextmanager
def explaining_old_sql(project: ProjectDirectory, view: ViewFile) -> Iterator[None]:
    """SQL that ran until now is no mistake of the user's."""
    try:
        yield
    except SqlError as error:
        if not is_view(project, view.name) or not has_old_query(project, view, head := project.log(view.name).head()):
            raise
        raise Refused(
            f"{view.name} was made by {head.engine}, and DuckDB cannot run its SQL: {error}",
            "engine-differs",
            hint=f"Rewrite it in DuckDB's dialect, and refresh its file. `sverify-cli source show {view.name}` has it.",
        ) from None


def require_same_values(query: ViewQuery, table: DiskTable, head: Entry, commit: Commit) -> None:
    """Run the query at the input versions that the stored rows came from, and refuse unless it gives those."""
    try:
        rows = _answer_then(query, table, head, commit)
    except (Collected, SqlError) as error:
        raise _refusal(table, head, f"its rows cannot be compared with DuckDB's: {error.problem}") from None
    stored = table.rows(head)
    if rows.schema.names != stored.schema.names:
        columns = f"({', '.join(rows.schema.names)}), not ({', '.join(stored.schema.names)})"
        raise _refusal(table, head, f"DuckDB names its columns {columns}.")
    if change := net_change(stored, rows):
        sides = {"stored": change.deletes, "from DuckDB": change.inserts}
        shown = "".join(f"\nonly {side}:{row_lines(bag, limit=_SHOWN_ROWS)}" for side, bag in sides.items() if bag)
        raise _refusal(table, head, f"DuckDB gives other rows for the same inputs.{shown}")


def _answer_then(query: ViewQuery, table: DiskTable, head: Entry, commit: Commit) -> Bag:
    view, recorded = query.view, Contract.from_record(head.contract or {})
    entries, inputs = recorded_entries(recorded, table.project), {}
    for name in (name for name in query.inputs if name in recorded.sources):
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
    with query.plan({name: source.schema for name, source in inputs.items()}) as plan:
        batches = plan.run({name: inputs[name].admitted for name in plan.occurrences})
        return commit.write_rows(Stream(plan.schema, batches), is_change_likely=True).rows


def _refusal(table: DiskTable, head: Entry, reason: str) -> Refused:
    return Refused(
        f"{table.name} was made by {head.engine}, and {reason}",
        "engine-differs",
        hint=f"Edit its SQL, or take DuckDB's answer with `sverify-cli refresh {table.name} --accept engine`.",
    )
