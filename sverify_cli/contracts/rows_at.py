"""The rows that a contract's promises are checked on."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from sverify_cli.connectors.delta.log import table_at
from sverify_cli.connectors.iceberg import metadata as iceberg
from sverify_cli.formats.options import ReadOptions
from sverify_cli.locations.locate import locate, names_table
from sverify_cli.locations.location import Location
from sverify_cli.store.directory import ProjectDirectory
from sverify_cli.store.names import parse_reference
from sverify_cli.words import FilePath

if TYPE_CHECKING:
    from sverify_cli.rows.bag import Bag


def rows_at(given: FilePath, project: ProjectDirectory, options: ReadOptions, text_columns: Sequence[str] = ()) -> Bag:
    """The rows of a table of the project, a Delta or Iceberg table, or a file."""
    if names_table(given, project.names()):
        from sverify_cli.store.disk import DiskTable

        name, version = parse_reference(os.fspath(given))
        return DiskTable(project, name).read(version)[1]
    if (rows := lake_rows(location := locate(given))) is not None:
        return rows
    from sverify_cli.formats.file_bag import file_bag

    return file_bag(location, options, text_columns)


def lake_rows(location: Location) -> Bag | None:
    """The rows of the Delta or Iceberg table at a location, if one is there."""
    if table := table_at(location):
        from sverify_cli.connectors.delta.rows import delta_rows

        return delta_rows(table, None)
    if metadata := iceberg.metadata_for_rows(location):
        from sverify_cli.connectors.iceberg.rows import iceberg_rows

        return iceberg_rows(metadata)
    return None
