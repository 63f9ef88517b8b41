"""What goes into a source, and what comes out."""

from collections.abc import Iterable
from dataclasses import dataclass

import pyarrow as pa

from sverify_cli.operations.read import Mode
from sverify_cli.values.cast import Row


@dataclass(frozen=True)
class Changes:
    """Rows to insert and to delete: Arrow tables, tuples in schema order, or dicts."""

    inserts: pa.Table | Iterable[Row] | None = None
    deletes: pa.Table | Iterable[Row] | None = None


@dataclass(frozen=True)
class Snapshot:
    """A version and its rows."""

    version: int
    table: pa.Table


@dataclass(frozen=True)
class SourceBatch:
    """The net change between two versions."""

    since: int
    until: int
    mode: Mode
    inserts: pa.Table
    deletes: pa.Table
    table: pa.Table | None
    """The whole table at `until` if it was replaced in between."""
