"""`contract record`, for an output that another tool made, and `contract diff`."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

from sverify_cli.connectors.lookup import find, rows_at
from sverify_cli.contracts.diff import ContractDiff, diff
from sverify_cli.contracts.found import not_odcs
from sverify_cli.contracts.lineage import make_contract, plan_of, read_plans, require_no_rewind, write_contract
from sverify_cli.contracts.record import MAX_CONTRACT_SIZE, Contract
from sverify_cli.errors import InvalidContract, Refused, UsageError
from sverify_cli.formats.options import ReadOptions
from sverify_cli.locations.locate import names_table, require_stdin_once
from sverify_cli.locations.location import Location
from sverify_cli.rules.model import Rule, parse_promises
from sverify_cli.store.directory import ProjectDirectory
from sverify_cli.store.entry import Entry
from sverify_cli.store.names import parse_reference
from sverify_cli.words import FilePath


def _source_entries(project: ProjectDirectory, references: Sequence[str]) -> dict[str, Entry]:
    entries: dict[str, Entry] = {}
    for name, version in map(parse_reference, references):
        entry = project.log(name).at(version)
        if entries.setdefault(name, entry) != entry:
            raise UsageError(f"--source names two versions of {name}.", hint="Give the one that was read.")
    return entries


@dataclass(frozen=True)
class Recording:
    """What `contract record` is given."""

    view: str
    plans: Sequence[FilePath]
    sources: Sequence[str]
    ensures: Sequence[str]
    data: FilePath | None
    options: ReadOptions

    def record(self, project: ProjectDirectory, output: Location | None, *, force: bool) -> Contract:
        """A contract whose promises have been checked on `data`."""
        if not self.plans or not self.sources:
            raise UsageError("a contract records a plan and its sources.", hint="Give at least one of each.")
        require_stdin_once([*self.plans, self.data])
        sources = _source_entries(project, self.sources)
        if output is not None:
            _require_replaceable(output, sources, project, force=force)
        contract = make_contract(self.view, plan_of(read_plans(self.plans)), sources, self._checked_rules(project))
        if output is not None:
            write_contract(contract, output)
        return contract

    def _checked_rules(self, project: ProjectDirectory) -> list[Rule]:
        rules = parse_promises(self.ensures)
        if self.data is not None:
            from sverify_cli.rules.check import require

            subject = f"{self.data} breaks a rule, so no contract was written:"
            return require(rows_at(self.data, project, self.options), rules, subject)
        if rules:
            raise UsageError("--ensure needs the rows to check it on.", hint="Give the output file as DATA.")
        return rules


def _require_replaceable(
    output: Location, sources: dict[str, Entry], project: ProjectDirectory, *, force: bool
) -> None:
    output.require_writable()
    if not (content := output.held_now(MAX_CONTRACT_SIZE)):
        return
    try:
        recorded = Contract.from_json(content)
    except InvalidContract:
        raise Refused(
            f"{output} is not a contract, so it is left alone.", "not-a-contract", hint="Name another file with -o."
        ) from None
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
    if object is not None:
        raise not_odcs(words[0])
    return diff(*((files.get(word) or find(word, project)).noting_staleness().contract for word in words))
