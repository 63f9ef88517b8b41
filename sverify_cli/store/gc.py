"""Removing what no kept version needs."""

from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from sverify_cli.errors import Damaged
from sverify_cli.events import committed
from sverify_cli.store import fs
from sverify_cli.store.directory import ProjectDirectory
from sverify_cli.store.entry import Entry
from sverify_cli.store.hash_cache import HashCache, as_one_file
from sverify_cli.store.moments import now


@dataclass(frozen=True)
class Collection:
    """What `gc` removed of one table."""

    name: str
    files: int
    bytes: int
    oldest_version: int | None
    """None for the leftovers of a table that was dropped, or never came to be."""


@dataclass(frozen=True)
class _Retention:
    count: int | None
    age: timedelta | None

    def kept(self, newest_first: list[Entry]) -> list[Entry]:
        """A version stays if either limit keeps it, and all do if there is none."""
        if self.age is None:
            return newest_first[: self.count]
        # A version was current until the next one's as-of time. Those of the first release may go backwards.
        recent = [number for number, entry in enumerate(newest_first, 1) if now() - entry.moment < self.age]
        return newest_first[: max(self.count or 1, max(recent, default=0) + 1)]


def collect(
    project: ProjectDirectory, name: str, *, keep: int | None, older_than: timedelta | None = None, dry_run: bool
) -> Collection:
    retention = _Retention(keep, older_than)
    if dry_run:
        return _collect(project, name, retention, fs.sizes(project.scratch(name)), None)
    interrupted = fs.sizes(project.scratch(name))  # Taking the lock clears these.
    with project.writing(name) as scratch:
        return _collect(project, name, retention, interrupted, scratch)


def _collect(
    project: ProjectDirectory, name: str, retention: _Retention, sizes: list[int], scratch: Path | None
) -> Collection:
    if name not in project.names():
        return Collection(name, len(sizes), sum(sizes), None)
    log = project.log(name)
    for directory in (log.directory, log.data_directory):
        if not fs.is_real_directory(directory):
            raise Damaged(directory, "is missing or is a symbolic link, and gc removes nothing outside the table")
    # Reading every entry first means that a damaged log stops gc before it removes anything.
    entries = list(log.newest_first())
    if max(log.listed_sequences()) > entries[0].sequence and scratch:
        raise Damaged(log.entry_path(entries[0].sequence + 1), "is missing")
    already = log.oldest_kept()
    kept = [entry for entry in retention.kept(entries) if entry.version >= already]
    needed = {file.path for entry in kept for file in entry.files(with_change=entry is not kept[-1])}
    garbage = [log.data_directory / file for file in fs.names(log.data_directory) if f"data/{file}" not in needed]
    sizes = sizes + [size for path in garbage for size in fs.sizes(path)]

    if scratch:
        # A crashed writer may have left its commit unsynced, and the versions before it are about to go.
        fs.sync(log.entries_directory)
        log.write_head(entries[0], scratch)
        if kept[-1].version > max(already, entries[-1].version):
            log.write_oldest_kept(kept[-1].version, scratch)
            committed(f"the removal of {name}'s rows before v{kept[-1].version}")
        for path in garbage:
            fs.remove(path)
        newest = kept[0].contents
        snapshots = list(dict.fromkeys(entry.contents.snapshot for entry in kept))
        HashCache(project.cache(name)).keep_only([*snapshots[:2], *newest.patches, as_one_file(newest)])
    return Collection(name, len(sizes), sum(sizes), kept[-1].version)
