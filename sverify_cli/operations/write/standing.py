"""Standing settings: guards that a source keeps, and applies to every write."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

from sverify_cli.contracts.record import Contract
from sverify_cli.errors import NotFound, Refused, UsageError, listed, suggestion
from sverify_cli.events import notice
from sverify_cli.operations.descriptions import Settings
from sverify_cli.operations.write.guards import Guards
from sverify_cli.rows.bag import Bag
from sverify_cli.rows.keyed import repeated_rows
from sverify_cli.rows.types import require_columns
from sverify_cli.rules.check import require, tables_beside
from sverify_cli.rules.model import parse_rules, promised
from sverify_cli.store.table import Table
from sverify_cli.values.render import row_lines
from sverify_cli.words import as_list

if TYPE_CHECKING:
    from sverify_cli.contracts.odcs.contract import OdcsContract

_FIELDS = {
    "key": ["key"],
    "require": ["require"],
    "max-delete": ["max_delete"],
    "require-contract": ["require_contract", "contract_rules", "odcs"],
    "strict": ["strict"],
    "any-order": ["any_order"],
    "allow-new-columns": ["allow_new_columns"],
}
_ALL = "all"
_SWITCHES = ("strict", "any_order", "allow_new_columns")
_GUARD_CODES = ("repeated-key", "rule-broken", "too-many-deletes", "no-column", "no-table", "strict")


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
    if not (names or contract or any(vars(given).values()) or given.max_delete == 0):
        raise UsageError(
            f"nothing to set. Give a setting or --unset; `sverify-cli source show {table.name}` lists them."
        )
    with table.transaction() as transaction:
        if transaction.head is None:
            raise NotFound(f"{table.name} was dropped.", "no-table")
        if transaction.head.kind == "view":
            raise Refused(f"{table.name} is a view. State its rules in its SQL file, with `-- ensures:`.", "is-a-view")
        # Without reading them, so that this also mends a damaged file.
        stored = {} if _ALL in names else Settings.of(table.log).stored()
        gone = {field for name in names for field in _FIELDS.get(name, ())}
        settings = Settings(**{field: value for field, value in stored.items() if field not in gone})
        rows = table.rows(transaction.head)
        if contract is not None:
            settings = _with_contract(settings, *contract, table, rows, skip_unsupported=skip_unsupported)
        # Only what is new is checked: a `references` that has ceased to hold must not stand in the way.
        given.check_unique_key(rows, table.name)
        rules = parse_rules([*given.require, *(settings.contract_rules if contract else ())])
        subject = f"{table.name} breaks a rule as it is now, so nothing was set:"
        require(rows, rules, subject, tables_beside(table, rows))
        settings = _with(settings, given, rows)
        transaction.keep_settings(settings.stored())
    return settings


def _setting_name(typed: str) -> str:
    name = typed.strip().removeprefix("--").replace("_", "-")
    if name not in (known := [*_FIELDS, _ALL]):
        raise UsageError(f"--unset: {typed!r} is no setting.{suggestion(name, known)} Use one of {listed(known)}.")
    return name


def _with_contract(
    settings: Settings,
    location: str,
    contract: "Contract | OdcsContract",
    table: Table,
    rows: Bag,
    *,
    skip_unsupported: bool,
) -> Settings:
    if not isinstance(contract, Contract):
        from sverify_cli.contracts.odcs.guard import make_guard

        guard = make_guard(contract, table, rows, skip_unsupported=skip_unsupported)
        return replace(settings, require_contract=location, contract_rules=[], odcs=guard)
    if not (rules := list(map(str, promised(contract)))):
        notice(f"the contract of {location} promises nothing about rows, so it will refuse none.")
    return replace(settings, require_contract=location, contract_rules=rules, odcs=None)


def _with(settings: Settings, given: Guards, rows: Bag) -> Settings:
    return replace(
        settings,
        key=require_columns(given.key, rows.schema.names, "--key") or settings.key,
        require=list(map(str, parse_rules([*settings.require, *given.require]))),
        max_delete=settings.max_delete if given.max_delete is None else str(given.max_delete),
        **{name: getattr(settings, name) or getattr(given, name) for name in _SWITCHES},
    )


def guards_under(settings: Settings, own: Guards, *, with_key: bool) -> Guards:
    """A write's own rules add to the standing ones, and its own key or limit takes their place this once."""
    return replace(
        own,
        key=own.key or (settings.key if with_key else ()),
        require=[*settings.rules, *own.require],
        max_delete=settings.max_delete if own.max_delete is None else own.max_delete,
        **{name: getattr(settings, name) or getattr(own, name) for name in _SWITCHES},
    )


def check_standing_key(name: str, key: Sequence[str], rows: Bag, *, may_repeat: bool) -> None:
    """In words of its own, since no `--key` of the write would help."""
    cure = f"or change the key with `sverify-cli source set {name} --key COLS`"
    if lacking := [column for column in key if column not in rows.schema.names]:
        raise Refused(
            f"the new rows lack {listed(lacking)} of the standing key, so nothing was changed. Keep it, {cure}. "
            f"If the new key is not in {name} yet, first take this one away with `--unset key`.",
            "key-missing",
        )
    if key and may_repeat and len(repeated := repeated_rows(rows, key)):
        raise Refused(
            f"the key ({', '.join(key)}) repeats in the new rows. Correct the rows, {cure}:"
            + row_lines(rows.select(repeated)),
            "repeated-key",
        )


@contextmanager
def naming_settings(name: str, settings: Settings) -> Iterator[None]:
    """A refusal names a flag, which whoever reads it may never have typed."""
    try:
        yield
    except (Refused, NotFound) as error:
        if not settings.stored() or error.code not in _GUARD_CODES:
            raise
        hint = (
            f"{name} has standing settings: `sverify-cli source show {name}` lists them, and `source set` changes them."
        )
        raise type(error)(f"{error}\n{hint}", error.code) from None
