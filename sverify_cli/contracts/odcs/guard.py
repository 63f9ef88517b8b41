"""An ODCS contract as a standing setting: kept as it was when it was set, and checked on every write."""

from collections.abc import Sequence
from typing import TypedDict

from sverify_cli.contracts.odcs.check import check
from sverify_cli.contracts.odcs.contract import OdcsContract
from sverify_cli.contracts.odcs.rules import OdcsRule
from sverify_cli.errors import Refused, UsageError
from sverify_cli.events import notice
from sverify_cli.rows.bag import Bag
from sverify_cli.rules.outcome import Outcome
from sverify_cli.store.disk import DiskTable
from sverify_cli.store.table import Table


class OdcsGuard(TypedDict):
    text: str
    object: str
    skipped: list[str]
    """The rules that could not be checked when it was set. No other may go unchecked later."""


def make_guard(contract: OdcsContract, table: Table, rows: Bag, *, skip_unsupported: bool) -> OdcsGuard:
    """Refuses unless the table's present rows meet the contract."""
    contract = contract.about(table.name)
    outcomes = _check(contract, table, rows)
    _require_unbroken(outcomes, rows, f"{table.name} breaks the contract as it is now, so nothing was set:")
    unchecked = [outcome for outcome in outcomes if outcome.unchecked]
    if unchecked and not skip_unsupported:
        raise _not_checked(unchecked, "nothing was set", "Pass --skip-unsupported to go without them.")
    if unchecked:
        notice(f"these rules will not be checked:{_reasons(unchecked)}")
    if len(unchecked) == len(outcomes):
        notice("nothing in the contract can be checked on rows, so it will refuse none.")
    skipped = [str(outcome.rule) for outcome in unchecked]
    return OdcsGuard(text=contract.text, object=contract.objects[0]["name"], skipped=skipped)


def require_guard(guard: OdcsGuard, table: Table, rows: Bag) -> None:
    """Refuse rows that break it. A skipped rule counts again as soon as it can be checked."""
    outcomes = _check(OdcsContract.parse(guard["text"]).choose(guard["object"]), table, rows)
    _require_unbroken(outcomes, rows, f"{table.name} would break its contract, so nothing was changed:")
    if lost := [each for each in outcomes if each.unchecked and str(each.rule) not in guard["skipped"]]:
        cure = f"`sverify-cli source set {table.name} --require-contract FILE --skip-unsupported`"
        raise _not_checked(lost, "nothing was changed", f"Remove the cause, or set the contract anew with {cure}.")


def _check(contract: OdcsContract, table: Table, rows: Bag) -> list[Outcome[OdcsRule]]:
    assert isinstance(table, DiskTable), "only a source in a project has standing settings"
    return check(contract, rows, table.project, table.name)


def _require_unbroken(outcomes: Sequence[Outcome[OdcsRule]], rows: Bag, subject: str) -> None:
    broken = [outcome for outcome in outcomes if outcome.is_broken]
    if grave := [outcome.explain(rows) for outcome in broken if not outcome.rule.is_warning]:
        raise Refused("\n".join([subject, *grave]).replace("\n", "\n  "), "rule-broken")
    for outcome in broken:
        notice(outcome.explain(rows))


def _reasons(unchecked: Sequence[Outcome[OdcsRule]]) -> str:
    return "".join(f"\n  {outcome.rule}: {outcome.unchecked}." for outcome in unchecked)


def _not_checked(unchecked: Sequence[Outcome[OdcsRule]], ending: str, hint: str) -> UsageError:
    return UsageError(
        f"{len(unchecked)} rule(s) of the contract cannot be checked, so {ending}:{_reasons(unchecked)}",
        "not-checked",
        hint=hint,
    )
