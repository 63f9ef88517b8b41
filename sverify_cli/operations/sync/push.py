"""`push`: sending what a remote lacks, and with `--prune` removing what the project has let go."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from sverify_cli.errors import Refused
from sverify_cli.events import Advance, committed, progress
from sverify_cli.operations.sync.comparison import Comparison, Standing, SyncResult, TableSync, synchronise
from sverify_cli.parallel import for_each, ordered_map
from sverify_cli.store.directory import ProjectDirectory
from sverify_cli.store.entry import DataFile
from sverify_cli.store.remote.remote import LINK, PACK_SIZE, Index, Listed, RemoteTable, journal_note, packed
from sverify_cli.store.remote.tables import Kept, LocalTable, advancing, sha256, sound_events
from sverify_cli.words import FilePath

_LARGEST_PACKED = 128 << 10
_MOST_SMALL_PACKS = 16
_SKIPPED = {
    "behind": "the remote is ahead, and `pull` fetches that",
    "dropped here": "dropped here, and `push --prune` removes it there",
    "dropped there": "dropped there, so not sent again",
}


def push(project: ProjectDirectory, remote: FilePath | None, *, prune: bool, dry_run: bool) -> SyncResult:
    project.require_no_transaction("push")
    project.require_project()
    sent: dict[str, int] = {}
    return synchronise(project, remote, lambda sides: _Push(sides, sent, prune, dry_run).run(), dry_run=dry_run)


class _Push:
    def __init__(self, sides: Comparison, sent: dict[str, int], prune: bool, dry_run: bool) -> None:
        self._sides, self._remote, self._prune, self._dry_run = sides, sides.remote, prune, dry_run
        self._sent = sent
        """The size of each object, also of those from attempts that lost a race. None is sent twice."""
        self._result = SyncResult(str(sides.remote.location), dry_run, sides.index.number)

    def run(self) -> SyncResult:
        sides, result = self._sides, self._result
        standings = {key: self._standing(key) for key in sides.keys}
        sides.refuse([key for key, standing in standings.items() if standing == "diverged"])
        tables = {key: listed for key in sides.keys if (listed := self._table(key, standings[key]))}
        garbage = self._garbage(tables.values()) if self._prune else set()
        offered = {key: sides.ours[key].state for key in sides.ours if standings[key] in ("same", "ahead")}
        index = old = sides.index
        if garbage or tables != old.tables or not old.number:
            index = Index(old.id, old.number + 1, old.prunes + bool(garbage), tables)
        result.push, result.removed_files = index.number, len(garbage)
        result.files, result.bytes = len(self._sent), sum(self._sent.values())
        if self._dry_run:
            return result
        if index is not old:
            sides.record.note(old, sides.common, offered)
            sides.record.save(sides.project.state)
            self._remote.publish(index)
            sides.is_done = True
            committed(f"push {index.number} to {self._remote.location}")
        sides.record.note(index, sides.common | offered)
        sides.record.note_last(self._remote.location, index)
        sides.record.save(sides.project.state)
        for_each(self._remote.backend.remove, sorted(garbage))
        return result

    def _standing(self, key: str) -> Standing:
        sides = self._sides
        standing = sides.standing(key)
        would_lose_writes = self._prune and standing == "dropped here" and sides.theirs[key].state != sides.common[key]
        return "diverged" if would_lose_writes else standing

    def _table(self, key: str, standing: Standing) -> Listed | None:
        """What the next index is to say of it."""
        ours, theirs, told = self._sides.ours.get(key), self._sides.theirs.get(key), self._result.tables
        name, there = self._sides.name(key), theirs.state.version if theirs else None
        if standing == "dropped here" and self._prune:
            told.append(TableSync(name, "removed", there))
            return None
        if standing in _SKIPPED:
            told.append(TableSync(name, "skipped", there, there, _SKIPPED[standing]))
        if ours is None or standing == "dropped there":
            return theirs.listed if theirs else None
        note = None
        if theirs and theirs.state.table_id != ours.state.table_id:
            theirs, note = None, self._left_behind("the dropped table of this name")
        table = theirs or RemoteTable(self._remote, Listed(ours.state))
        listed = replace(table.listed, access=table.listed.access & ours.access)
        if listed.access != table.listed.access and not self._dry_run:
            self._remote.backend.restrict(table.directory, listed.access)
        if standing == "behind":
            self._require_prunable(ours, table)
            return self._updated(table, listed, ours, {}, {}, None)
        if standing == "same" and not self._prune:
            listed = self._updated(table, listed, ours, {}, {}, None)
        else:
            kept = self._kept(ours, theirs)
            if theirs and kept.oldest_version > theirs.kept.oldest_version:
                note = self._left_behind(f"the rows of versions before v{kept.oldest_version}")
            listed = self._with_versions(table, listed, ours, theirs, kept)
        if theirs is None or listed != theirs.listed:
            told.append(TableSync(name, "updated" if theirs else "created", there, ours.state.version, note))
        return listed

    def _left_behind(self, what: str) -> str:
        return f"{what}: removed" if self._prune else f"{what}: only in `pull --at {self._sides.index.number}` now"

    def _require_prunable(self, ours: LocalTable, theirs: RemoteTable) -> None:
        if self._prune and ours.kept.oldest_version > theirs.kept.oldest_version:
            raise Refused(
                f"{ours.state.name} has moved on at the remote, where it may rest on rows that gc has removed here.",
                "behind",
                hint="Run `sverify-cli pull`, and then prune again.",
            )

    def _kept(self, ours: LocalTable, theirs: RemoteTable | None) -> Kept:
        """The remote keeps what it kept, unless that would leave a gap among its versions or this is a prune."""
        oldest = ours.kept.oldest_version
        if theirs is None or oldest > theirs.state.version or (self._prune and oldest >= theirs.kept.oldest_version):
            return ours.kept
        if oldest < theirs.kept.oldest_version:
            _require_nothing_pruned(ours, theirs)
        return ours.history.spliced(theirs.kept, ours.kept, theirs.state.version)

    def _with_versions(
        self, table: RemoteTable, listed: Listed, ours: LocalTable, theirs: RemoteTable | None, kept: Kept
    ) -> Listed:
        history = ours.history
        needed = history.data_files(kept)
        there = history.data_files(theirs.kept, theirs.state) if theirs else {}
        notes = {name: content for name, content in ours.notes.items() if name != "KEPT"}
        notes |= {} if kept == Kept() else {"KEPT": kept.content()}
        objects = {name: self._note(table, name, content) for name, content in notes.items()}
        objects |= {name: each for name, each in listed.notes.items() if name == "JOURNAL"}
        lacking = {path: file for path, file in needed.items() if path not in there}
        wanted = {*history.log_files(), *needed} if self._prune else None
        listed = replace(listed, state=ours.state, notes=objects)
        return self._updated(table, listed, ours, history.log_files(theirs.state if theirs else None), lacking, wanted)

    def _updated(
        self,
        table: RemoteTable,
        listed: Listed,
        ours: LocalTable,
        entries: dict[str, bytes],
        data: dict[str, DataFile],
        wanted: set[str] | None,
    ) -> Listed:
        """With these files and the journal's new ones added, and with only those that are `wanted` if that is given."""
        known = table.events()
        new_events = sound_events({path: ours.log.file(path) for path in ours.events() - known})
        events = new_events.keys() | (known if wanted is None else ours.unexpired(known))
        if events != known:
            listed = replace(
                listed, notes=listed.notes | {"JOURNAL": self._note(table, "JOURNAL", journal_note(events))}
            )
        wanted = wanted and wanted | events
        repacked = self._to_repack(table, wanted, adds=bool(entries or data or new_events))
        with progress(f"pushing {ours.state.name}", sum(file.size for file in data.values())) as advance:
            large = [file for file in data.values() if file.size > _LARGEST_PACKED]
            for_each(
                lambda file: self._send(table, file.sha256, file.size, advancing(ours.chunks(file), advance)), large
            )

            def members() -> Iterator[tuple[str, bytes]]:
                holders = {path: pack for pack in repacked for path in self._remote.members(pack)}
                for path, pack in holders.items():
                    if path.removeprefix(LINK) not in data and (not wanted or path.removeprefix(LINK) in wanted):
                        yield path, self._remote.member(pack, path)
                yield from (self._member(ours, file, advance) for file in data.values())
                yield from (entries | {path: each for path, each in new_events.items() if path not in holders}).items()

            packs = {name: size for name, size in listed.packs.items() if f"{table.directory}/{name}" not in repacked}
            packs |= ordered_map(lambda content: self._pack(table, content), packed(members()))
        if wanted:
            self._require_whole(RemoteTable(self._remote, replace(listed, packs=packs)), wanted - events)
        return replace(listed, packs=packs)

    def _to_repack(self, table: RemoteTable, wanted: set[str] | None, *, adds: bool) -> list[str]:
        """Those with something to remove, and the small ones once they are many: so the index and a pull stay short."""
        sizes = dict(zip(table.packs(), table.listed.packs.values(), strict=True))
        folds = adds and sum(size < PACK_SIZE for size in sizes.values()) >= _MOST_SMALL_PACKS
        return [
            pack
            for pack, size in sizes.items()
            if (folds and size < PACK_SIZE) or (wanted and not self._paths_in(pack) <= wanted)
        ]

    def _paths_in(self, pack: str) -> set[str]:
        return {path.removeprefix(LINK) for path in self._remote.members(pack)}

    def _member(self, ours: LocalTable, file: DataFile, advance: Advance) -> tuple[str, bytes]:
        if file.size > _LARGEST_PACKED:
            return LINK + file.path, self._object_name(file.sha256).encode()
        return file.path, b"".join(advancing(ours.chunks(file), advance))

    def _pack(self, table: RemoteTable, content: bytes) -> tuple[str, int]:
        name = self._send(table, sha256(content), len(content), [content])
        if self._prune:  # It will want to know what this one links to.
            self._remote.members(f"{table.directory}/{name}", content)
        return name, len(content)

    def _note(self, table: RemoteTable, name: str, content: bytes) -> str:
        if table.listed.checksum_of(name) == sha256(content):
            return table.listed.notes[name]
        return self._send(table, sha256(content), len(content), [content])

    def _object_name(self, checksum: str) -> str:
        return f"{self._sides.index.prunes}-{checksum}"

    def _send(self, table: RemoteTable, checksum: str, size: int, chunks: Iterable[bytes]) -> str:
        name = self._object_name(checksum)
        if (path := f"{table.directory}/{name}") not in self._sent and not self._dry_run:
            self._remote.backend.write(path, chunks)
        self._sent[path] = size
        return name

    def _require_whole(self, table: RemoteTable, paths: set[str]) -> None:
        for path in sorted(paths.difference(*map(self._paths_in, table.packs()))):
            raise self._remote.damaged(table.directory, f"lacks {path}")

    def _garbage(self, tables: Iterable[Listed]) -> set[str]:
        """If something that stays is lost already, what would go may be the last copy of its rows."""
        needed = {name for listed in tables for name in RemoteTable(self._remote, listed).objects()}
        present = self._remote.objects_up_to(self._sides.index.prunes)
        for name in sorted(needed - present - self._sent.keys()):
            raise self._remote.damaged(name, "is missing, so nothing was pruned")
        return present - needed


def _require_nothing_pruned(ours: LocalTable, theirs: RemoteTable) -> None:
    """A version that was written here before a prune was pulled is a patch on files with the forgotten rows."""
    history, oldest = ours.history, theirs.kept.oldest_version
    contents = {entry.version: history.as_kept(entry, ours.kept).contents for entry in history.entries}
    pruned = {file.path for version, each in contents.items() if version < oldest for file in each.files}
    pruned -= history.data_files(theirs.kept, theirs.state).keys()
    for version, each in contents.items():
        if version > theirs.state.version and len(each.files) > 1 and pruned & {file.path for file in each.files}:
            raise Refused(
                f"{ours.state.name}@v{version} rests on files that were pruned from the remote, "
                "and to send them would bring back rows that were forgotten.",
                "pruned",
                hint=f"Run `sverify-cli gc {ours.state.name} --keep {sum(v >= oldest for v in contents)}` first.",
            )
