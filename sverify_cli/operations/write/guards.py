"""What a proposal must pass before it is staged. A new guard is a function here, called from `check`."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from sverify_cli.compare.difference import Recast
from sverify_cli.errors import NotFound, Refused, SverifyError, listed
from sverify_cli.events import notice
from sverify_cli.formats.options import exceeds
from sverify_cli.operations.settings import Guards, Settings
from sverify_cli.rows.bag import Bag, MemoryBag
from sverify_cli.rows.keyed import repeated_rows, rows_with_keys
from sverify_cli.rows.types import require_columns
from sverify_cli.rules.check import require, tables_beside
from sverify_cli.rules.model import parse_rules
from sverify_cli.rules.outcome import RuleError
from sverify_cli.store.entry import Entry
from sverify_cli.store.proposal import Proposal
from sverify_cli.store.table import Table
from sverify_cli.values.render import row_lines

_OF_SETTINGS = ("repeated-key", "rule-broken", "too-many-deletes", "no-column", "no-table", "strict")


def check(
    table: Table, head: Entry | None, draft: Entry, proposal: Proposal, guards: Guards, settings: Settings
) -> None:
    """Refuse a proposal that any guard stands against."""
    name, rows = table.name, proposal.rows
    if head and draft.operation == "replace":
        _require_alike(name, head, draft, proposal, guards)
    if not proposal.checked_key:
        require_unique_key(rows, guards.key, "the new rows")
    if settings.key and list(settings.key) not in (list(guards.key), proposal.checked_key):
        _require_standing_key(name, settings.key, proposal, is_new=head is None)
    if head and guards.max_delete is not None:
        _limit_deletes(name, head, draft, proposal, guards.key or settings.key, guards.max_delete)
    subject = f"{name} would break a rule, so nothing was changed:"
    try:
        require(rows, parse_rules(guards.require), subject, tables_beside(table, rows))
    except RuleError as error:
        if head and not error.is_about_rows and error.rule in parse_rules(settings.rules):
            error.hint = _way_to_rewrite(name, str(error.rule), settings)
        raise
    if settings.odcs:
        from sverify_cli.contracts.odcs.guard import require_guard

        require_guard(settings.odcs, table, rows)


def require_expected_version(name: str, head: Entry | None, expected: int | None) -> None:
    if expected is not None and (head is None or head.version != expected):
        actual = "does not exist" if head is None else f"is at v{head.version}"
        raise Refused(
            f"{name} {actual}, but --expect-version is {expected}.",
            "unexpected-version",
            hint="Read it again, then retry.",
        )


def require_unique_key(rows: Bag, key: Sequence[str], among: str, cure: str = "add columns to --key") -> None:
    key = require_columns(key, rows.schema.names, "--key")
    if key and len(repeated := repeated_rows(rows, key)):
        raise Refused(
            f"the key ({', '.join(key)}) repeats in {among}:{row_lines(rows.select(repeated))}",
            "repeated-key",
            hint=f"Correct the rows, or {cure}.",
        )


def _way_to_rewrite(name: str, rule: str, settings: Settings) -> str:
    if rule in settings.require:
        others = "".join(f" --require {shlex.quote(each)}" for each in settings.require if each != rule)
        return (
            f"It is a standing rule of {name}. Take it away with `sverify-cli source set {name} --unset require"
            f"{others}`, and then add it again in DuckDB's SQL with --require."
        )
    return (
        f"{name} has it from {settings.require_contract}. Rewrite it there in DuckDB's SQL and set --require-contract "
        f"anew, or take that away with `sverify-cli source set {name} --unset require-contract`."
    )


def _require_alike(name: str, head: Entry, draft: Entry, proposal: Proposal, guards: Guards) -> None:
    if head.contents.rows and not draft.contents.rows and not guards.allow_empty:
        raise Refused(
            f"the delivery has no rows, while {name} has {head.contents.rows:,}: it probably failed.",
            "empty-delivery",
            hint="To empty the table, pass --allow-empty.",
        )
    if draft.schema_change and not (
        proposal.has_checked_schema or guards.allow_schema_change or guards.allow_new_columns
    ):
        raise Refused(
            f"the schema differs: {draft.schema_change}.",
            "schema-change",
            hint="If this is meant, pass --allow-schema-change.",
        )


def _require_standing_key(name: str, key: Sequence[str], proposal: Proposal, *, is_new: bool) -> None:
    """In words of its own, since no `--key` of the write would help."""
    cure = f"change the key with `sverify-cli source set {name} --key COLS`"
    if not is_new and (lacking := [column for column in key if column not in proposal.rows.schema.names]):
        raise Refused(
            f"the new rows lack {listed(lacking)} of the standing key, so nothing was changed.",
            "key-missing",
            hint=f"Keep it, or {cure}. "
            f"If the new key is not in {name} yet, first take this one away with `--unset key`.",
        )
    if is_new:
        require_unique_key(proposal.rows, key, "the new rows")
    elif proposal.change.inserts:
        require_unique_key(proposal.rows, key, "the new rows", cure)


def _limit_deletes(
    name: str, head: Entry, draft: Entry, proposal: Proposal, key: Sequence[str], limit: int | str
) -> None:
    had, count, what = head.contents.rows, draft.deleted, "row(s)"
    if exceeds(count, limit, had) and (key := require_columns(key, proposal.rows.schema.names, "--key")):
        gone = MemoryBag(proposal.change.deletes.table(key))
        remaining = Recast(proposal.rows, gone.schema)
        still_there = remaining.select(rows_with_keys(remaining, gone)).loaded()
        count, what = count - len(rows_with_keys(gone, still_there)), "key(s)"
    if exceeds(count, limit, had):
        cure = "Check that the delivery is whole, or raise the limit."
        if not key and head.contents.types != draft.contents.types:
            cure = "The rows changed because the columns did. Pass --key COLS to count only the keys that are gone."
        raise Refused(
            f"{name} would lose {count:,} {what} of {had:,} ({count / had:.1%}), more than --max-delete {limit}.",
            "too-many-deletes",
            hint=cure,
        )


def tell_of_lost_options(name: str, head: Entry, details: Mapping[str, Any]) -> None:
    if details.get("read_options", head.read_options) != head.read_options:
        notice(f"no version was made, so {name} does not remember the new read options.")


@contextmanager
def naming_settings(name: str, settings: Settings) -> Iterator[None]:
    """A refusal names a flag, which whoever reads it may never have typed."""
    try:
        yield
    except SverifyError as error:
        if isinstance(error, Refused | NotFound) and error.code in _OF_SETTINGS and settings.stored():
            where = f"`sverify-cli source show {name}` lists them, and `source set` changes them"
            error.hint = f"{error.hint}\n{name} has standing settings: {where}.".lstrip()
        raise
