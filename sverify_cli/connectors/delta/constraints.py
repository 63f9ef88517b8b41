"""A contract's checks as Delta constraints.

They are stored as table properties, word for word. deltalake's `add_constraint` would store its own rewriting, which
rounds constants, drops brackets and is in a dialect that Spark does not read.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa
from deltalake import DeltaTable, QueryBuilder, write_deltalake

from sverify_cli.connectors.delta.rows import delta_errors
from sverify_cli.connectors.delta.table import ALTERATION
from sverify_cli.errors import Refused
from sverify_cli.events import notice
from sverify_cli.rules.dialects import Unexportable
from sverify_cli.rules.export import export

_PREFIX = "delta.constraints."
_OURS = "sverify_"
_ENFORCING_WRITER = 3


def constraints_of(table: DeltaTable) -> dict[str, str]:
    """The SQL of each constraint, by name."""
    settings = table.metadata().configuration
    return {key.removeprefix(_PREFIX): sql for key, sql in settings.items() if key.startswith(_PREFIX)}


def try_out(
    checks: dict[str, str], schema: pa.Schema, sample: list[pa.RecordBatch], own_schema: pa.Schema
) -> dict[str, str]:
    """The constraints for those checks that can have one. Refuses a table that Delta cannot take, touching nothing.

    `schema` and `sample` are in Delta's types. What a check means follows from `own_schema`, the table's own.
    """
    rows, wanted = pa.Table.from_batches(sample, schema), {}
    with TemporaryDirectory(prefix="sverify-") as scratch, _without_panic_reports():
        with delta_errors(Refused, "Delta cannot hold this table"):
            write_deltalake(scratch, rows)
        table, reasons = DeltaTable(scratch), {}
        for name, sql in checks.items():
            try:
                translated = export(sql, "delta", own_schema)
                with delta_errors(Refused, "something that deltalake cannot run"):
                    store(table, {name: translated})
                    write_deltalake(table, rows, mode="append")
                wanted[name] = translated
            except (Unexportable, Refused) as reason:
                reasons[sql] = reason
                table.alter.drop_constraint(name, raise_if_not_exists=False)
    for sql, why in reasons.items():
        notice(
            f"the rule {sql!r:.200} stays in the contract, but Delta will not enforce it: it uses {why}. "
            "`contract validate --rows` checks it."
        )
    return wanted


@contextmanager
def without_outdated(table: DeltaTable, wanted: dict[str, str]) -> Iterator[None]:
    """Drop those of our constraints that are not wanted just as they are written. They return if the block fails."""
    ours = {name: sql for name, sql in constraints_of(table).items() if name.startswith(_OURS)}
    outdated = {name: sql for name, sql in ours.items() if wanted.get(name) != sql}
    for name in outdated:
        table.alter.drop_constraint(name, **ALTERATION)
    version = table.version()
    try:
        yield
    except BaseException:
        if outdated and table.version() == version:
            with suppress(Exception):  # The first failure is the one to report.
                store(table, outdated)
        raise


def foreign_constraints(table: DeltaTable) -> list[str]:
    """Each with its name."""
    return [f"{name} ({sql:.100})" for name, sql in constraints_of(table).items() if not name.startswith(_OURS)]


def add_missing(table: DeltaTable, wanted: dict[str, str]) -> list[str]:
    """Constraints given at creation are stored but not enforced, so they are added after the rows."""
    missing = {name: sql for name, sql in wanted.items() if name not in constraints_of(table)}
    if missing:
        _require_holding(table, missing)
        store(table, missing)
    return list(missing)


def store(table: DeltaTable, constraints: dict[str, str]) -> None:
    """One commit, which fails if another writer has come since `table` was opened. It looks at no row."""
    settings = {_PREFIX + name: sql for name, sql in constraints.items()}
    if table.protocol().min_writer_version < _ENFORCING_WRITER:
        settings["delta.minWriterVersion"] = str(_ENFORCING_WRITER)
    table.alter.set_table_properties(settings, raise_if_not_exists=False, **ALTERATION)


def _require_holding(table: DeltaTable, constraints: dict[str, str]) -> None:
    """Delta's readers may take for granted that all rows meet a constraint."""
    counts = ", ".join(
        f"count(CASE WHEN {sql} IS NOT TRUE THEN 1 END) AS c{number}" for number, sql in enumerate(constraints.values())
    )
    answer = pa.table(QueryBuilder().register("t", table).execute(f"SELECT {counts} FROM t").read_all())
    for name, count in zip(constraints, answer.columns, strict=True):
        if broken := count[0].as_py():
            raise Refused(
                f"{broken:,} row(s) of the Delta table break the check {name}, so another writer has changed it. "
                "Publish with --force to overwrite them.",
                "conflict",
            )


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
