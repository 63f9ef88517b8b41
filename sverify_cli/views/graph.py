"""Refreshing several views in dependency order."""

from collections.abc import Iterator, Sequence
from graphlib import CycleError, TopologicalSorter

import pyarrow as pa

from sverify_cli.errors import UsageError
from sverify_cli.events import notice
from sverify_cli.store.directory import ProjectDirectory
from sverify_cli.store.disk import DiskTable
from sverify_cli.views.planning import ViewQuery, stored_schema
from sverify_cli.views.refresh import Refresh, RefreshOptions
from sverify_cli.views.report import RefreshReport
from sverify_cli.views.stored import chosen_views, without_sql
from sverify_cli.views.view_file import ViewFile
from sverify_cli.words import FilePath


def refresh_views(
    project: ProjectDirectory, given: Sequence[FilePath], options: RefreshOptions
) -> Iterator[RefreshReport]:
    files, wanting = chosen_views(project, given)
    yield from _refreshed(project, files, options)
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
        with table.transaction() as transaction:
            report = Refresh(queries[name], table, transaction).run(options)
        yield report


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
