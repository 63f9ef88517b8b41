"""A consumer's contract as its cursor: the version of a table that it has loaded."""

from contextlib import suppress

from sverify_cli.contracts.lineage import digest_agrees, is_copy, is_other_table
from sverify_cli.contracts.lookup import find, in_file
from sverify_cli.contracts.record import Contract
from sverify_cli.errors import InvalidContract, NotFound, Refused, UsageError
from sverify_cli.locations.location import Location
from sverify_cli.store.directory import ProjectDirectory
from sverify_cli.store.entry import Entry
from sverify_cli.words import FilePath


def read_cursor(location: FilePath, name: str, project: ProjectDirectory, *, or_start: bool) -> Entry | None:
    """The version to go on from, or None for the start."""
    try:
        found = find(location, project)
        contract = found.contract
    except (InvalidContract, NotFound) as error:
        is_absent = error.code in ("no-record", "no-location")
        if is_absent and or_start:
            return None
        raise UsageError(f"{error}{' For a first load, add --or-start.' * is_absent}", error.code) from None
    if found.stale:
        raise Refused(f"the contract of {location} is stale, so it is no cursor: {found.stale}.", "stale-contract")
    return _recorded_entry(contract, name, project)


def _recorded_entry(contract: Contract, name: str, project: ProjectDirectory) -> Entry:
    """The version that a consumer's contract says it has loaded. Refuses a contract about other rows."""
    if name not in contract.sources:
        raise NotFound(
            f"the contract of {contract.view} records no version of {name}. Check the location.", "no-cursor"
        )
    log, version = project.log(name), contract.sources[name]
    head = log.head()
    if is_other_table(contract, name, head):
        trouble = f"another table called {name}, which was dropped or lives elsewhere"
    elif (recorded := log.find(version, head)) is None or not digest_agrees(contract, name, recorded, project):
        trouble = f"a {name}@v{version} with a digest that this project does not have"
    else:
        return recorded
    raise Refused(
        f"the contract was made from {trouble}. Empty the consumer and load it with --since start.", "history-differs"
    )


def require_cursor_fits(location: Location) -> None:
    """A cursor promises nothing, so it must not take the place of a contract that records how an output was made."""
    location.require_writable()
    if not location.held_now(1):
        return
    try:
        found = in_file(location, location.label)
        record = None if found.kind == "odcs" else found.record
    except (InvalidContract, UsageError):
        return
    if found.kind == "odcs":
        raise Refused(f"{location} is an ODCS contract. Name another file with --cursor-out.", "not-a-cursor")
    is_record = isinstance(record, dict) and "plan" in record
    with suppress(InvalidContract):
        is_record = not (found.kind == "json" and is_copy(found.contract))
    if is_record:
        raise Refused(
            f"{location} holds a recorded contract, whose plan and promises a cursor would drop. "
            "Name another file with --cursor-out, or write this one anew with `sverify-cli contract record`.",
            "not-a-cursor",
        )
