"""`push`: sending what a remote lacks, and with `--prune` removing what the project has let go."""

from collections.abc import Iterable
from dataclasses import replace

from sverify_cli.errors import Damaged, Refused
from sverify_cli.events import committed
from sverify_cli.operations.sync.comparison import Comparison, Standing, SyncResult, TableSync, synchronise
from sverify_cli.store.directory import ProjectDirectory
from sverify_cli.store.log import Kept, checksummed_json
from sverify_cli.store.remote import OBJECTS, Index, Listed, RemoteTable, entry_key, several_at_a_time, with_progress
from sverify_cli.store.replica import History, LocalTable, Payload, sha256
from sverify_cli.words import FilePath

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
        self._unsent: dict[str, Payload] = {}
        self._needed: dict[str, set[str]] = {}
        """For a prune: by a table's directory, the keys of the objects that stay."""
        self._result = SyncResult(str(sides.remote.location), dry_run, sides.index.number)

    def run(self) -> SyncResult:
        sides, result = self._sides, self._result
        standings = {key: self._standing(key) for key in sides.keys}
        sides.refuse([key for key, standing in standings.items() if standing == "diverged"])
        ahead, behind = ([key for key in sides.keys if standings[key] == each] for each in ("ahead", "behind"))
        for key, (rule, *_) in sides.references_between(ahead, behind).items():
            problem = f"{sides.name(key)} requires {rule}, and each side has changed one of the two tables."
            raise Refused(problem, "behind", hint="Run `sverify-cli pull`, which checks that rule, and push again.")
        tables = {key: listed for key in sides.keys if (listed := self._table(key, standings[key]))}
        if self._unsent and not self._dry_run:
            with with_progress("pushing", self._unsent) as chunks:
                self._remote.files.write(chunks)
        self._sent |= {path: size for path, (size, _) in self._unsent.items()}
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
            sides.remember(sides.project.state, old, sides.common, offered)
            self._remote.publish(index)
            sides.is_done = True
            committed(f"push {index.number} to {self._remote.location}")
        sides.remember(sides.project.state, index, sides.common | offered)
        several_at_a_time(self._remote.files.remove, sorted(garbage))
        return result

    def _standing(self, key: str) -> Standing:
        sides = self._sides
        standing, ours, theirs = sides.standing(key), sides.ours.get(key), sides.theirs.get(key)
        if self._prune and standing == "dropped here" and theirs and theirs.state != sides.common[key]:
            return "diverged"
        if ours and theirs and standing in ("ahead", "behind"):
            _require_no_loss(ours, theirs, standing, prune=self._prune)
        return standing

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
        if theirs and theirs.state.table_id != ours.state.table_id:
            theirs = None
        table = theirs or RemoteTable(self._remote, Listed(ours.state), self._sides.index.prunes)
        access = table.listed.access & ours.access
        if access != table.listed.access and not self._dry_run:
            self._remote.files.restrict(table.directory, access)
        listed = replace(table.listed, access=access)
        if standing == "ahead" or (standing == "same" and self._prune):
            listed = Listed(ours.state, access, self._add_versions(table, ours, theirs))
        if not (standing == "behind" and self._prune):  # A prune leaves such a table as it finds it.
            listed = replace(listed, notes=listed.notes | self._add_journal(table, ours))
        if standing != "behind" and (theirs is None or listed != theirs.listed):
            told.append(TableSync(name, "updated" if theirs else "created", there, ours.state.version))
        return listed

    def _add_versions(self, table: RemoteTable, ours: LocalTable, theirs: RemoteTable | None) -> dict[str, str]:
        """Gives the objects of its notes."""
        history, kept, there = ours.history, ours.kept, {}
        if theirs:
            kept = history.joined(theirs.kept, ours.kept, theirs.state.version, "prune" if self._prune else "push")
            there = history.data_files(theirs.kept, theirs.state)
        for path, file in history.data_files(kept).items():
            if path not in there:
                self._add(table, file.sha256, file.size, ours.chunks(file))
        for entry, content in history.after(theirs.state if theirs else None):
            self._add(table, entry_key(entry.sequence, entry.checksum), len(content), [content])
        if self._prune:
            self._needed[table.directory] = _keys(history, kept)
        notes = {name: content for name, content in ours.notes.items() if name != "KEPT"}
        if kept != Kept():
            notes["KEPT"] = kept.content()
        return {name: self._add_note(table, name, content) for name, content in notes.items()}

    def _add_journal(self, table: RemoteTable, ours: LocalTable) -> dict[str, str]:
        new = ours.read_events(ours.events - table.events)
        for name, content in new.items():
            self._add(table, name, len(content), [content])
        events = new.keys() | (ours.unexpired(table.events) if self._prune else table.events)
        if table.directory in self._needed:
            self._needed[table.directory] |= events
        if not (events or "JOURNAL" in table.listed.notes):
            return {}
        return {"JOURNAL": self._add_note(table, "JOURNAL", checksummed_json({"events": sorted(events)}))}

    def _add_note(self, table: RemoteTable, name: str, content: bytes) -> str:
        if table.listed.checksum_of(name) == sha256(content):
            return table.listed.notes[name]
        return self._add(table, sha256(content), len(content), [content])

    def _add(self, table: RemoteTable, key: str, size: int, chunks: Iterable[bytes]) -> str:
        name = f"{self._sides.index.prunes}-{key}"
        if (path := f"{table.directory}/{name}") not in self._sent:
            self._unsent[path] = size, chunks
        return name

    def _garbage(self, tables: Iterable[Listed]) -> set[str]:
        """If something that stays is lost already, what would go may be the last copy of its rows."""
        prunes, needed = self._sides.index.prunes, set()
        for table in (RemoteTable(self._remote, listed, prunes) for listed in tables):
            keys = self._needed.get(table.directory) or _keys(table.history(), table.kept) | table.events
            keys |= {name[-64:] for name in table.listed.notes.values()}
            needed |= {(table.directory, key) for key in keys}
        present = self._remote.objects(OBJECTS, prunes)
        for directory, key in sorted(needed - set(present.values())):
            if f"{directory}/{prunes}-{key}" not in self._sent:
                raise Damaged(self._remote.label(f"{directory}/*-{key}"), "is missing, so nothing was pruned")
        return {path for path, key in present.items() if key not in needed}


def _keys(history: History, kept: Kept) -> set[str]:
    entries = {entry_key(entry.sequence, entry.checksum) for entry in history.entries}
    return entries | {file.sha256 for file in history.data_files(kept).values()}


def _require_no_loss(ours: LocalTable, theirs: RemoteTable, standing: Standing, *, prune: bool) -> None:
    """Only a prune removes anything there, and no push undoes one."""
    name = ours.state.name
    if ours.state.table_id != theirs.state.table_id:
        if not prune:
            raise Refused(
                f"{name} was dropped and made anew here, and {theirs.remote.location} still has the old one.",
                "needs-prune",
                hint=f"`sverify-cli push --prune` replaces it for good, and `pull --theirs {name}` brings it back.",
            )
    elif standing == "behind":
        if prune and ours.kept.first > theirs.kept.first:
            raise Refused(
                f"{name} has moved on at the remote, where it may rest on rows that gc has removed here.",
                "behind",
                hint="Run `sverify-cli pull`, and then prune again.",
            )
    elif ours.kept.first < theirs.kept.first:
        _require_nothing_pruned(ours, theirs)


def _require_nothing_pruned(ours: LocalTable, theirs: RemoteTable) -> None:
    """A version that was written here before a prune was pulled is a patch on files with the forgotten rows."""
    history, oldest = ours.history, theirs.kept.first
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
