"""Whatever has a contract or standing settings, said in ODCS."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress

import pyarrow as pa

from sverify_cli.connectors.lookup import find, stored_rows
from sverify_cli.contracts.diff import ContractDiff
from sverify_cli.contracts.found import Found
from sverify_cli.contracts.odcs.contract import OWN_ENGINE, OdcsContract
from sverify_cli.contracts.odcs.diff import diff
from sverify_cli.contracts.odcs.document import read_document
from sverify_cli.contracts.odcs.export import export
from sverify_cli.contracts.record import MAX_CONTRACT_SIZE, promised
from sverify_cli.errors import InvalidContract, Refused, UsageError, listed
from sverify_cli.events import notice
from sverify_cli.locations.locate import locate, names_table
from sverify_cli.locations.location import Location
from sverify_cli.operations.settings import Settings
from sverify_cli.rules.model import NotNull, Rule, Unique, parse_rules
from sverify_cli.store.directory import ProjectDirectory
from sverify_cli.store.names import parse_reference
from sverify_cli.store.table import DiskTable
from sverify_cli.words import FilePath


def export_contract(
    location: FilePath, project: ProjectDirectory, at: int | None, output: FilePath | None
) -> OdcsContract:
    word, target = os.fspath(location), None if output is None else locate(output)
    if target and not names_table(word, project.names()) and target.is_same(locate(word)):
        raise UsageError(f"-o would overwrite {target}, which is to be read.", hint="Name another file.")
    if isinstance(found := _look_up(word, project, at), Found) and found.kind == "odcs":
        raise UsageError(f"{word} is an ODCS file already.", hint="Copy it.")
    if target:
        _require_replaceable(target, found)
    contract = _as_odcs(word, found, project, at)
    quality = contract.objects[0].get("quality", ())
    if own := [rule["implementation"] for rule in quality if rule.get("engine") == OWN_ENGINE]:
        notice(
            f"other engines may read {listed(own)} differently, so only sverify-cli will run that, as a custom rule."
        )
    if target:
        target.write(contract.text.encode())
    return contract


def _require_replaceable(target: Location, found: Found | DiskTable) -> None:
    """Only an ODCS file is, and not the one whose rules the export leaves out."""
    target.require_writable()
    if not (content := target.held_now(MAX_CONTRACT_SIZE)):
        return
    text, document = "", None
    with suppress(InvalidContract):
        text, document = read_document(content)
    cure = "Name another file with -o."
    if not isinstance(document, dict) or document.get("kind") != "DataContract":
        raise Refused(f"{target} is not an ODCS contract, so it is left alone.", "not-a-contract", hint=cure)
    if not isinstance(found, DiskTable) or not (guard := (settings := Settings.of(found.log)).odcs):
        return
    if text == guard["text"] or target.is_same(locate(str(settings.require_contract))):
        raise Refused(
            f"{target} has the rules that {found.name} requires, so it is left alone.", "required-contract", hint=cure
        )


def diff_with_odcs(
    words: Sequence[str], files: Mapping[str, Found], project: ProjectDirectory, object: str | None
) -> ContractDiff:
    """Beside an ODCS file, anything else stands for the one that it requires, or else for its export.

    `files` are those found already.
    """
    sides = {word: files.get(word) or _look_up(word, project, None) for word in words}
    read = {word: found.odcs(object) for word, found in files.items() if found.kind == "odcs"}
    for word in sides.keys() - read.keys():
        exported = _required(word, sides[word]) or _as_odcs(word, sides[word], project, None)
        read = {other: contract.about(exported.objects[0]["name"]) for other, contract in read.items()}
        read[word] = exported
    return diff(*(read[word] for word in words))


def _required(word: str, found: Found | DiskTable) -> OdcsContract | None:
    """The copy that a source keeps of the contract that it requires."""
    if not isinstance(found, DiskTable) or parse_reference(word)[1] is not None:
        return None
    if not (guard := (settings := Settings.of(found.log)).odcs):
        return None
    if settings.key or settings.require:
        notice(f"{word} stands for its copy of {settings.require_contract}. Its own key and rules are left out.")
    return OdcsContract.parse(guard["text"]).choose(guard["object"])


def _look_up(word: str, project: ProjectDirectory, at: int | None) -> Found | DiskTable:
    """A source has no record, but it has columns and settings."""
    if at is None and names_table(word, project.names()):
        table = DiskTable(project, parse_reference(word)[0])
        if table.log.head().kind == "source":
            return table
    return find(word, project, at)


def _as_odcs(word: str, found: Found | DiskTable, project: ProjectDirectory, at: int | None) -> OdcsContract:
    if isinstance(found, DiskTable):
        return _of_source(found, word)
    contract = found.noting_staleness().contract
    try:
        schema = stored_rows(word, found, project, at).schema
    except UsageError as error:
        if error.code != "no-rows":
            raise
        notice(f"{found.location} has no rows, so only the columns that its promises name are known, and no types.")
        schema = pa.schema([])
    return export(contract.view, schema, promised(contract))


def _of_source(table: DiskTable, reference: str) -> OdcsContract:
    entry, rows = table.read(parse_reference(reference)[1])
    settings = Settings.of(table.log)
    if settings.stored() and entry != table.log.head():
        notice(f"the standing settings of {table.name} are left out, as they need not hold for an earlier version.")
        settings = Settings()
    if settings.odcs:
        notice(f"the rules that {table.name} has from {settings.require_contract} are left out. That file states them.")
    key: list[Rule] = [Unique(tuple(settings.key))] if settings.key else []
    # A standing key may have a NULL, and a primary key may not.
    if key and not any(column.null_count for batch in rows.batches(settings.key) for column in batch.columns):
        key += map(NotNull, settings.key)
    return export(table.name, rows.schema, [*key, *parse_rules(settings.rules)])
