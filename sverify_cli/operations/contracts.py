"""`contract record`, for an output that another tool made, `contract diff` and `contract status`."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, cast

from sverify_cli.connectors.lookup import find, rows_at
from sverify_cli.contracts.diff import ContractDiff, diff
from sverify_cli.contracts.lineage import (
    Mismatch,
    find_recorded,
    make_contract,
    plan_of,
    read_plans,
    require_no_rewind,
    write_contract,
)
from sverify_cli.contracts.record import MAX_CONTRACT_SIZE, Contract
from sverify_cli.errors import Collected, InvalidContract, Refused, UsageError
from sverify_cli.formats.options import ReadOptions
from sverify_cli.locations.locate import locate, names_table, require_stdin_once
from sverify_cli.locations.location import Location
from sverify_cli.operations.status import lag_of
from sverify_cli.rules.model import parse_promises
from sverify_cli.store.directory import ProjectDirectory
from sverify_cli.store.entry import Entry
from sverify_cli.store.names import parse_reference
from sverify_cli.words import FilePath


def record_contract(
    project: ProjectDirectory,
    view: str,
    plans: Sequence[FilePath],
    references: Sequence[str],
    ensures: Sequence[str],
    data: FilePath | None,
    options: ReadOptions | None,
    output: FilePath | None,
    *,
    force: bool,
) -> Contract:
    """A contract whose promises have been checked on `data`."""
    if not plans or not references:
        raise UsageError("a contract records a plan and its sources.", hint="Give at least one of each.")
    require_stdin_once([*plans, data])
    sources: dict[str, Entry] = {}
    for name, version in map(parse_reference, references):
        if sources.setdefault(name, entry := project.log(name).at(version)) != entry:
            raise UsageError(f"--source names two versions of {name}.", hint="Give the one that was read.")
    if target := None if output is None else locate(output):
        _require_replaceable(target, sources, project, force=force)
    plan, rules = plan_of(read_plans(plans)), parse_promises(ensures)
    if data is not None:
        from sverify_cli.rules.check import require

        subject = f"{data} breaks a rule, so no contract was written:"
        rules = require(rows_at(data, project, options or ReadOptions()), rules, subject)
    elif rules:
        raise UsageError("--ensure needs the rows to check it on.", hint="Give the output file as DATA.")
    contract = make_contract(view, plan, sources, rules)
    if target:
        write_contract(contract, target)
    return contract


def _require_replaceable(
    output: Location, sources: dict[str, Entry], project: ProjectDirectory, *, force: bool
) -> None:
    output.require_writable()
    if not (content := output.held_now(MAX_CONTRACT_SIZE)):
        return
    try:
        recorded = Contract.from_json(content)
    except InvalidContract:
        problem = f"{output} is not a contract, so it is left alone."
        raise Refused(problem, "not-a-contract", hint="Name another file with -o.") from None
    if not force:
        require_no_rewind(recorded, sources, project, output.label)


def diff_contracts(old: FilePath, new: FilePath, project: ProjectDirectory, object: str | None) -> ContractDiff:
    """Compare the contracts at two locations, in whichever formats they are."""
    require_stdin_once([old, new])
    words = os.fspath(old), os.fspath(new)
    files = {word: find(word, project) for word in words if not names_table(word, project.names())}
    if any(found.kind == "odcs" for found in files.values()):
        from sverify_cli.operations.as_odcs import diff_with_odcs

        return diff_with_odcs(words, files, project, object)
    sides = [(files.get(word) or find(word, project)).noting_staleness().promises(object) for word in words]
    return diff(*cast(list[Contract], sides))


State = Literal["current", "behind", Mismatch]
_MISMATCHES = {
    "other-table": "the project's table of that name is another one",
    "missing": "the table has no such version; it is at v{}",
    "digest-mismatch": "the project has other rows at that version",
}


@dataclass(frozen=True)
class SourceStatus:
    """How one source of a contract stands in the project."""

    name: str
    status: State
    recorded_version: int
    current_version: int | None
    detail: str
    inserted: int | None = None
    deleted: int | None = None


@dataclass(frozen=True)
class ContractStatus:
    """Whether an output is still current. It is true if so."""

    view: str
    sources: list[SourceStatus]
    plan_changed: bool | None
    """None if no plan was given to compare."""
    stale: str | None
    """Why the record may no longer be about the rows beside it."""

    def __bool__(self) -> bool:
        return self.current

    @property
    def current(self) -> bool:
        """Whether every source is current, the plan is the same and the record is not stale."""
        return all(source.status == "current" for source in self.sources) and not self.plan_changed and not self.stale


def source_statuses(contract: Contract, project: ProjectDirectory) -> list[SourceStatus]:
    return [_status(contract, name, project) for name in contract.sources]


def _status(contract: Contract, name: str, project: ProjectDirectory) -> SourceStatus:
    version = contract.sources[name]
    if name not in project.names():
        return SourceStatus(name, "missing", version, None, "the project has no such table")
    head = project.log(name).head()

    def status(state: State, detail: str, inserted: int | None = None, deleted: int | None = None) -> SourceStatus:
        return SourceStatus(name, state, version, head.version, detail, inserted, deleted)

    if not isinstance(recorded := find_recorded(contract, name, project, head), Entry):
        return status(recorded, _MISMATCHES[recorded].format(head.version))
    if recorded == head:
        lag = lag_of(project, name)
        return status("behind", f"the view itself is {lag}; refresh {name}") if lag else status("current", "", 0, 0)
    try:
        inserted, deleted = _distance(project, name, recorded, head)
    except Collected:
        return status("behind", f"now v{head.version}; the recorded version's rows were collected")
    return status("behind", f"now v{head.version}: {inserted} insert(s), {deleted} delete(s)", inserted, deleted)


def _distance(project: ProjectDirectory, name: str, recorded: Entry, head: Entry) -> tuple[int, int]:
    if head.sequence == recorded.sequence + 1:
        return head.inserted, head.deleted
    from sverify_cli.operations.read import compare
    from sverify_cli.store.table import DiskTable

    change = compare(DiskTable(project, name), recorded, head).change
    return len(change.inserts), len(change.deletes)
