"""What a proposal must pass before it is staged, and changing what a source asks of every one.

A new guard is a function here, called from `check`.
"""

import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields, replace
from typing import TYPE_CHECKING

import pyarrow as pa

from sverify_cli.compare.difference import Recast
from sverify_cli.contracts.record import Contract
from sverify_cli.errors import NotFound, Refused, UsageError, listed, suggestion
from sverify_cli.events import notice
from sverify_cli.formats.options import exceeds
from sverify_cli.operations.dependents import due_now, require_no_new_orphans
from sverify_cli.operations.settings import Guards, Settings
from sverify_cli.operations.write.delivery_guards import check_delivery
from sverify_cli.operations.write.origin import Write
from sverify_cli.rows.bag import Bag, MemoryBag
from sverify_cli.rows.change import repeated_rows, rows_with_keys
from sverify_cli.rows.types import require_columns
from sverify_cli.rules.check import RuleError, require, tables_beside
from sverify_cli.rules.model import References, parse_rules
from sverify_cli.store.commit import commit
from sverify_cli.store.entry import Entry
from sverify_cli.store.proposal import Proposal
from sverify_cli.store.table import DiskTable, Table
from sverify_cli.values.render import row_lines
from sverify_cli.words import as_list

_OF_SETTINGS = (
    "repeated-key",
    "rule-broken",
    "too-many-deletes",
    "too-many-updates",
    "no-column",
    "no-table",
    "strict",
)


def check(write: Write, proposal: Proposal) -> None:
    """Refuse a proposal that any guard stands against."""
    table, guards = write.table, write.guards
    if write.delivered:
        write.details["accepted"] = check_delivery(table.name, write.delivered, guards)
    _check_keys(write, proposal)
    require_key_for_updates(table.name, guards.max_update, write.key)
    if write.head and (guards.max_delete is not None or guards.max_update is not None):
        _check_limits(write, write.head, proposal)
    _check_rules(write, proposal.rows)
    if isinstance(table, DiskTable):
        require_no_new_orphans(table, proposal)
    if write.settings.odcs:
        from sverify_cli.contracts.odcs.check import require_guard

        require_guard(write.settings.odcs, table, proposal.rows)


def referenced_tables(table: Table, own: Guards) -> list[Table]:
    """A write locks these too, or another could take away the very row that a new one refers to."""
    if not isinstance(table, DiskTable):
        return []
    standing = Settings.of(table.log).require if table.exists() else []
    rules = due_now(table, parse_rules([*standing, *own.require]))
    names = {rule.table.lower() for rule in rules if isinstance(rule, References)}
    return [table.neighbour(name) for name in table.project.names() if name.lower() in names and name != table.name]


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


def require_key_values(rows: Bag, key: Sequence[str], among: str) -> None:
    """A key that is all NULL identifies nothing."""
    key = require_columns(key, rows.schema.names, "--key")
    if key and any(all(column.null_count for column in batch.columns) for batch in rows.batches(key)):
        nulls = MemoryBag(pa.table({name: pa.nulls(1, rows.schema.field(name).type) for name in key}))
        if len(keyless := rows_with_keys(rows, nulls)):
            raise Refused(
                f"the key ({', '.join(key)}) is NULL in {among}:{row_lines(rows.select(keyless))}",
                "null-key",
                hint="Give each row a key, or leave it out.",
            )


def require_key_for_updates(name: str, limit: int | str | None, key: Sequence[str]) -> None:
    if limit is not None and not key:
        raise UsageError(
            f"--max-update counts the rows that change under a key, and {name} has none.",
            hint="Give --key COLS, or go without the limit.",
        )


def _check_keys(write: Write, proposal: Proposal) -> None:
    name, rows, own, standing = write.table.name, proposal.rows, list(write.guards.key), list(write.settings.key)
    if not write.checked_key:
        require_unique_key(rows, own, "the new rows")
    if standing not in (own, write.checked_key):
        # In words of its own, since no `--key` of the write would help.
        cure = f"change the key with `sverify-cli source set {name} --key COLS`"
        if lacking := [column for column in standing if column not in rows.schema.names]:
            raise Refused(
                f"the new rows lack {listed(lacking)} of the standing key, so nothing was changed.",
                "key-missing",
                hint=f"Keep it, or {cure}. "
                f"If the new key is not in {name} yet, first take this one away with `--unset key`.",
            )
        if proposal.change.inserts:
            require_unique_key(rows, standing, "the new rows", cure)
    for key in (own, standing) if own != standing else (own,):
        require_key_values(proposal.change.inserts, key, "the new rows")


def _check_limits(write: Write, head: Entry, proposal: Proposal) -> None:
    """With a key, a row that comes back changed is an update and no loss. Shares are of the rows being replaced."""
    name, guards, change = write.table.name, write.guards, proposal.change
    had = len(write.delivered.before) if write.delivered else head.contents.rows
    limits = [limit for limit in (guards.max_delete, guards.max_update) if limit is not None]
    if not any(exceeds(len(change.deletes), limit, had) for limit in limits):
        return
    key = require_columns(write.key, proposal.rows.schema.names, "--key")
    updated = 0
    if key:
        gone = MemoryBag(change.deletes.table(key))
        remaining = Recast(proposal.rows, gone.schema)
        updated = len(rows_with_keys(gone, remaining.select(rows_with_keys(remaining, gone)).loaded()))
    if guards.max_delete is not None and exceeds(lost := len(change.deletes) - updated, guards.max_delete, had):
        cure = "Check that the delivery is whole, or raise the limit."
        if not key and head.contents.types != proposal.contents.types:
            cure = "The rows changed because the columns did. Pass --key COLS to count only the keys that are gone."
        raise Refused(
            f"{name} would lose {lost:,} {'key' if key else 'row'}(s) of {had:,} ({lost / max(had, 1):.1%}), "
            f"more than --max-delete {guards.max_delete}.",
            "too-many-deletes",
            hint=cure,
        )
    if guards.max_update is not None and exceeds(updated, guards.max_update, had):
        raise Refused(
            f"{name} would have {updated:,} row(s) of {had:,} ({updated / max(had, 1):.1%}) updated, "
            f"more than --max-update {guards.max_update}.",
            "too-many-updates",
            hint=f"If that is right, pass --max-update {updated}.",
        )


def _check_rules(write: Write, rows: Bag) -> None:
    table, settings = write.table, write.settings
    subject = f"{table.name} would break a rule, so nothing was changed:"
    try:
        require(rows, due_now(table, parse_rules(write.guards.require)), subject, tables_beside(table, rows))
    except RuleError as error:
        if not error.is_about_rows and error.rule in parse_rules(settings.rules):
            error.hint = _way_to_rewrite(table.name, str(error.rule), settings)
        raise


def _way_to_rewrite(name: str, rule: str, settings: Settings) -> str:
    if rule in settings.require:
        others = "".join(f" --require {shlex.quote(each)}" for each in settings.require if each != rule)
        return (
            f"It is a standing rule of {name}. Keep only the others with `sverify-cli source set {name} --unset "
            f"require{others}`, and then add it in DuckDB's SQL with --require."
        )
    return (
        f"{name} has it from {settings.require_contract}. Rewrite it there in DuckDB's SQL and set --require-contract "
        f"anew, or take that away with `sverify-cli source set {name} --unset require-contract`."
    )


@contextmanager
def naming_settings(name: str, settings: Settings) -> Iterator[None]:
    """A refusal names a flag, which whoever reads it may never have typed."""
    try:
        yield
    except (Refused, NotFound) as error:
        if error.code in _OF_SETTINGS and settings.stored():
            where = f"`sverify-cli source show {name}` lists them, and `source set` changes them"
            error.hint = f"{error.hint}\n{name} has standing settings: {where}.".lstrip()
        raise


if TYPE_CHECKING:
    from sverify_cli.contracts.odcs.contract import OdcsContract

_OF_A_CONTRACT = ("contract_rules", "odcs")
_ALL = "all"


def change_settings(
    table: Table,
    given: Guards,
    contract: "tuple[str, Contract | OdcsContract] | None",
    unset: str | Sequence[str],
    *,
    skip_unsupported: bool = False,
) -> Settings:
    """Take away `unset`, then add what is given: a contract comes with its location. Rules add to those there are."""
    names = [_setting_name(part) for item in as_list(unset) for part in item.split(",")]
    if not (names or contract or any(vars(given).values()) or 0 in (given.max_delete, given.max_update)):
        raise UsageError(
            "nothing to set.", hint=f"Give a setting or --unset; `sverify-cli source show {table.name}` lists them."
        )
    with commit(table) as staged:
        if (head := staged.head) is None:
            raise NotFound(f"{table.name} was dropped.", "no-table")
        if head.kind == "view":
            raise Refused(
                f"{table.name} is a view.", "is-a-view", hint="State its rules in its SQL file, with `-- ensures:`."
            )
        # Without reading them, so that this also mends a damaged file.
        stored = {} if _ALL in names else Settings.of(table.log).stored()
        gone = [*names, *(_OF_A_CONTRACT if "require_contract" in names else ())]
        settings = Settings(**{field: value for field, value in stored.items() if field not in gone})
        rows = table.rows(head)
        if contract is not None:
            location, terms = contract
            settings = replace(settings, require_contract=location, contract_rules=[], odcs=None)
            if not isinstance(terms, Contract):
                from sverify_cli.contracts.odcs.check import make_guard

                settings = replace(settings, odcs=make_guard(terms, table, rows, skip_unsupported=skip_unsupported))
            elif terms.rules:
                settings = replace(settings, contract_rules=list(map(str, terms.rules)))
            else:
                notice(f"the contract of {location} promises nothing about rows, so it will refuse none.")
        # Only what is new is checked: a `references` that has ceased to hold must not stand in the way.
        require_unique_key(rows, given.key, table.name)
        require_key_values(rows, given.key, table.name)
        rules = parse_rules([*given.require, *(settings.contract_rules if contract else ())])
        subject = f"{table.name} breaks a rule as it is now, so nothing was set:"
        require(rows, due_now(table, rules), subject, tables_beside(table, rows))
        key = require_columns(given.key, rows.schema.names, "--key") or settings.key
        settings = replace(settings, key=key, **given.over(settings))
        settings = replace(settings, partition=require_columns(settings.partition, rows.schema.names, "--partition"))
        require_key_for_updates(table.name, settings.max_update, key)
        staged.stage_settings(settings.stored())
    return settings


def _setting_name(typed: str) -> str:
    name = typed.strip().removeprefix("--").replace("_", "-")
    known = [each.name.replace("_", "-") for each in fields(Settings) if each.name not in _OF_A_CONTRACT] + [_ALL]
    if name not in known:
        raise UsageError(f"--unset: {typed!r} is no setting.{suggestion(name, known)} Use one of {listed(known)}.")
    return name.replace("-", "_")
