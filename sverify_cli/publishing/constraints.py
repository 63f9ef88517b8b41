"""A contract's checks as Delta constraints."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa
from deltalake import CommitProperties, DeltaTable, write_deltalake

from sverify_cli.contracts.delta_rows import delta_errors
from sverify_cli.errors import Refused
from sverify_cli.sql.datafusion.text import recased

_PREFIX = "delta.constraints."
_OURS = "sverify_"


def constraints_of(table: DeltaTable) -> dict[str, str]:
    settings = table.metadata().configuration
    return {key.removeprefix(_PREFIX): sql for key, sql in settings.items() if key.startswith(_PREFIX)}


def try_out(checks: dict[str, str], schema: pa.Schema, sample: list[pa.RecordBatch]) -> dict[str, str]:
    """The checks as Delta stores them. Refuses what Delta cannot take, before the real table is touched."""
    rows = pa.Table.from_batches(sample, schema)
    with TemporaryDirectory(prefix="sverify-") as scratch, _without_panic_reports():
        with delta_errors(Refused, "Delta cannot hold this table"):
            write_deltalake(scratch, rows)
        table = DeltaTable(scratch)
        for name, sql in checks.items():
            with delta_errors(Refused, f"Delta cannot enforce the check {name} ({sql}). Rewrite or remove it"):
                table.alter.add_constraint({name: recased(sql, name, schema.names)})
                write_deltalake(table, rows, mode="append")  # It rewrites checks, and must read its own text back.
        return constraints_of(table)


def drop_outdated(table: DeltaTable, wanted: dict[str, str]) -> None:
    for name, sql in constraints_of(table).items():
        if name.startswith(_OURS) and wanted.get(name) != sql:
            table.alter.drop_constraint(name, commit_properties=CommitProperties(max_commit_retries=0))


def add_missing(table: DeltaTable, wanted: dict[str, str]) -> list[str]:
    """Constraints given at creation are stored but not enforced, so they are added after the rows."""
    missing = {name: sql for name, sql in wanted.items() if name not in constraints_of(table)}
    if missing:
        table.alter.add_constraint(missing, commit_properties=CommitProperties(max_commit_retries=0))
    return list(missing)


@contextmanager
def _without_panic_reports() -> Iterator[None]:
    """Some checks make deltalake panic, which it prints straight to the descriptor besides raising."""
    original = os.dup(2)
    try:
        with Path(os.devnull).open("wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(original, 2)
        os.close(original)
