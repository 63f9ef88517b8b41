"""A contract's checks as Delta constraints.

They are stored as table properties, word for word. deltalake's `add_constraint` would store its own rewriting, which
rounds constants, drops brackets and is in a dialect that Spark does not read.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from tempfile import TemporaryDirectory

import pyarrow as pa
from deltalake import DeltaTable, QueryBuilder

from sverify_cli.connectors.delta.rows import delta_errors
from sverify_cli.connectors.delta.table import ALTERATION
from sverify_cli.errors import Refused, SverifyError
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


def enforceable(checks: dict[str, str], schema: pa.Schema, own_schema: pa.Schema) -> dict[str, str]:
    """The constraints for those checks that can have one. The others get a notice.

    `schema` is in Delta's types. What a check means follows from `own_schema`, the table's own.
    """
    wanted, reasons = {}, {}
    for name, sql in checks.items():
        try:
            wanted[name] = export(sql, "delta", own_schema)
        except Unexportable as error:
            reasons[name] = str(error)
    reasons |= _unrunnable(wanted, schema) if wanted else {}
    for name, reason in reasons.items():
        notice(
            f"the rule {checks[name]!r:.200} stays in the contract, but Delta will not enforce it: it uses {reason}. "
            "`contract validate --rows` checks it."
        )
    return {name: sql for name, sql in wanted.items() if name not in reasons}


def _unrunnable(constraints: dict[str, str], schema: pa.Schema) -> dict[str, str]:
    """Why deltalake cannot run each one that it cannot, such as one that is nested too deeply for its parser.

    They are tried on an empty table. That writes nothing, so no failure of the disk can cost a constraint.
    """

    def fault(*conditions: str) -> str | None:
        try:
            with delta_errors(Refused, "something that deltalake cannot run"):
                _count_breaches(empty, conditions)
        except Refused as refusal:
            return refusal.problem.removesuffix(".")
        return None

    with TemporaryDirectory(prefix="sverify-") as scratch:
        with delta_errors(SverifyError, f"cannot write in {scratch}"):
            empty = DeltaTable.create(scratch, schema)
        suspects = constraints if fault(*constraints.values()) else {}
        return {name: reason for name, sql in suspects.items() if (reason := fault(sql))}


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
    for name, broken in zip(constraints, _count_breaches(table, constraints.values()), strict=True):
        if broken:
            raise Refused(
                f"{broken:,} row(s) of the Delta table break the check {name}, so another writer has changed it.",
                "conflict",
                hint="Publish with --force to overwrite them.",
            )


def _count_breaches(table: DeltaTable, conditions: Iterable[str]) -> list[int]:
    counts = ", ".join(f"count(CASE WHEN {sql} IS NOT TRUE THEN 1 END) AS c{n}" for n, sql in enumerate(conditions))
    answer = pa.table(QueryBuilder().register("t", table).execute(f"SELECT {counts} FROM t").read_all())
    return [column[0].as_py() for column in answer.columns]
