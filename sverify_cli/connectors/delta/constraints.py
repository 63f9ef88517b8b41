"""A contract's checks as Delta constraints.

They are stored as table properties, word for word. deltalake's `add_constraint` would store its own rewriting, which
rounds constants, drops brackets and is in a dialect that Spark does not read.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import pyarrow as pa
from deltalake import CommitProperties, DeltaTable, PostCommitHookProperties, QueryBuilder, TableFeatures

from sverify_cli.errors import Refused
from sverify_cli.events import notice
from sverify_cli.rules.dialects import Unexportable

ALTERATION: dict[str, Any] = {
    "commit_properties": CommitProperties(max_commit_retries=0),
    "post_commithook_properties": PostCommitHookProperties(cleanup_expired_logs=False),
}
"""For a commit that carries no contract: cleaning the log after it could remove the last one that does."""
_PREFIX = "delta.constraints."
OURS = "sverify_"
_ENFORCING_WRITER = 3
# deltalake's parser gives up at 50 levels, our query's included, and can take hours of backtracking to say so.
_DEEPEST = 44
_TOKEN = re.compile(r"'[^']*'|`[^`]*`|[(),]|\b(?:CASE|WHEN|THEN|ELSE|END|AND|OR|NOT|LIKE|FROM)\b|[-+*/%<>=|]+")


def constraints_of(table: DeltaTable) -> dict[str, str]:
    """The SQL of each constraint, by name."""
    settings = table.metadata().configuration
    return {key.removeprefix(_PREFIX): sql for key, sql in settings.items() if key.startswith(_PREFIX)}


def exported(checks: dict[str, str], schema: pa.Schema) -> dict[str, str]:
    """The constraints for those checks that mean the same in Delta. The others get a notice."""
    wanted = {}
    for name, condition in checks.items():
        from sverify_cli.rules.export import export  # It loads DuckDB.

        try:
            wanted[name] = _shallow(export(condition, "delta", schema))
        except Unexportable as reason:
            notice(
                f"the rule {condition!r:.200} stays in the contract, but Delta will not enforce it: it uses {reason}. "
                "`contract validate --rows` checks it."
            )
    return wanted


def _shallow(sql: str) -> str:
    """A bracket or a CASE is a level, and so is each operator that waits there. We write at most two that do."""
    levels = [0]
    for token in _TOKEN.findall(sql):
        if token in ("(", "CASE"):
            levels.append(1)
        elif token in (")", "END"):
            levels.pop()
        elif token[0] not in "'`":
            levels[-1] = 1 if token in (",", "WHEN", "THEN", "ELSE") else min(levels[-1] + 1, 3)
        if sum(levels) > _DEEPEST:
            raise Unexportable("a nesting too deep for deltalake")
    return sql


@contextmanager
def without_outdated(table: DeltaTable, wanted: dict[str, str]) -> Iterator[None]:
    """Drop those of our constraints that are not wanted just as they are written. They return if the block fails."""
    ours = {name: sql for name, sql in constraints_of(table).items() if name.startswith(OURS)}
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


def add_missing(table: DeltaTable, wanted: dict[str, str]) -> list[str]:
    """Constraints given at creation are stored but not enforced, so they are added after the rows."""
    present = constraints_of(table)
    if missing := {name: sql for name, sql in wanted.items() if name not in present}:
        counts = ", ".join(f"count(CASE WHEN {sql} IS NOT TRUE THEN 1 END) AS {name}" for name, sql in missing.items())
        (breaches,) = pa.table(QueryBuilder().register("t", table).execute(f"SELECT {counts} FROM t")).to_pylist()
        for name in filter(breaches.get, missing):  # Delta's readers may take for granted that all rows meet them.
            problem = f"{breaches[name]:,} row(s) of the Delta table break the check {name}: another writer changed it."
            raise Refused(problem, "conflict", hint="Publish with --force to overwrite them.")
        store(table, missing)
    # Spark refuses a table that lists its features and has a NOT NULL column, unless this one is among them.
    features = table.protocol().writer_features
    if features is not None and "invariants" not in features and not all(f.nullable for f in table.schema().fields):
        table.alter.add_feature(TableFeatures.Invariants, **ALTERATION)
    return list(missing)


def store(table: DeltaTable, constraints: dict[str, str]) -> None:
    """One commit, which fails if another writer has come since `table` was opened. It looks at no row."""
    settings = {_PREFIX + name: sql for name, sql in constraints.items()}
    if table.protocol().min_writer_version < _ENFORCING_WRITER:
        settings["delta.minWriterVersion"] = str(_ENFORCING_WRITER)
    table.alter.set_table_properties(settings, raise_if_not_exists=False, **ALTERATION)
