"""Refreshing several views in dependency order."""

from collections.abc import Iterator, Sequence
from graphlib import CycleError, TopologicalSorter

import pyarrow as pa

from sverify_cli.errors import UsageError, listed
from sverify_cli.events import notice
from sverify_cli.store.directory import ProjectDirectory
from sverify_cli.store.disk import DiskTable
from sverify_cli.store.layouts import schema_of
from sverify_cli.views.query import Feed, Query, input_names
from sverify_cli.views.refresh import Refresh, RefreshOptions
from sverify_cli.views.report import RefreshReport
from sverify_cli.views.view_file import ViewFile


def refresh_views(
    project: ProjectDirectory, files: Sequence[ViewFile], options: RefreshOptions
) -> Iterator[RefreshReport]:
    """Every view is planned before the first is committed, so a mistake in one commits none."""
    views = {view.name: view for view in files}
    if len({name.lower() for name in views}) < len({view.label for view in files}):
        raise UsageError("two of these files would make views of one name. Rename one.", "bad-name")
    project.require_project()
    tables = [*project.names(), *views]
    inputs = {name: list(dict.fromkeys(input_names(view, tables))) for name, view in views.items()}
    order = _dependency_order(project, inputs)

    planned: dict[str, pa.Schema] = {}
    for name in order:
        _require_rules_have_inputs(views[name], inputs[name])
        schemas = {
            each: planned[each] if each in planned else schema_of(project.log(each).head().contents)
            for each in inputs[name]
        }
        planned[name] = Query(views[name], schemas).schema

    for name in order:
        table = DiskTable(project, name)
        if absent := [each for each in inputs[name] if each in views and each not in project.names()]:
            notice(f"{name} is held too: its input {absent[0]} has no rows yet.")
            yield RefreshReport.at(name, table.log.head() if table.exists() else None, "held", f"{absent[0]} is held")
            continue
        with table.transaction() as transaction, Feed() as feed:
            report = Refresh(views[name], table, inputs[name], transaction, feed).run(options)
        yield report


def _dependency_order(project: ProjectDirectory, inputs: dict[str, list[str]]) -> list[str]:
    """Stored views count too: a cycle may run through one that is not being refreshed now."""
    graph, waiting = dict(inputs), [name for names in inputs.values() for name in names]
    while waiting:
        if (name := waiting.pop()) not in graph and name in project.names():
            graph[name] = list((project.log(name).head().contract or {}).get("sources", ()))
            waiting += graph[name]
    try:
        return [name for name in TopologicalSorter(graph).static_order() if name in inputs]
    except CycleError as error:
        cycle = " → ".join(reversed(error.args[1]))
        raise UsageError(f"views read each other in a cycle: {cycle}. Change one of them.", "cycle") from None


def _require_rules_have_inputs(view: ViewFile, inputs: list[str]) -> None:
    for table in view.requires:
        if table.lower() not in map(str.lower, inputs):
            raise UsageError(
                f"{view.label} has a `requires` for {table!r}, but reads only {listed(inputs)}.", "bad-header"
            )
