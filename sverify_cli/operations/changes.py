"""The result of `changes`, and cursors: contracts that say which version of a table a consumer has loaded."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime

from sverify_cli.compare.pairing import repeated_keys, sides_of
from sverify_cli.contracts.lineage import copy_contract, digest_agrees, is_copy, is_other_table, write_contract
from sverify_cli.contracts.lookup import find, in_file
from sverify_cli.contracts.record import Contract
from sverify_cli.errors import InvalidContract, NotFound, Refused, UsageError
from sverify_cli.events import notice
from sverify_cli.formats.catalog import Format
from sverify_cli.formats.options import WriteOptions
from sverify_cli.locations.locate import locate
from sverify_cli.locations.location import Location
from sverify_cli.operations.diff import ChangedRows, DiffOptions
from sverify_cli.operations.read import Comparison
from sverify_cli.reports.report import Report
from sverify_cli.static_source import StaticSource
from sverify_cli.store.directory import ProjectDirectory
from sverify_cli.store.entry import Entry
from sverify_cli.store.names import Wanted, parse_wanted
from sverify_cli.words import FilePath


class ChangeSet(ChangedRows):
    """The net change between two versions. Its rows are deletes, updates and inserts, labelled in a first column."""

    def __init__(
        self,
        name: str,
        comparison: Comparison,
        showing: DiffOptions,
        standing_key: list[str],
        *,
        for_people: bool = False,
    ) -> None:
        self.name = name
        self.since = comparison.since.version if comparison.since else None
        """None stands for the start."""
        self.until = comparison.until.version
        self.mode = comparison.mode
        self._comparison, self._standing_key = comparison, standing_key
        difference, layout, unpaired = comparison.difference, comparison.layout, None
        if not showing.key and (for_people or showing.needs_key):
            showing = showing.by_standing_key(standing_key, layout.names)
            if showing.key:  # Nobody asked for it, and it may not yet have held in these versions.
                difference = replace(difference, change=difference.change.loaded())
                unpaired = repeated_keys(sides_of(difference.change), showing.key)
        super().__init__(difference, layout, showing, unpaired)

    def for_people(self) -> "ChangeSet":
        """The same, paired by the standing key if by no other. Programs get pairs only if they ask for them."""
        if self.key or not self._standing_key:
            return self
        return ChangeSet(self.name, self._comparison, self.showing, self._standing_key, for_people=True)

    @property
    def title(self) -> str:
        """The table and both versions."""
        return f"{self.name}@{'start' if self.since is None else f'v{self.since}'}→v{self.until}"

    def report(self, kind: Format) -> Report:
        return ChangedRows.report(self.for_people() if kind.is_for_people else self, kind)

    @property
    def cursor(self) -> Contract:
        """The contract to hand back next time, to go on from the version that was read."""
        self._require_nothing_hidden()
        return copy_contract(self.name, self._comparison.until)

    def _require_nothing_hidden(self) -> None:
        """Also on a night when nothing is, so that a script fails on its first run and not on some later one."""
        if self.showing.leeway:
            raise UsageError(
                f"a cursor would move past the updates that {self.showing.leeway} hides, and its reader would never "
                "get them. Leave out that, or --cursor-out."
            )

    def check_cursor_file(self, location: FilePath) -> None:
        """Raise what `save_cursor` would, so that a caller can find out before it takes the rows."""
        self._require_nothing_hidden()
        require_cursor_fits(locate(location))

    def save_cursor(self, location: FilePath) -> None:
        """Write `cursor` to a file, once the rows are safe. A contract that is no cursor is never overwritten."""
        self.check_cursor_file(location)
        write_contract(self.cursor, locate(location))

    @property
    def write_options(self) -> WriteOptions:
        return WriteOptions(remembered=self._comparison.until.read_options)


def starting_point(
    name: str, project: ProjectDirectory, since: int | str | datetime | None, cursor: FilePath | None, *, or_start: bool
) -> Entry | Wanted | None:
    """A cursor's entry, a version, or None for the start."""
    if (since is None) == (cursor is None):
        raise UsageError(
            "say where to start: give one of --since V, --since start and --since-contract LOCATION. "
            "The last commit's change is --since previous."
        )
    if cursor is not None:
        return read_cursor(cursor, name, project, or_start=or_start)
    if or_start:
        raise UsageError("--or-start goes with --since-contract. For every row, use --since start.")
    return None if since is None or since == "start" else parse_wanted(since)


def changes_of(
    source: StaticSource, since: Entry | Wanted | None, until: int | None, ignore: Sequence[str]
) -> Comparison:
    result = source.compare(since.version if isinstance(since, Entry) else since, until, ignore)
    if isinstance(since, Entry) and result.since != since:
        raise Refused(f"{source.name} was made anew while it was being read. Run this again.", "history-differs")
    if result.schema_change:
        notice(f"the schema changed in between: {result.schema_change}. The columns of both versions are given.")
    return result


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
