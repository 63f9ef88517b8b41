"""What is known of a view beside its log: the SQL of a version that has none, and that a refresh was held.

Both come from a refresh that makes no version. Each note names the entry that it is about, so an old one is ignored.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from sverify_cli.errors import Damaged
from sverify_cli.store import fs
from sverify_cli.store.checksummed import checksummed_json, parse_checksummed
from sverify_cli.store.directory import ProjectDirectory
from sverify_cli.store.entry import Entry


@dataclass(frozen=True)
class ViewText:
    sql: str
    """The whole file, with its header."""
    path: str
    """Where the file was, from the project's directory. Empty if it was not a local one."""


def text_of(project: ProjectDirectory, name: str, entry: Entry) -> ViewText | None:
    note = _read(_text_path(project, name), entry)
    stored = note["view_file"] if note else entry.view_file
    return ViewText(stored["sql"], stored["path"]) if stored else None


def keep_text(project: ProjectDirectory, name: str, entry: Entry, text: ViewText) -> None:
    """For the holder of the view's lock, with a text that has the entry's plan."""
    if text != text_of(project, name, entry):
        content, _ = checksummed_json({"entry": entry.checksum, "view_file": asdict(text)})
        fs.replace_durably(_text_path(project, name), content, project.scratch(name))


def note_held(project: ProjectDirectory, name: str, entry: Entry, inputs: Mapping[str, Entry]) -> None:
    """It is in the cache: without it, the view is merely behind."""
    path = _held_path(project, name)
    content, _ = checksummed_json(
        {"entry": entry.checksum, "inputs": {each: read.checksum for each, read in inputs.items()}}
    )
    with suppress(OSError):
        fs.make_directory(path.parent, durable=False)
        fs.replace_durably(path, content, project.scratch(name))


def forget_held(project: ProjectDirectory, name: str) -> None:
    with suppress(OSError):
        fs.remove(_held_path(project, name))


def is_held(project: ProjectDirectory, name: str, entry: Entry) -> bool:
    """Whether its last refresh was held, by inputs that have not moved since."""
    note, tables = _read(_held_path(project, name), entry), project.names()
    inputs = note["inputs"].items() if note else ()
    return bool(note) and all(each in tables and project.log(each).head().checksum == read for each, read in inputs)


def _text_path(project: ProjectDirectory, name: str) -> Path:
    return project.tables / name / "SQL"


def _held_path(project: ProjectDirectory, name: str) -> Path:
    return project.state / "cache" / ".held" / name.lower()


def _read(path: Path, entry: Entry) -> dict[str, Any] | None:
    """A damaged note is as good as none: the next refresh with the view's file writes it again."""
    with suppress(Damaged):
        note = parse_checksummed(fs.read(path) or b"", path)
        return note if note["entry"] == entry.checksum else None
    return None
