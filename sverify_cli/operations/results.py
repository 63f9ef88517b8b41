"""What goes into a source, and what comes out."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import pyarrow as pa

from sverify_cli.operations.read import Mode
from sverify_cli.values.python_rows import Row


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


@dataclass(frozen=True)
class WriteResult:
    """What a write did. `inserted` and `deleted` are net counts."""

    name: str
    status: Literal["committed", "unchanged", "dry-run"]
    version: int
    previous_version: int | None
    digest: str
    rows: int
    inserted: int
    deleted: int
    schema_change: str | None = None

    def __str__(self) -> str:
        if self.status == "unchanged":
            return f"{self.name}@v{self.version}: unchanged; {self.rows} row(s)"
        start = "" if self.previous_version is None else f"v{self.previous_version}→"
        counts = f"{self.inserted} insert(s), {self.deleted} delete(s); {self.rows} row(s)"
        line = f"{self.name}@{start}v{self.version}: {counts}"
        return line + (" (dry run: nothing was committed)" if self.status == "dry-run" else "")
