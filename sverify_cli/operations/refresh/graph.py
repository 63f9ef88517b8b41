"""Refreshing several views, each after those that it reads."""

from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from graphlib import CycleError, TopologicalSorter

import pyarrow as pa

from sverify_cli.errors import NotFound, Refused, SverifyError, UsageError
from sverify_cli.events import notice
from sverify_cli.operations.dependents import readers_of
from sverify_cli.operations.refresh.definition import current_view, is_edited, is_view, named_views, without_sql
from sverify_cli.operations.refresh.engine_change import explaining_old_sql
from sverify_cli.operations.refresh.planning import ViewQuery, stored_schema
from sverify_cli.operations.refresh.refresh import Refresh, RefreshOptions
from sverify_cli.operations.refresh.report import RefreshReport
from sverify_cli.operations.refresh.view_file import ViewFile
from sverify_cli.store.commit import commit
from sverify_cli.store.directory import ProjectDirectory
from sverify_cli.store.table import DiskTable
from sverify_cli.words import FilePath

Queries = Mapping[str, ViewQuery]


def refresh_views(
    project: ProjectDirectory, given: Sequence[FilePath], options: RefreshOptions
) -> Iterator[RefreshReport]:
    """The views that `given` names and those that they read, or else all."""
    if not given:
        yield from _refresh_all(project, options)
        return
    named = {view.name: view for view in named_views(project, given)}
    project.require_project()
    queries = _with_upstream(project, named)
    for name in _planned(project, queries):
        # What overrides a refusal is only for the views that were named.
        report = _refresh(project, queries[name], options if name in named else RefreshOptions(audit=options.audit))
        if name in named or report.status != "unchanged" or report.has_violations:
            yield report


def refresh_to_publish(project: ProjectDirectory, name: str) -> None:
    """Rows go out only from SQL that somebody has refreshed on purpose."""
    waiting, seen = [name], set()
    while waiting:
        if (each := waiting.pop()) not in seen and is_view(project, each):
            seen.add(each)
            waiting += project.log(each).head().inputs
            if is_edited(project, each):
                raise Refused(
                    f"the file of {each} has been edited since its last refresh, so nothing was published.",
                    "edited",
                    hint=f"Run `sverify-cli refresh {name}` first, or name a version to publish, as in {name}@V.",
                )
    for report in refresh_views(project, [name], RefreshOptions()):
        if report.status == "refreshed":
            notice(f"{report.name} was behind, and was refreshed to v{report.version}.")


def _refresh_all(project: ProjectDirectory, options: RefreshOptions) -> Iterator[RefreshReport]:
    """The worst failure is raised at the end."""
    project.require_project()
    errors: dict[str, SverifyError] = {}
    queries = _stored_queries(project, _all_views(project), {}, errors)
    for name in _unless_upstream_failed(project, queries, errors):
        with _noting(errors, name):
            _planned(project, {name: queries[name]})
            yield _refresh(project, queries[name], options)
    if errors:
        worst = errors.pop(max(errors, key=lambda name: errors[name].exit_status))
        for name, other in errors.items():
            notice(f"{name} failed too: {other}")
        raise worst


def refresh_downstream(
    project: ProjectDirectory, given: Sequence[FilePath], options: RefreshOptions
) -> dict[str, SverifyError]:
    """For a dry run: what `refresh_views` would refresh, and every view that reads one of those. Gives the failures."""
    named = {view.name: view for view in named_views(project, given)}
    project.require_project()
    errors: dict[str, SverifyError] = {}
    queries = {} if given else _stored_queries(project, _all_views(project), {}, errors)
    for name, view in named.items():
        with _noting(errors, name):
            queries[name] = _query(project, view, named)

    def add_all(neighbours: Callable[[str], list[str]]) -> None:
        waiting = list(queries)
        while waiting:
            new = [name for name in neighbours(waiting.pop()) if name not in queries and name not in errors]
            queries.update(found := _stored_queries(project, new, named, errors))
            waiting += found

    add_all(lambda name: [each for each in queries[name].inputs if is_view(project, each)])
    add_all(lambda name: readers_of(project, name))
    for name in _unless_upstream_failed(project, queries, errors):
        with _noting(errors, name):
            _refresh(project, queries[name], options if name in named or not given else RefreshOptions(options.audit))
    return errors


def _all_views(project: ProjectDirectory) -> list[str]:
    return [name for name in project.names() if is_view(project.scanning(), name)]


@contextmanager
def _noting(errors: dict[str, SverifyError], name: str) -> Iterator[None]:
    try:
        yield
    except SverifyError as error:
        errors[name] = error


def _stored_queries(
    project: ProjectDirectory, names: Sequence[str], new_views: Mapping[str, ViewFile], errors: dict[str, SverifyError]
) -> dict[str, ViewQuery]:
    queries, lacking_sql = {}, []
    for name in names:
        with _noting(errors, name):
            if view := current_view(project, name):
                queries[name] = _query(project, view, new_views)
            else:
                lacking_sql.append(name)
    if lacking_sql:
        errors[lacking_sql[0]] = without_sql(lacking_sql)
    return queries


def _unless_upstream_failed(project: ProjectDirectory, queries: Queries, errors: Container[str]) -> Iterator[str]:
    """The order to refresh in. A view that fails meanwhile stops only those that read it."""
    skipped: set[str] = set()
    for name in _dependency_order(project, queries):
        if failed := [each for each in queries[name].inputs if each in errors or each in skipped]:
            notice(f"{name} was skipped, because its input {failed[0]} could not be refreshed.")
            skipped.add(name)
        else:
            yield name


def _refresh(project: ProjectDirectory, query: ViewQuery, options: RefreshOptions) -> RefreshReport:
    name, table = query.view.name, DiskTable(project, query.view.name)
    if absent := [each for each in query.inputs if each not in project.names()]:
        notice(f"{name} is held too: its input {absent[0]} has no rows yet.")
        return RefreshReport.at(name, table.log.head() if table.exists() else None, "held", f"{absent[0]} is held")
    with commit(table) as staged:
        report = Refresh(query, table, staged).run(options)
    if project.stage and report.status == "held":
        project.stage.note_failure("held", f"{name} is held until the bad rows are gone: {report.reason}")
    return report


def _with_upstream(project: ProjectDirectory, named: Mapping[str, ViewFile]) -> Queries:
    queries = {name: _query(project, view, named) for name, view in named.items()}
    waiting = [name for query in queries.values() for name in query.inputs]
    while waiting:
        if (name := waiting.pop()) not in queries and is_view(project, name) and (view := current_view(project, name)):
            queries[name] = _query(project, view, named)
            waiting += queries[name].inputs
    return queries


def _query(project: ProjectDirectory, view: ViewFile, new_views: Mapping[str, ViewFile]) -> ViewQuery:
    try:
        with explaining_old_sql(project, view):
            return ViewQuery(view, project, new_views)
    except NotFound as error:
        had = project.log(view.name).head().inputs if is_view(project, view.name) else []
        if gone := [name for name in had if name not in project.names()]:
            error.problem = f"{view.name} cannot be refreshed: its input {gone[0]} is gone."
            error.hint = f"Create that again, or remove the view with `sverify-cli source drop {view.name} --yes`."
        raise


def _planned(project: ProjectDirectory, queries: Queries) -> list[str]:
    """The order to refresh in. All are planned before the first is committed, so a mistake in one commits none."""
    order = _dependency_order(project, queries)
    schemas: dict[str, pa.Schema] = {}
    for name in order:
        with explaining_old_sql(project, queries[name].view):
            schemas[name] = queries[name].plan(_input_schemas(project, queries[name], schemas)).schema
    for name in order:
        head = project.log(name).head() if is_view(project, name) else None
        has_new_sql = head and head.contract and head.contract["plan"] != queries[name].view.plan
        if has_new_sql and schemas[name] != stored_schema(project, name):
            _require_readers_unbroken(project, name, name, schemas)
    return order


def _input_schemas(project: ProjectDirectory, query: ViewQuery, new: Mapping[str, pa.Schema]) -> dict[str, pa.Schema]:
    return {name: new[name] if name in new else stored_schema(project, name) for name in query.inputs}


def _require_readers_unbroken(
    project: ProjectDirectory, edited: str, changed: str, schemas: dict[str, pa.Schema]
) -> None:
    """Follows new columns downstream. A view that is broken already does not stand in the way."""
    for name in readers_of(project, changed):
        try:
            if name in schemas or (view := current_view(project, name)) is None:
                continue
            query = ViewQuery(view, project, schemas)
        except SverifyError:
            continue
        try:
            schema = query.checked_schema(_input_schemas(project, query, schemas))
        except SverifyError as error:
            try:
                query.checked_schema(_input_schemas(project, query, {}))
            except SverifyError:
                continue
            raise Refused(
                f"the new SQL of {edited} would break {name}, so nothing was refreshed: {error.problem}",
                "breaks-view",
                hint=f"Change {name} to match, or remove it with `sverify-cli source drop {name} --yes`.",
            ) from None
        if schema != stored_schema(project, name):
            _require_readers_unbroken(project, edited, name, schemas | {name: schema})


def _dependency_order(project: ProjectDirectory, queries: Queries) -> list[str]:
    """Stored views count too: a cycle may run through one that is not being refreshed now."""
    graph = {name: query.inputs for name, query in queries.items()}
    waiting = [name for inputs in graph.values() for name in inputs]
    while waiting:
        if (name := waiting.pop()) not in graph and name in project.names():
            graph[name] = project.log(name).head().inputs
            waiting += graph[name]
    try:
        return [name for name in TopologicalSorter(graph).static_order() if name in queries]
    except CycleError as error:
        cycle = " → ".join(reversed(error.args[1]))
        raise UsageError(f"views read each other in a cycle: {cycle}.", "cycle", hint="Change one of them.") from None
