"""Writing the contract of an output that another tool made."""

from collections.abc import Sequence
from pathlib import Path

from sverify_cli.contracts.lineage import make_contract, plan_of_files, require_no_rewind
from sverify_cli.contracts.record import MAX_CONTRACT_SIZE, Contract
from sverify_cli.contracts.rules import parse_rules
from sverify_cli.contracts.validate import rows_at
from sverify_cli.errors import InvalidContract, Refused, UsageError
from sverify_cli.formats.destination import is_stream
from sverify_cli.formats.options import ReadOptions
from sverify_cli.store.directory import ProjectDirectory
from sverify_cli.store.entry import Entry
from sverify_cli.store.names import parse_reference


def source_entries(project: ProjectDirectory, references: Sequence[str]) -> dict[str, Entry]:
    entries: dict[str, Entry] = {}
    for name, version in map(parse_reference, references):
        entry = project.log(name).at(version)
        if entries.setdefault(name, entry) != entry:
            raise UsageError(f"--source names two versions of {name}; a contract records one.")
    return entries


def record(
    project: ProjectDirectory,
    view: str,
    plans: Sequence[Path],
    sources: dict[str, Entry],
    ensures: Sequence[str],
    data: str | None,
    options: ReadOptions,
) -> Contract:
    """A contract whose promises have been checked on `data`."""
    plan, rules = plan_of_files(plans), parse_rules(ensures)
    if data is not None:
        from sverify_cli.contracts.check import require

        rules = require(rows_at(data, project, options), rules, f"{data} breaks a rule, so no contract was written:")
    elif rules:
        raise UsageError("--ensure needs the rows to check it on. Give the output file as DATA.")
    return make_contract(view, plan, sources, rules)


def require_replaceable(path: Path, sources: dict[str, Entry], project: ProjectDirectory, *, force: bool) -> None:
    if is_stream(path) or not path.is_file() or not path.stat().st_size:
        return
    with path.open("rb") as file:
        content = file.read(MAX_CONTRACT_SIZE)
    try:
        recorded = Contract.from_json(content)
    except InvalidContract:
        raise Refused(
            f"{path} is not a contract, so it is left alone. Name another file with -o.", "not-a-contract"
        ) from None
    if not force:
        require_no_rewind(recorded, sources, project, str(path))
