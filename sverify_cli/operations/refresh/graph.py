"""Refreshing several views, each after those that it reads."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from graphlib import CycleError, TopologicalSorter

import pyarrow as pa

from sverify_cli.errors import Refused, SqlError, SverifyError, UsageError
from sverify_cli.events import notice
from sverify_cli.operations.dependents import reachable, readers_of
from sverify_cli.operations.refresh.refresh import Refresh, RefreshOptions, RefreshReport, ViewQuery
from sverify_cli.operations.refresh.view_file import ViewFile, current_view, is_edited, is_view, named_views
from sverify_cli.store.commit import commit
from sverify_cli.store.data_files import schema_of
from sverify_cli.store.directory import ProjectDirectory
from sverify_cli.store.journal import text_of
from sverify_cli.store.table import DiskTable
from sverify_cli.words import FilePath

Schemas = Mapping[str, pa.Schema]


def refresh_views(
    project: ProjectDirectory, given: Sequence[FilePath], options: RefreshOptions
) -> Iterator[RefreshReport]:
    """The views that `given` names and those that they read. Or else all, of which one that fails stops only some."""
    views = _Views(project, given, options)
    if not given:
        for name in views.in_order():
            with views.noting_failure(name):
                views.plan([name])
                yield views.refresh(name)
    elif not views.errors:
        # All are planned before the first is committed, so a mistake in one commits none.
        views.plan(order := list(views.in_order()))
        for report in map(views.refresh, order):
            if report.name in views.named or report.status != "unchanged" or report.has_violations:
                yield report
    if errors := views.errors:
        worst = errors.pop(max(errors, key=lambda name: errors[name].exit_status))
        for name, other in errors.items():
            notice(f"{name} failed too: {other}")
        raise worst


def refresh_downstream(
    project: ProjectDirectory, given: Sequence[FilePath], options: RefreshOptions
) -> dict[str, SverifyError]:
    """For a dry run: what `refresh_views` would refresh, and every view that reads one of those. Gives the failures."""
    views = _Views(project, given, options)
    for name in reachable(views.queries, lambda name: readers_of(project, name)):
        views.add(name)
    for name in views.in_order():
        with views.noting_failure(name):
            views.refresh(name)
    return views.errors


def refresh_to_publish(project: ProjectDirectory, name: str) -> None:
    """Rows go out only from SQL that somebody has refreshed on purpose."""
    for each in reachable([name], lambda each: _stored_inputs(project, each)):
        if is_view(project, each) and is_edited(project, each):
            raise Refused(
                f"the file of {each} has been edited since its last refresh, so nothing was published.",
                "edited",
                hint=f"Run `sverify-cli refresh {name}` first, or name a version to publish, as in {name}@V.",
            )
    for report in refresh_views(project, [name], RefreshOptions()):
        if report.status == "refreshed":
            notice(f"{report.name} was behind, and was refreshed to v{report.version}.")


class _Views:
    """Those of one command, with the ones that they read."""

    def __init__(self, project: ProjectDirectory, given: Sequence[FilePath], options: RefreshOptions) -> None:
        self._project, self._options = project, options
        self.named = named_views(project, given)
        project.require_project()
        self.queries: dict[str, ViewQuery] = {}
        self.errors: dict[str, SverifyError] = {}
        reachable(self.named or [name for name in project.names() if is_view(project.scanning(), name)], self.add)

    def add(self, name: str) -> list[str]:
        """Gives the views that it reads, but for any that has no SQL to refresh it with."""
        project = self._project
        if name not in self.queries and name not in self.errors:
            with self.noting_failure(name):
                view = self.named.get(name) or current_view(project, name)
                with self._blaming(view):
                    self.queries[name] = ViewQuery(view, project, self.named)
                views = (each for each in self.queries[name].inputs if is_view(project, each))
                return [each for each in views if text_of(project, each, project.log(each).head())]
        return []

    @contextmanager
    def noting_failure(self, name: str) -> Iterator[None]:
        try:
            yield
        except SverifyError as error:
            self.errors[name] = error
            self.queries.pop(name, None)

    @contextmanager
    def _blaming(self, view: ViewFile) -> Iterator[None]:
        """Errors of SQL say whose it is. SQL that ran until the engine changed is no mistake of the user's."""
        try:
            yield
        except SverifyError as error:
            if isinstance(error, SqlError) and view.is_of_old_engine(self._project):
                raise Refused(
                    f"{view.name} was made by an earlier engine, and DuckDB cannot run its SQL: {error}",
                    "engine-differs",
                    hint=f"Rewrite it for DuckDB, and refresh its file. `sverify-cli source show {view.name}` has it.",
                ) from None
            if error.code in ("bad-sql", "volatile-query", "no-table", "out-of-memory"):
                error.problem = f"{view.label}: {error.problem}"
            raise

    def in_order(self) -> Iterator[str]:
        """A view that fails meanwhile stops only those that read it."""
        queries, skipped = self.queries, set[str]()
        # Stored views count too: a cycle may run through one that is not being refreshed now.
        inputs = reachable(queries, lambda n: queries[n].inputs if n in queries else _stored_inputs(self._project, n))
        try:
            order = [name for name in TopologicalSorter(inputs).static_order() if name in queries]
        except CycleError as error:
            cycle = " → ".join(reversed(error.args[1]))
            raise UsageError(f"views read each other in a cycle: {cycle}.", "cycle", hint="Change one.") from None
        for name in order:
            if failed := [each for each in inputs[name] if each in self.errors or each in skipped]:
                notice(f"{name} was skipped, because its input {failed[0]} could not be refreshed.")
                skipped.add(name)
            else:
                yield name

    def refresh(self, name: str) -> RefreshReport:
        project, query, table = self._project, self.queries[name], DiskTable(self._project, name)
        if absent := [each for each in query.inputs if each not in project.names()]:
            notice(f"{name} is held too: its input {absent[0]} has no rows yet.")
            return RefreshReport.at(name, table.log.head() if table.exists() else None, "held", f"{absent[0]} is held")
        if query.view.is_gone:
            notice(f"the file of {name} is gone, so its stored SQL is used. If it has moved, refresh its new path.")
        # What overrides a refusal is only for the views that were named.
        options = self._options if name in self.named or not self.named else RefreshOptions(self._options.audit)
        with self._blaming(query.view), commit(table) as staged:
            report = Refresh(query, table, staged, options).run()
        if project.stage and report.status == "held":
            project.stage.note_failure("held", f"{name} is held until the bad rows are gone: {report.reason}")
        return report

    def plan(self, order: Sequence[str]) -> None:
        """Refuse SQL that does not suit its inputs, or whose new columns do not suit its readers."""
        schemas: dict[str, pa.Schema] = {}
        for name in order:
            query = self.queries[name]
            with self._blaming(query.view):
                schemas[name] = query.plan(self._schemas(query.inputs, schemas)).schema
        for name in order:
            contract = self._project.log(name).head().contract if name in self._project.names() else None
            if contract and contract["plan"] != self.queries[name].view.plan:
                self._require_readers_unbroken(name, name, schemas)

    def _schemas(self, names: Iterable[str], new: Schemas) -> Schemas:
        return {n: new[n] if n in new else schema_of(self._project.log(n).head().contents) for n in names}

    def _require_readers_unbroken(self, edited: str, changed: str, new: Schemas) -> None:
        """Follows new columns downstream."""
        if new[changed] == self._schemas([changed], {})[changed]:
            return
        for name in (name for name in readers_of(self._project, changed) if name not in new):
            query = None
            try:
                query = ViewQuery(current_view(self._project, name), self._project, new)
                schema = query.checked_schema(self._schemas(query.inputs, new))
            except SverifyError as error:
                if query and self._runs_now(query):  # A view that is broken already does not stand in the way.
                    raise Refused(
                        f"the new SQL of {edited} would break {name}, so nothing was refreshed: {error.problem}",
                        "breaks-view",
                        hint=f"Change {name} to match, or remove it with `sverify-cli source drop {name} --yes`.",
                    ) from None
            else:
                self._require_readers_unbroken(edited, name, {**new, name: schema})

    def _runs_now(self, query: ViewQuery) -> bool:
        with suppress(SverifyError):
            return query.checked_schema(self._schemas(query.inputs, {})) is not None
        return False


def _stored_inputs(project: ProjectDirectory, name: str) -> list[str]:
    return project.log(name).head().inputs if name in project.names() else []
