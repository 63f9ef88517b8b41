"""Refreshing several views in dependency order."""

from collections.abc import Iterator, Sequence
from graphlib import CycleError, TopologicalSorter

import pyarrow as pa

from sverify_cli.errors import NotFound, SverifyError, UsageError
from sverify_cli.events import notice
from sverify_cli.operations.refresh.planning import ViewQuery, stored_schema
from sverify_cli.operations.refresh.refresh import Refresh, RefreshOptions
from sverify_cli.operations.refresh.report import RefreshReport
from sverify_cli.operations.refresh.stored import chosen_views, without_sql
from sverify_cli.operations.refresh.view_file import ViewFile
from sverify_cli.store.commit import commit
from sverify_cli.store.directory import ProjectDirectory
from sverify_cli.store.disk import DiskTable
from sverify_cli.words import FilePath


def refresh_views(
    project: ProjectDirectory, given: Sequence[FilePath], options: RefreshOptions
) -> Iterator[RefreshReport]:
    files, wanting = chosen_views(project, given)
    yield from (_refreshed if given else _refreshed_apart)(project, files, options)
    if wanting:
        raise without_sql(wanting)


def _refreshed(
    project: ProjectDirectory, files: Sequence[ViewFile], options: RefreshOptions
) -> Iterator[RefreshReport]:
    """Every view is planned before the first is committed, so a mistake in one commits none."""
    views = {view.name: view for view in files}
    if len({name.lower() for name in views}) < len({view.label for view in files}):
        raise UsageError("two of these files would make views of one name. Rename one.", "bad-name")
    project.require_project()
    queries = {name: ViewQuery(view, project, views) for name, view in views.items()}
    inputs = {name: query.inputs for name, query in queries.items()}
    order = _dependency_order(project, inputs)

    planned: dict[str, pa.Schema] = {}
    for name in order:
        schemas = {each: planned[each] if each in planned else stored_schema(project, each) for each in inputs[name]}
        planned[name] = queries[name].plan(schemas).schema

    for name in order:
        table = DiskTable(project, name)
        if absent := [each for each in inputs[name] if each in views and each not in project.names()]:
            notice(f"{name} is held too: its input {absent[0]} has no rows yet.")
            yield RefreshReport.at(name, table.log.head() if table.exists() else None, "held", f"{absent[0]} is held")
            continue
        with commit(table) as staged:
            report = Refresh(queries[name], table, staged).run(options)
        yield report


def _refreshed_apart(
    project: ProjectDirectory, stored: Sequence[ViewFile], options: RefreshOptions
) -> Iterator[RefreshReport]:
    """A view that fails stops only those that read it. The worst failure is raised at the end."""
    views = {view.name: view for view in stored}
    inputs = {name: project.log(name).head().inputs for name in views}
    errors: dict[str, SverifyError] = {}
    skipped: set[str] = set()
    for name in _dependency_order(project, inputs):
        if failed := [each for each in inputs[name] if each in errors or each in skipped]:
            notice(f"{name} was skipped, because its input {failed[0]} could not be refreshed.")
            skipped.add(name)
            continue
        try:
            _require_inputs(project, name, inputs[name])
            yield from _refreshed(project, [views[name]], options)
        except SverifyError as error:
            errors[name] = error
    if errors:
        worst = errors.pop(max(errors, key=lambda name: errors[name].exit_status))
        for name, other in errors.items():
            notice(f"{name} failed too: {other}")
        raise worst


def _require_inputs(project: ProjectDirectory, view: str, inputs: Sequence[str]) -> None:
    tables = set(map(str.lower, project.names()))
    if gone := [name for name in inputs if name.lower() not in tables]:
        raise NotFound(
            f"{view} cannot be refreshed: its input {gone[0]} is gone. Create that again, or remove the view with "
            f"`sverify-cli source drop {view} --yes`.",
            "no-table",
        )


def _dependency_order(project: ProjectDirectory, inputs: dict[str, list[str]]) -> list[str]:
    """Stored views count too: a cycle may run through one that is not being refreshed now."""
    graph, waiting = dict(inputs), [name for names in inputs.values() for name in names]
    while waiting:
        if (name := waiting.pop()) not in graph and name in project.names():
            graph[name] = project.log(name).head().inputs
            waiting += graph[name]
    try:
        return [name for name in TopologicalSorter(graph).static_order() if name in inputs]
    except CycleError as error:
        cycle = " → ".join(reversed(error.args[1]))
        raise UsageError(f"views read each other in a cycle: {cycle}. Change one of them.", "cycle") from None
