"""What `changes` gives."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

from sverify_cli.compare.changed_rows import ChangedRows, Showing
from sverify_cli.compare.pairing import repeated_keys, sides_of
from sverify_cli.contracts.lineage import copy_contract, write_contract
from sverify_cli.contracts.record import Contract
from sverify_cli.errors import Refused, UsageError
from sverify_cli.events import notice
from sverify_cli.formats.catalog import Format
from sverify_cli.formats.options import WriteOptions
from sverify_cli.locations.locate import locate
from sverify_cli.operations.compare import Comparison
from sverify_cli.operations.cursors import read_cursor, require_cursor_fits
from sverify_cli.reports.report import Report
from sverify_cli.static_source import StaticSource
from sverify_cli.store.directory import ProjectDirectory
from sverify_cli.store.entry import Entry
from sverify_cli.store.names import Wanted, parse_wanted
from sverify_cli.words import FilePath


class ChangeSet(ChangedRows):
    """The net change between two versions. Its rows are deletes, updates and inserts, labelled in a first column."""

    def __init__(
        self, name: str, comparison: Comparison, showing: Showing, standing_key: list[str], *, for_people: bool = False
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
