"""`pull`: fetching what the project lacks into a transaction's stage, so that all of it appears at once."""

from collections.abc import Sequence
from itertools import count
from pathlib import Path

from sverify_cli.errors import NotFound, Refused, SverifyError, suggestion
from sverify_cli.operations.sync.comparison import Comparison, SyncResult, TableSync, no_remote, synchronise
from sverify_cli.rules.model import References
from sverify_cli.store import fs
from sverify_cli.store.directory import ProjectDirectory
from sverify_cli.store.log import Kept, entry_file
from sverify_cli.store.remote import RemoteTable, index_file, with_progress, write_all
from sverify_cli.store.replica import LocalTable, Payload
from sverify_cli.words import FilePath

_SKIPPED = {
    "ahead": "the project is ahead, and `push` sends that",
    "dropped here": "dropped here, and `pull --theirs {}` brings it back",
    "dropped there": "dropped there, and `source drop {} --yes` drops it here too",
}


def pull(project: ProjectDirectory, remote: FilePath | None, *, theirs: Sequence[str], dry_run: bool) -> SyncResult:
    project.require_no_transaction("pull")
    return synchronise(project, remote, lambda sides: _Pull(sides, theirs, dry_run).run(), dry_run=dry_run)


class _Pull:
    def __init__(self, sides: Comparison, taken: Sequence[str], dry_run: bool) -> None:
        remote = sides.remote
        if not sides.index.number:
            raise no_remote(remote)
        if sides.index.number < sides.last_seen:
            hint = "`sverify-cli push` sends again what this project has."
            raise SverifyError(f"{remote.label(index_file(sides.last_seen))} is missing.", "damaged", hint=hint)
        for name in (name for name in taken if name.lower() not in sides.keys):
            hint = suggestion(name, map(sides.name, sides.keys)).lstrip()
            raise NotFound(f"no table {name!r}, here or at {remote.location}.", "no-table", hint=hint)
        self._sides, self._standings = sides, {key: sides.standing(key) for key in sides.keys}
        self._forced = {key for key in map(str.lower, taken) if self._standings[key] not in ("same", "behind")}
        self._forced &= sides.theirs.keys() | sides.common.keys()
        self._ours, self._common = dict(sides.ours), dict(sides.common)
        self._renamed: dict[str, LocalTable] = {}
        self._files: dict[str, dict[str, Payload]] = {}
        """What each table is to get, by its path there."""
        self._result = SyncResult(str(remote.location), dry_run, sides.index.number)

    def run(self) -> SyncResult:
        sides, result = self._sides, self._result
        blocked = [key for key in sides.keys if self._standings[key] == "diverged"]
        blocked += [key for key in sides.theirs if self._standings[key] == "dropped there"]
        sides.refuse([key for key in blocked if key not in self._forced])
        for key in sides.keys:
            self._plan(key)
        sizes = [size for files in self._files.values() for size, _ in files.values()]
        result.files, result.bytes = len(sizes), sum(sizes)
        if not result.dry_run and (self._files or self._renamed):
            self._commit()
        elif not result.dry_run:
            sides.remember(sides.project.state, sides.index, self._common)
        return result

    def _plan(self, key: str) -> None:
        ours, theirs, told = self._ours.get(key), self._sides.theirs.get(key), self._result.tables
        name, standing, here = self._sides.name(key), self._standings[key], ours.state.version if ours else None
        if key in self._forced and ours:
            other = _free_name(name, [*self._sides.keys, *map(str.lower, self._renamed)])
            told.append(TableSync(other, "kept", None, here, f"it was {name} here"))
            self._renamed[other], ours, here = self._ours.pop(key), None, None
        elif key not in self._forced and standing in _SKIPPED:
            told.append(TableSync(name, "skipped", here, here, _SKIPPED[standing].format(name)))
            if not (ours and theirs and ours.state.table_id == theirs.state.table_id):
                return
        if theirs is None:
            return
        self._common[key], is_ahead = theirs.state, ours is not None and standing == "ahead"
        files = _lacking(ours, theirs, is_ahead=is_ahead)
        if files or (ours and ours.access & ~theirs.listed.access):
            self._files[key] = files
            if not is_ahead:
                told.append(TableSync(theirs.state.name, "updated" if ours else "created", here, theirs.state.version))

    def _commit(self) -> None:
        sides = self._sides
        ahead = {key for key in self._ours if self._standings[key] in ("ahead", "dropped there")}
        behind = {key for key in self._files if self._standings[key] == "behind" or key in self._forced}
        with sides.project.transaction() as (staged, stage):
            for name, ours in self._renamed.items():
                _link_tree(ours.log.directory, staged.unchecked_log(name).directory)
                fs.make_restricted(stage.cache(name), ours.access)
                fs.make_directory(stage.top / "dropped" / ours.state.name)
            for key in (touched := {*self._files, *self._forced, *map(str.lower, self._renamed)}):
                stage.pin(key)  # From here on the stage notices if the table moves.
            if moved := touched & sides.moved_here():
                raise Refused(f"{min(moved)} was written during the pull.", "conflict", hint="Run it again.")
            for key, files in self._files.items():
                _fetch(staged, self._ours.get(key), sides.theirs[key], files)
            for key, rules in sides.references_between(ahead, behind).items():
                _require_no_orphans(staged, (self._ours.get(key) or sides.theirs[key]).state.name, rules)
            sides.remember(stage.top, sides.index, self._common)  # It commits with the tables that it tells of.
            stage.close()
            stage.commit(f"the pull of {', '.join(stage.written())}")
            sides.is_done = True
        for key, ours in self._ours.items():
            has_data = any(path.startswith("data/") for path in self._files.get(key, ()))
            if has_data and ours.kept.first > sides.theirs[key].kept.first:
                from sverify_cli.store.gc import collect

                # The new versions may be patches on files with rows that were collected here.
                collect(sides.project, ours.state.name, keep=None, dry_run=False)


def _free_name(name: str, taken: list[str]) -> str:
    names = (f"{name[:115]}_ours{number if number > 1 else ''}" for number in count(1))
    return next(each for each in names if each.lower() not in taken)


def _lacking(ours: LocalTable | None, theirs: RemoteTable, *, is_ahead: bool) -> dict[str, Payload]:
    events = theirs.read_events(ours.unexpired(theirs.events - ours.events) if ours else theirs.events)
    small, data = {f"journal/{name}": content for name, content in events.items()}, dict[str, Payload]()
    is_current = ours and ours.state == theirs.state and theirs.kept.oldest_version <= ours.kept.oldest_version
    if not (is_ahead or is_current):
        history = theirs.history(ours)
        here = history.data_files(ours.kept, ours.state) if ours else {}
        kept = history.joined(ours.kept, theirs.kept, ours.state.version, "pull") if ours else theirs.kept
        wanted = (file for path, file in history.data_files(kept).items() if path not in here)
        data = {file.path: (file.size, theirs.chunks(file)) for file in wanted}
        small |= {entry_file(entry.sequence): stored for entry, stored in history.after(ours.state if ours else None)}
        for name in ("SETTINGS", "SQL"):
            if (content := theirs.note(name)) and content != (ours.notes.get(name) if ours else None):
                small[name] = content
        if kept != (ours.kept if ours else Kept()):
            small["KEPT"] = kept.content()
    return data | {path: (len(content), [content]) for path, content in small.items()}


def _link_tree(old: Path, new: Path) -> None:
    fs.make_like(new, old)
    for name in fs.names(old):
        (_link_tree if fs.is_real_directory(old / name) else fs.link)(old / name, new / name)
    fs.sync(new)


def _fetch(staged: ProjectDirectory, ours: LocalTable | None, theirs: RemoteTable, files: dict[str, Payload]) -> None:
    (log := staged.unchecked_log(name := theirs.state.name)).prepare()
    access = theirs.listed.access & (ours.access if ours else 0o777)
    fs.make_restricted(log.directory / "data", access)
    fs.make_restricted(staged.layers.cache(name), access)  # A row that can be guessed can be found by its hash.
    for part in {Path(path).parent for path in files}:
        fs.make_directory(log.directory / part, durable=False)
    with with_progress(f"pulling {name}", {log.directory / path: each for path, each in files.items()}) as chunks:
        write_all(chunks)
    for path in (path for path in files if path.startswith("data/")):
        fs.restrict(log.directory / path, access)
    log.write_head(log.load(max(theirs.state.sequence, ours.state.sequence if ours else 0)), staged.layers.top)


def _require_no_orphans(staged: ProjectDirectory, name: str, rules: list[References]) -> None:
    from sverify_cli.operations.dependents import require_references

    try:
        require_references(staged, name, rules)
    except Refused as error:
        error.hint = "Change your side until the rule holds with the remote's, or use `pull --theirs NAME`."
        raise
