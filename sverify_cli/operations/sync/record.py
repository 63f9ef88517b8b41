"""`.sverify/REMOTES`: the last remote, and how each table stood when it was last the same here and at a remote.

Only that tells a drop here from a new table there, and on which side the settings have changed.
"""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from sverify_cli.errors import Damaged, NotFound, UsageError
from sverify_cli.locations.locate import locate_directory
from sverify_cli.locations.location import TreeLocation
from sverify_cli.store import fs
from sverify_cli.store.directory import STATE, ProjectDirectory
from sverify_cli.store.layers import REMOTES
from sverify_cli.store.log import checksummed_json, parse_checksummed
from sverify_cli.store.remote.remote import Index
from sverify_cli.store.remote.tables import State
from sverify_cli.words import FilePath

States = dict[str, State]


class _DamagedRecord(Damaged):
    cure = "Remove it and name the remote. The next pull then also fetches the tables that were dropped here."


class Record:
    def __init__(self, project: ProjectDirectory) -> None:
        path = project.state / REMOTES
        content = fs.read(project.layers.committing / REMOTES) or fs.read(path)
        try:
            stored = {} if content is None else parse_checksummed(content, path)
        except Damaged as error:
            raise _DamagedRecord(path, error.fault) from None
        self._stored = content
        self._last: dict[str, Any] | None = stored.get("last")
        self._remotes: dict[str, Any] = stored.get("remotes", {})

    def locate(self, given: FilePath | None) -> TreeLocation:
        if given is None:
            if self._last is None:
                raise UsageError(
                    "this project has no remote yet.", "no-remote", hint="Name a directory or an s3:// URL."
                )
            given = self._last["location"]
        location = locate_directory(given, "a remote")
        if location.path and STATE in location.path.resolve().parts:
            raise UsageError(f"{location} is inside a project's store.", "not-a-remote", hint="Name a new directory.")
        return location

    def require_last(self, location: TreeLocation, index: Index) -> None:
        """A disk that is not mounted looks like a new remote, and must not be taken for one."""
        if self._last and self._last["id"] != index.id:
            raise NotFound(
                f"{location} no longer holds the remote that was last used.",
                "no-remote",
                hint="Check that it is mounted, or name the remote.",
            )

    def last_seen(self, index: Index) -> int:
        return int(self._remotes.get(index.id, {}).get("number", 0))

    def common(self, index: Index) -> States:
        known = self._remotes.get(index.id, {})
        theirs = {key: listed.state for key, listed in index.tables.items()}
        common, offered = (
            {k: State(**each) for k, each in known.get(part, {}).items()} for part in ("common", "offered")
        )
        if index.number < self.last_seen(index):  # It has lost pushes, which nobody meant as a change.
            return {
                key: state for key, state in theirs.items() if key in common and common[key].table_id == state.table_id
            }
        return common | {key: state for key, state in offered.items() if theirs.get(key) == state}

    def note(self, index: Index, common: States, offered: States | None = None) -> None:
        """A push notes what it has `offered` first, since it may be killed just after that has become visible."""
        parts = {"common": common, "offered": offered or {}}
        states = {part: {key: asdict(state) for key, state in each.items()} for part, each in parts.items()}
        self._remotes[index.id] = {"number": index.number, **states}

    def note_last(self, location: TreeLocation, index: Index) -> None:
        self._last = {"id": index.id, "location": str(location.path.resolve() if location.path else location)}

    def save(self, layer: Path) -> None:
        """In the project or in a stage, for the holder of the lock on remotes."""
        content, _ = checksummed_json({"last": self._last, "remotes": self._remotes})
        if content != self._stored:
            fs.remove(scratch := layer / "tmp" / ".remotes")
            fs.make_directory(scratch, durable=False)
            fs.replace_durably(layer / REMOTES, content, scratch)
            self._stored = content
