"""Looking for damage in one table."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from sverify_cli.errors import Collected, Damaged
from sverify_cli.events import progress
from sverify_cli.rows.bag import Bag
from sverify_cli.store.data_files import schema_of
from sverify_cli.store.directory import ProjectDirectory
from sverify_cli.store.entry import Entry
from sverify_cli.store.log import Kept
from sverify_cli.store.table import DiskTable


@dataclass
class Verification:
    """What `verify` found in one table."""

    name: str
    versions: int = 0
    files: int = 0
    damage: dict[str, str] = field(default_factory=dict)
    """What is wrong, by path."""
    repaired: list[str] = field(default_factory=list)
    """The files that `--repair` has replaced."""

    @property
    def ok(self) -> bool:
        """Whether nothing is damaged."""
        return not self.damage

    @contextmanager
    def noting_damage(self) -> Iterator[None]:
        """Note damage instead of raising it."""
        try:
            yield
        except Collected:
            pass
        except Damaged as error:
            self.damage.setdefault(error.path, error.fault)


def verify(project: ProjectDirectory, name: str, *, full: bool) -> Verification:
    """Check the log's chain and every file's checksum; with `full`, each version's digest against its rows."""
    table, report = DiskTable(project, name, use_indexes=False), Verification(name)
    entries = _intact_entries(table, report)
    runs = Kept()
    with report.noting_damage():
        runs = table.log.kept()
    with report.noting_damage():
        table.log.settings()
    kept = [entry for entry in entries if runs.has(entry.version)]
    checked: set[str] = set()
    previous: tuple[Entry, Bag] | None = None
    with progress(f"verifying {name}", len(kept)) as advance:
        for earlier, entry in zip([*kept[:1], *kept], kept, strict=False):
            follows = entry.version > runs.start_of(entry.version)
            for file in entry.files(with_change=follows):
                if file.sha256 not in checked:
                    checked.add(file.sha256)
                    with report.noting_damage():
                        # A change is needed for as long as the version before it is kept.
                        needed_by = earlier if file == entry.change else entry
                        table.open(file, schema_of(entry.contents), needed_by).check()
            if full:
                with report.noting_damage():
                    previous = entry, _recomputed(table, entry, previous if follows else None)
            advance(1)
    report.versions, report.files = len(entries), len(checked)
    return report


def _intact_entries(table: DiskTable, report: Verification) -> list[Entry]:
    log = table.log
    with report.noting_damage():
        log.head()
    entries: list[Entry] = []
    expected = 0
    for sequence in log.listed_sequences():
        if sequence != expected:
            with report.noting_damage():
                # A listing made while a writer commits can skip a name.
                entries += [log.load(skipped) for skipped in range(expected, sequence)]
        expected = sequence + 1
        with report.noting_damage():
            entries.append(log.load(sequence))
            if len(entries) > 1 and entries[-2].sequence == sequence - 1:
                log.require_chained(entries[-2], entries[-1])
    return entries


def _recomputed(table: DiskTable, entry: Entry, previous: tuple[Entry, Bag] | None) -> Bag:
    rows = table.rows(entry)
    claims = [(rows, entry.contents)]
    claims += [(table.open(held.snapshot, schema_of(held), entry), held) for held in entry.quarantines.values()]
    if entry.change and previous and previous[0].sequence == entry.sequence - 1:
        change = table.open_change(entry.change, rows.schema, previous[0])
        claims.append((change.applied_to(previous[1]), entry.contents))
    if any(bag.digest != contents.digest for bag, contents in claims):
        raise Damaged(table.log.entry_path(entry.sequence), "records a digest that its rows do not have")
    return rows
