"""`pull`: fetching what the project lacks into a transaction's stage, so that all of it appears at once."""

import os
import shutil
from collections.abc import Sequence
from functools import partial
from itertools import count
from pathlib import Path

from sverify_cli.errors import NotFound, Refused, SverifyError, suggestion
from sverify_cli.operations.sync.comparison import Comparison, SyncResult, TableSync, lacking, no_remote, synchronise
from sverify_cli.store import fs
from sverify_cli.store.directory import ProjectDirectory
from sverify_cli.store.remote import RemoteTable, index_file, receive
from sverify_cli.store.replica import File, LocalTable
from sverify_cli.words import FilePath

_SKIPPED = {
    "ahead": "the project is ahead, and `push` sends that",
    "dropped here": "dropped here, and `pull --theirs {}` brings it back",
    "dropped there": "dropped there, and `source drop {} --yes` drops it here too",
}


def pull(project: ProjectDirectory, remote: FilePath | None, *, theirs: Sequence[str], dry_run: bool) -> SyncResult:
    project.require_no_transaction("pull")
    return synchronise(project, remote, partial(_pull, taken=theirs), dry_run=dry_run)


def _pull(sides: Comparison, *, taken: Sequence[str]) -> None:
    remote, result = sides.remote, sides.result
    if not sides.index.number:
        raise no_remote(remote)
    if sides.index.number < sides.last_seen:
        hint = "`sverify-cli push` sends again what this project has."
        raise SverifyError(f"{remote.label(index_file(sides.last_seen))} is missing.", "damaged", hint=hint)
    forced = _forced(sides, taken)
    renamed: dict[str, LocalTable] = {}
    incoming: dict[str, dict[str, File]] = {}
    for key, standing in sides.standings.items():
        ours, theirs, name = sides.ours.get(key), sides.theirs.get(key), sides.name(key)
        here = ours.state.version if ours else None
        if key in forced and ours:
            other = _free_name(name, [*sides.keys, *map(str.lower, renamed)])
            result.tables.append(TableSync(other, "kept", None, here, f"it was {name} here"))
            renamed[other], ours, here = ours, None, None
        if key not in forced and standing in _SKIPPED:
            result.tables.append(TableSync(name, "skipped", here, here, _SKIPPED[standing].format(name)))
        elif theirs and ((files := _incoming(ours, theirs)) or (ours and ours.access & ~theirs.access)):
            result.tables.append(
                TableSync(theirs.state.name, "updated" if ours else "created", here, theirs.state.version)
            )
            result.files += len(files)
            result.bytes += sum(file.size for file in files.values())
            incoming[key] = files
    if result.dry_run:
        return
    if incoming or renamed:
        _commit(sides, incoming, renamed, forced)
    else:
        _remember(sides, sides.project.state, forced)
    for key in incoming.keys() & sides.ours.keys() - forced:
        has_data = any(path.startswith("data/") for path in incoming[key])
        if has_data and sides.ours[key].kept.first > sides.theirs[key].kept.first:
            from sverify_cli.operations.gc import collect

            # The new versions may be patches on files with rows that were collected here.
            collect(sides.project, sides.name(key), keep=None, dry_run=False)


def _commit(
    sides: Comparison, incoming: dict[str, dict[str, File]], renamed: dict[str, LocalTable], forced: set[str]
) -> None:
    with sides.project.transaction() as (staged, stage):
        for name, ours in renamed.items():
            shutil.copytree(ours.log.directory, staged.unchecked_log(name).directory, copy_function=os.link)
            fs.make_restricted(stage.cache(name), ours.access)
            fs.make_directory(stage.top / "dropped" / ours.state.name)
        for key in (touched := {*incoming, *forced, *map(str.lower, renamed)}):
            stage.pin(key)  # From here on the stage notices if the table moves.
        if moved := touched & sides.moved_here():
            raise Refused(f"{min(moved)} was written during the pull.", "conflict", hint="Run it again.")
        for key, files in incoming.items():
            _fetch(staged, sides.theirs[key], files)
        _require_no_orphans(sides, staged, forced)
        _remember(sides, stage.top, forced)  # It commits with the tables that it tells of.
        stage.close()
        stage.commit(f"the pull of {', '.join(stage.written())}")
        sides.is_done = True


def _remember(sides: Comparison, layer: Path, forced: set[str]) -> None:
    dropped = set(sides.those("dropped here")) - forced
    pulled = {key: table.state for key, table in sides.theirs.items() if key not in dropped}
    sides.remember(layer, sides.index, common=sides.common | pulled)


def _forced(sides: Comparison, taken: Sequence[str]) -> set[str]:
    """The tables for which `--theirs` decides. Refuses if that leaves one undecided."""
    for name in (name for name in taken if name.lower() not in sides.keys):
        hint = suggestion(name, map(sides.name, sides.keys)).lstrip()
        raise NotFound(f"no table {name!r}, here or at {sides.remote.location}.", "no-table", hint=hint)
    forced = set(map(str.lower, taken)) & {*sides.theirs, *sides.common} - set(sides.those("same", "behind"))
    made_anew = [key for key in sides.those("dropped there") if key in sides.theirs]
    sides.refuse([key for key in sides.those("diverged") + made_anew if key not in forced])
    return forced


def _free_name(name: str, taken: list[str]) -> str:
    names = (f"{name[:115]}_ours{number if number > 1 else ''}" for number in count(1))
    return next(each for each in names if each.lower() not in taken)


def _incoming(ours: LocalTable | None, theirs: RemoteTable) -> dict[str, File]:
    files = theirs.read_events(ours.unexpired(theirs.events - ours.events) if ours else theirs.events)
    if ours and ours.state == theirs.state and theirs.kept.oldest_version <= ours.kept.oldest_version:
        return files
    return files | lacking(theirs, ours, theirs.history(ours), "pull")[0]


def _fetch(staged: ProjectDirectory, theirs: RemoteTable, files: dict[str, File]) -> None:
    (log := staged.unchecked_log(name := theirs.state.name)).prepare()
    receive(log, files, theirs.access)
    # A row that can be guessed can be found by its hash.
    fs.make_restricted(staged.layers.cache(name), fs.access_to(log.directory / "data"))
    log.write_head(log.load(theirs.state.sequence), staged.layers.top)


def _require_no_orphans(sides: Comparison, staged: ProjectDirectory, forced: set[str]) -> None:
    ahead = set(sides.those("ahead", "dropped there")) - forced
    behind = {*sides.those("behind"), *(forced & sides.theirs.keys())}
    for key, rules in sides.references_between(ahead, behind).items():
        from sverify_cli.operations.dependents import require_references

        try:
            require_references(staged, (sides.ours[key] if key in ahead else sides.theirs[key]).state.name, rules)
        except Refused as error:
            error.hint = "Change your side until the rule holds with the remote's, or use `pull --theirs NAME`."
            raise
