"""What `changes` gives."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime

import pyarrow as pa

from sverify_cli.contracts.lineage import copy_contract, write_contract
from sverify_cli.contracts.record import Contract
from sverify_cli.diff.pairing import PairedChange
from sverify_cli.errors import Refused, UsageError
from sverify_cli.events import notice
from sverify_cli.formats.change_file import require_free
from sverify_cli.formats.options import WriteOptions
from sverify_cli.formats.write import RowSet
from sverify_cli.locations.locate import locate
from sverify_cli.rows.stream import Stream
from sverify_cli.sources.compare import Comparison
from sverify_cli.sources.cursors import read_cursor, require_cursor_fits
from sverify_cli.sources.static_source import StaticSource
from sverify_cli.store.directory import ProjectDirectory
from sverify_cli.store.entry import Entry
from sverify_cli.store.names import Wanted, parse_wanted
from sverify_cli.words import FilePath


class ChangeSet(RowSet):
    """The net change between two versions. Its rows are deletes, updates and inserts, labelled in a first column."""

    def __init__(self, name: str, comparison: Comparison, key: Sequence[str], op_column: str) -> None:
        self.name = name
        self.since = comparison.since.version if comparison.since else None
        """None stands for the start."""
        self.until = comparison.until.version
        self.mode = comparison.mode
        self.change = comparison.change
        self.inserted, self.deleted = len(self.change.inserts), len(self.change.deletes)
        self.schema_change = comparison.schema_change
        self.paired = PairedChange.of(self.change, key)
        self._comparison, self._op_column = comparison, op_column

    def pair_if_possible(self, key: Sequence[str]) -> None:
        """Pair rows by a key that nobody asked for, unless it was ignored or did not yet hold in these versions."""
        with suppress(UsageError):
            self.paired = PairedChange.of(self.change, key)

    @property
    def updated(self) -> int | None:
        """How many of the deletes and inserts pair up by the key. None without one."""
        return len(self.paired.before) if self.paired.key else None

    @property
    def differs(self) -> bool:
        """Whether any row or the schema differs."""
        return bool(self._comparison.difference)

    @property
    def cursor(self) -> Contract:
        """The contract to hand back next time, to go on from the version that was read."""
        return copy_contract(self.name, self._comparison.until)

    def check_cursor_file(self, location: FilePath) -> None:
        """Raise what `save_cursor` would, so that a caller can find out before it takes the rows."""
        require_cursor_fits(locate(location))

    def save_cursor(self, location: FilePath) -> None:
        """Write `cursor` to a file, once the rows are safe. A contract that is no cursor is never overwritten."""
        self.check_cursor_file(location)
        write_contract(self.cursor, locate(location))

    @property
    def write_options(self) -> WriteOptions:
        return WriteOptions(remembered=self._comparison.until.read_options)

    def stream(self) -> Stream:
        layout = self._comparison.layout
        require_free(self._op_column, layout.names)
        labelled = layout.insert(0, pa.field(self._op_column, pa.string())).remove_metadata()
        return Stream(labelled, self.paired.labelled(self._op_column))


def starting_point(
    name: str, project: ProjectDirectory, since: int | str | datetime | None, cursor: FilePath | None, *, or_start: bool
) -> Entry | Wanted | None:
    """A cursor's entry, a version, or None for the start."""
    if (since is None) == (cursor is None):
        raise UsageError("say where to start: give one of --since V, --since start and --since-contract LOCATION.")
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
