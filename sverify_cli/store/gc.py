"""Removing what no kept version needs, down to the last row that only collected versions had.

A kept version may rest on a snapshot or a patch that still holds such rows. Its own rows are then written to new files,
in the same order, and `KEPT` says which take the place of those that its entry names.
"""

from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import asdict, dataclass, replace
from datetime import timedelta
from pathlib import Path

from sverify_cli.errors import Damaged
from sverify_cli.events import committed
from sverify_cli.rows.change import Change
from sverify_cli.rows.stream import Stream
from sverify_cli.store import fs, journal
from sverify_cli.store.caches import LineCache, as_one_file
from sverify_cli.store.data_files import layout_of
from sverify_cli.store.directory import ProjectDirectory
from sverify_cli.store.entry import Contents, DataFile, Entry
from sverify_cli.store.log import DiskLog, Kept
from sverify_cli.store.names import now
from sverify_cli.store.proposal import Proposal, written_and_hashed
from sverify_cli.store.storage import choose_storage
from sverify_cli.store.table import DiskTable
from sverify_cli.store.transaction import remove_abandoned
from sverify_cli.store.writer import DiskWriter


@dataclass(frozen=True)
class Collection:
    """What `gc` removed of one table."""

    name: str
    files: int
    bytes: int
    oldest_version: int | None
    """None for the leftovers of a table that was dropped or never came to be, and for those of a transaction."""


def collect_stages(project: ProjectDirectory, *, dry_run: bool) -> list[Collection]:
    """Remove the stages of transactions whose process was killed."""
    found = remove_abandoned(project, dry_run=dry_run)
    return [Collection(name, len(sizes), sum(sizes), None) for name, sizes in found.items()]


def collect(
    project: ProjectDirectory, name: str, *, keep: int | None, older_than: timedelta | None = None, dry_run: bool
) -> Collection:
    sizes = fs.sizes(project.scratch(name))  # Those of an interrupted write, which taking the lock clears.
    with nullcontext() if dry_run else project.writing(name) as scratch:
        return _collect(project, name, keep, older_than, sizes, scratch)


def _collect(
    project: ProjectDirectory,
    name: str,
    keep: int | None,
    age: timedelta | None,
    sizes: list[int],
    scratch: Path | None,
) -> Collection:
    """Without a scratch directory, it is a dry run."""
    if name not in project.names():
        return Collection(name, len(sizes), sum(sizes), None)
    log = project.log(name)
    for directory in map(log.path, ("", "data")):
        if not fs.is_real_directory(directory):
            raise Damaged(directory, "is missing or is a symbolic link, and gc removes nothing outside the table")
    # Reading every entry first means that a damaged log stops gc before it removes anything.
    entries = list(log.newest_first())
    if max(log.listed_sequences()) > entries[0].sequence and scratch:
        raise Damaged(log.entry_path(entries[0].sequence + 1), "is missing")
    already = log.kept()
    kept = [entry for entry in _retained(entries, keep, age) if already.has(entry.version)]
    stale = _stale_files(_in_order(already, kept)) if kept[-1].sequence else set()
    expired = journal.garbage(log, kept[0], kept[-1])
    if scratch is None:
        return _collection(name, sizes + _sizes(_garbage(log, kept, stale) + expired), kept)

    if _garbage(log, kept, stale):
        _require_present(log, kept)
    # A crashed writer may have left its commit unsynced, and the versions before it are about to go.
    fs.sync(log.entries_directory)
    log.write_head(entries[0], scratch)
    table = DiskTable(project, name)
    if stale or kept[-1].version > max(already.first, entries[-1].version):
        moved = _stored_anew(table, DiskWriter(project, log, table.cache, scratch), _in_order(already, kept), stale)
        files = already.files | {checksum: _files_of(contents) for checksum, contents in moved.items()}
        files = {entry.checksum: files[entry.checksum] for entry in kept if entry.checksum in files}
        log.write_kept(already.since(kept[-1].version, files), scratch)
        committed(f"the removal of {name}'s rows before v{kept[-1].version}")
        kept = [log.load(entry.sequence) for entry in kept]
    garbage = _garbage(log, kept) + expired
    sizes += _sizes(garbage)
    for path in garbage:
        fs.remove(path)
    newest, snapshots = kept[0].contents, list(dict.fromkeys(entry.contents.snapshot for entry in kept))
    table.cache.keep_only([*snapshots[:2], *newest.patches, as_one_file(newest)])
    if newest != entries[0].contents:
        LineCache(project.cache(name)).move(entries[0].contents, newest)
    return _collection(name, sizes, kept)


def _retained(newest_first: list[Entry], keep: int | None, age: timedelta | None) -> list[Entry]:
    """A version stays if either limit keeps it, and all do if there is none."""
    if age is None:
        return newest_first[:keep]
    # A version was current until the next one's as-of time. Those times need not rise.
    recent = [number for number, entry in enumerate(newest_first, 1) if now() - entry.moment < age]
    return newest_first[: max(keep or 1, max(recent, default=0) + 1)]


def _collection(name: str, sizes: list[int], kept: list[Entry]) -> Collection:
    return Collection(name, len(sizes), sum(sizes), kept[-1].version)


def _sizes(paths: list[Path]) -> list[int]:
    return [size for path in paths for size in fs.sizes(path)]


def _in_order(runs: Kept, newest_first: list[Entry]) -> list[tuple[Entry | None, Entry]]:
    """Oldest first, each with the version before it if that is kept."""
    pairs = zip([None, *newest_first[:0:-1]], reversed(newest_first), strict=True)
    return [(previous if entry.version > runs.start_of(entry.version) else None, entry) for previous, entry in pairs]


def _needed(log: DiskLog, kept: list[Entry]) -> set[str]:
    pairs = _in_order(log.kept(), kept)
    return {file.path for previous, entry in pairs for file in entry.files(with_change=previous is not None)}


def _garbage(log: DiskLog, kept: list[Entry], leaving: Iterable[DataFile] = ()) -> list[Path]:
    needed = _needed(log, kept) - {file.path for file in leaving}
    return [log.data_directory / file for file in fs.names(log.data_directory) if f"data/{file}" not in needed]


def _require_present(log: DiskLog, kept: list[Entry]) -> None:
    """If `KEPT` was lost, the files that it named look like garbage, and are the only ones with those rows."""
    for path in sorted(_needed(log, kept)):
        if not fs.exists(log.directory / path):
            raise Damaged(log.directory / path, "is missing, so gc removed nothing")


def _stale_files(oldest_first: list[tuple[Entry | None, Entry]]) -> set[DataFile]:
    """The files of kept versions that may hold rows of none of them."""
    sound: set[DataFile] = set()
    stale: set[DataFile] = set()
    for previous, entry in oldest_first:
        files = set(entry.contents.files)
        if sum(file.rows for file in entry.contents.files) == entry.contents.rows:
            sound |= files
        elif not previous or entry.operation == "restore" or entry.contents.snapshot != previous.contents.snapshot:
            stale |= files - sound  # The snapshot also differs for a version pulled from a project with other files.
        else:
            sound |= files - stale  # What a commit wrote has only its own rows, and those of the version before.
    return stale - sound


def _stored_anew(
    table: DiskTable, writer: DiskWriter, oldest_first: list[tuple[Entry | None, Entry]], stale: set[DataFile]
) -> dict[str, Contents]:
    """New contents for each version that rests on a stale file, by its entry's checksum."""
    new: dict[str, Contents] = {}
    for previous, entry in oldest_first:
        contents = entry.contents
        if stale.isdisjoint(contents.files):
            continue
        base = new.get(previous.checksum, previous.contents) if previous else None
        if previous and base and (added := _added_patches(previous.contents, contents, stale)) is not None:
            # A patch finds its rows by position, so it fits any files that hold the same rows in the same order.
            new[entry.checksum] = replace(contents, snapshot=base.snapshot, patches=(*base.patches, *added))
            continue
        rows = table.rows(entry)
        staged = written_and_hashed(Stream(layout_of(contents), rows.batches()), writer.write)
        if staged.contents.digest != contents.digest:
            raise Damaged(table.log.entry_path(entry.sequence), "records a digest that its rows do not have")
        before = table.rows(replace(previous, contents=base)) if previous and base else None
        change = Change.between(before, staged.rows) if before else Change.none(rows.schema)
        storage = choose_storage(writer, base, Proposal.of_rows(staged, before, change))
        writer.install(storage.contents.files, table.log)
        table.cache.store(as_one_file(storage.contents), staged.rows.index)
        new[entry.checksum] = storage.contents
    return new


def _added_patches(old: Contents, new: Contents, stale: set[DataFile]) -> tuple[DataFile, ...] | None:
    """None unless the new version is the old one's files and some more patches, all of them sound."""
    added = new.files[len(old.files) :]
    extends = not new.pending and new.files[: len(old.files)] == old.files
    return added if extends and stale.isdisjoint(added) else None


def _files_of(contents: Contents) -> dict[str, object]:
    return {key: value for key, value in asdict(contents).items() if key in ("snapshot", "pending", "patches")}
