"""Changing a source's standing settings."""

from collections.abc import Sequence
from dataclasses import fields, replace
from typing import TYPE_CHECKING

from sverify_cli.contracts.record import Contract
from sverify_cli.errors import NotFound, Refused, UsageError, listed, suggestion
from sverify_cli.events import notice
from sverify_cli.operations.dependents import due_now
from sverify_cli.operations.settings import Guards, Settings
from sverify_cli.operations.write.guards import require_key_for_updates, require_key_values, require_unique_key
from sverify_cli.rows.types import require_columns
from sverify_cli.rules.check import require, tables_beside
from sverify_cli.rules.model import parse_rules
from sverify_cli.store.commit import commit
from sverify_cli.store.table import Table
from sverify_cli.words import as_list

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
