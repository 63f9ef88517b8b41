"""`contract record`, `export`, `diff` and `status`. ODCS and rows are loaded only where they are needed."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Literal, TypeVar, cast

from sverify_cli.connectors.lookup import find, rows_at, stored_rows
from sverify_cli.contracts import MAX_CONTRACT_SIZE, lineage
from sverify_cli.contracts.record import Contract, Found
from sverify_cli.errors import Collected, InvalidContract, Refused, UsageError, listed
from sverify_cli.events import notice
from sverify_cli.formats.options import ReadOptions
from sverify_cli.locations.locate import locate, names_table, require_not_input, require_stdin_once
from sverify_cli.locations.location import Location
from sverify_cli.operations.settings import Settings
from sverify_cli.operations.status import lag_of
from sverify_cli.rules.model import NotNull, Rule, Unique, parse_promises, parse_rules
from sverify_cli.store.directory import ProjectDirectory
from sverify_cli.store.entry import Entry
from sverify_cli.store.names import parse_reference
from sverify_cli.words import FilePath

if TYPE_CHECKING:
    from pyarrow import Schema

    from sverify_cli.contracts.diff import ContractDiff
    from sverify_cli.contracts.odcs.contract import OdcsContract

_Contract = TypeVar("_Contract")
_OTHER_FILE = "Name another file with -o."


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
    target = None if output is None else locate(output)
    if target and (recorded := _replaced(target, Contract.from_json, "a contract")) and not force:
        lineage.require_no_rewind(recorded, sources, project, target.label)
    plan, rules = lineage.plan_of([locate(file).read() for file in plans]), parse_promises(ensures)
    if data is not None:
        from sverify_cli.rules.check import require

        subject = f"{data} breaks a rule, so no contract was written:"
        rules = require(rows_at(data, project, options or ReadOptions()), rules, subject)
    elif rules:
        raise UsageError("--ensure needs the rows to check it on.", hint="Give the output file as DATA.")
    contract = lineage.make_contract(view, plan, sources, rules)
    if target:
        lineage.write_contract(contract, target)
    return contract


def _replaced(target: Location, read: Callable[[bytes], _Contract | None], noun: str) -> _Contract | None:
    """The contract that writing would replace. No other file ever is."""
    target.require_writable()
    if not (content := target.held_now(MAX_CONTRACT_SIZE)):
        return None
    with suppress(InvalidContract):
        if contract := read(content):
            return contract
    raise Refused(f"{target} is not {noun}, so it is left alone.", "not-a-contract", hint=_OTHER_FILE)


def export_contract(
    location: FilePath, project: ProjectDirectory, at: int | None, output: FilePath | None
) -> OdcsContract:
    from sverify_cli.contracts.odcs.contract import OdcsContract

    def read(content: bytes) -> str | None:
        held = OdcsContract.parse(content)
        return held.text if isinstance(held.document, dict) and held.document.get("kind") == "DataContract" else None

    word, target = os.fspath(location), None if output is None else locate(output)
    if isinstance(found := _look_up(word, project, at), Found) and found.kind == "odcs":
        raise UsageError(f"{word} is an ODCS file already.", hint="Copy it.")
    if target and isinstance(found, Found):
        require_not_input(target, [word], "-o")
    text = target and _replaced(target, read, "an ODCS contract")
    if target and text and isinstance(found, Settings) and found.odcs:
        problem = f"{target} has the rules that {word} requires, so it is left alone."
        if text == found.odcs["text"] or target.is_same(locate(str(found.require_contract))):
            raise Refused(problem, "required-contract", hint=_OTHER_FILE)
    contract = _exported(word, found, project, at)
    if own := [rule.value["implementation"] for rule in contract.rules if rule.kind == "custom"]:
        notice(f"other engines may read {listed(own)} differently, so that is a custom rule, for sverify-cli only.")
    if target:
        target.write(contract.text.encode())
    return contract


def _look_up(word: str, project: ProjectDirectory, at: int | None = None) -> Found | Settings:
    """A source has no record, but it has settings."""
    if at is None and names_table(word, project.names()):
        log = project.log(parse_reference(word)[0])
        if log.head().kind == "source":
            return Settings.of(log)
    return find(word, project, at)


def _exported(word: str, found: Found | Settings, project: ProjectDirectory, at: int | None = None) -> OdcsContract:
    from sverify_cli.contracts.odcs.export import export

    if isinstance(found, Settings):
        return export(*_promises_of_source(word, found, project))
    contract, schema = found.noting_staleness().contract, None
    try:
        schema = stored_rows(word, found, project, at).schema
    except UsageError as error:
        if error.code != "no-rows":
            raise
        notice(f"{found.location} has no rows, so only the columns that its promises name are known, and no types.")
    return export(contract.view, schema, contract.rules)


def _promises_of_source(word: str, settings: Settings, project: ProjectDirectory) -> tuple[str, Schema, list[Rule]]:
    name, version = parse_reference(word)
    rows, log = rows_at(word, project, ReadOptions()), project.log(name)
    if settings.stored() and log.at(version) != log.head():
        notice(f"the standing settings of {name} are left out, as they need not hold for an earlier version.")
        settings = Settings()
    if settings.odcs:
        notice(f"the rules that {name} has from {settings.require_contract} are left out. That file states them.")
    key: list[Rule] = [Unique(tuple(settings.key))] if settings.key else []
    # A standing key may have a NULL, and a primary key may not.
    if key and not any(column.null_count for batch in rows.batches(settings.key) for column in batch.columns):
        key += map(NotNull, settings.key)
    return log.name, rows.schema, [*key, *parse_rules(settings.rules)]


def diff_contracts(old: FilePath, new: FilePath, project: ProjectDirectory, object: str | None) -> ContractDiff:
    """Two records are compared as they are, and anything else as ODCS."""
    from sverify_cli.contracts.diff import diff_odcs, diff_records

    require_stdin_once([old, new])
    words = os.fspath(old), os.fspath(new)
    sides = {word: _look_up(word, project) for word in words}
    records = [found for found in map(sides.get, words) if isinstance(found, Found) and found.kind != "odcs"]
    if len(records) == len(words):
        return diff_records(*(cast(Contract, found.noting_staleness().promises(object)) for found in records))
    files = {word: each.odcs(object) for word, each in sides.items() if isinstance(each, Found) and each.kind == "odcs"}
    others = {word: _standing_for(word, sides[word], project) for word in sides if word not in files}
    for other in others.values():
        files = {word: contract.about(other.objects[0]["name"]) for word, contract in files.items()}
    return diff_odcs(*((files | others)[word] for word in words))


def _standing_for(word: str, found: Found | Settings, project: ProjectDirectory) -> OdcsContract:
    """A source's copy of the contract that it requires, or else the export."""
    from sverify_cli.contracts.odcs.contract import OdcsContract

    if isinstance(found, Found) or not found.odcs or parse_reference(word)[1] is not None:
        return _exported(word, found, project)
    if found.key or found.require:
        notice(f"{word} stands for its copy of {found.require_contract}. Its own key and rules are left out.")
    return OdcsContract.parse(found.odcs["text"]).choose(found.odcs["object"])


_MISMATCHES = {
    "other-table": "the project's table of that name is another one",
    "missing": "the table has no such version; it is at v{}",
    "digest-mismatch": "the project has other rows at that version",
}


@dataclass(frozen=True)
class SourceStatus:
    """How one source of a contract stands in the project."""

    name: str
    status: Literal["current", "behind"] | lineage.Mismatch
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


def contract_status(
    location: FilePath, plans: Sequence[FilePath], project: ProjectDirectory, at: int | None
) -> ContractStatus:
    from sverify_cli.operations.refresh.view_file import is_plan

    require_stdin_once([location, *plans])
    contract = (found := find(location, project, at)).contract
    sources = project.at_one_moment(lambda: [_status(contract, name, project) for name in contract.sources])
    return ContractStatus(contract.view, sources, not is_plan(contract.plan, plans) if plans else None, found.stale)


def _status(contract: Contract, name: str, project: ProjectDirectory) -> SourceStatus:
    version = contract.sources[name]
    if name not in project.names():
        return SourceStatus(name, "missing", version, None, "the project has no such table")
    head = project.log(name).head()
    status = partial(SourceStatus, name, recorded_version=version, current_version=head.version)
    if not isinstance(recorded := lineage.find_recorded(contract, name, project, head), Entry):
        return status(recorded, detail=_MISMATCHES[recorded].format(head.version))
    if recorded == head and (lag := lag_of(project, name)):
        return status("behind", detail=f"the view itself is {lag}; refresh {name}")
    if recorded == head:
        return status("current", detail="", inserted=0, deleted=0)
    inserted, deleted = head.inserted, head.deleted
    if head.sequence != recorded.sequence + 1:
        from sverify_cli.operations.read import compare
        from sverify_cli.store.table import DiskTable

        try:
            change = compare(DiskTable(project, name), recorded, head).change
            inserted, deleted = len(change.inserts), len(change.deletes)
        except Collected:
            return status("behind", detail=f"now v{head.version}; the recorded version's rows were collected")
    detail = f"now v{head.version}: {inserted} insert(s), {deleted} delete(s)"
    return status("behind", detail=detail, inserted=inserted, deleted=deleted)
