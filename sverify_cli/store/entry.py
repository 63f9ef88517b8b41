"""One commit. An entry describes its version in full, so reading replays nothing.

schemas/log-entry.schema.json states the stored form.
"""

import json
import os
import re
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, fields
from datetime import datetime
from typing import Any, Literal, Self, TypedDict

from sverify_cli.words import Policy, as_unicode

Operation = Literal["init", "apply", "replace", "restore", "refresh"]

DRAFT = "draft"
"""The path of rows that are only staged. It is not one that an entry may hold."""
MAX_VERSION = 2**63 - 1
ENGINE = "duckdb"
"""What runs the SQL of a view."""
_SET_BY_COMMIT = ("table_id", "sequence", "time", "previous", "checksum")
_DATA_PATH = re.compile(r"data/[A-Za-z0-9_][A-Za-z0-9_.-]*")
_SHA256 = re.compile(r"[0-9a-f]{64}")


@dataclass(frozen=True)
class DataFile:
    path: str
    size: int
    sha256: str
    rows: int
    deletes: int = 0
    """A change file holds this many deleted rows, then the inserted ones."""

    @classmethod
    def parse(cls, stored: dict[str, Any]) -> Self:
        if not _DATA_PATH.fullmatch(stored["path"]) or not _SHA256.fullmatch(stored["sha256"]):
            raise ValueError(f"the file {stored['path']!r} is not one of the table's data directory")
        return cls(**known_fields(cls, stored))


@dataclass(frozen=True)
class Contents:
    """A bag of rows: a snapshot, and the changes made to it since."""

    digest: str
    rows: int
    schema: list[dict[str, str]]
    """Each column's name and plain type, readable without pyarrow."""
    arrow_schema: str
    """The schema as declared, in Arrow's IPC form and base64."""
    snapshot: DataFile
    pending: tuple[DataFile, ...] = ()
    """Changes in a form that is only read: see `upgrade.py`."""
    patches: tuple[DataFile, ...] = ()
    """Changes that find their rows by position, as each one's footer says. There are either these or `pending`."""
    is_canonical: bool = False
    """Known to have no value with a second, equal form, such as -0.0, so the next delivery need not look for one."""

    @classmethod
    def parse(cls, stored: dict[str, Any]) -> Self:
        files: dict[str, Any] = {
            "snapshot": DataFile.parse(stored["snapshot"]),
            **{key: tuple(map(DataFile.parse, stored.get(key, ()))) for key in ("pending", "patches")},
        }
        return cls(**known_fields(cls, stored) | files)

    @property
    def types(self) -> dict[str, str]:
        return {column["name"]: column["type"] for column in self.schema}

    @property
    def files(self) -> tuple[DataFile, ...]:
        return (self.snapshot, *self.pending, *self.patches)


class Input(TypedDict):
    """What a version was made from. A database or another version has no size or hash."""

    name: str
    bytes: int | None
    sha256: str | None


class Arrival(TypedDict):
    """What tells a delivery that was taken from the next one."""

    file: str | None
    """A hash of its files' bytes and modification times."""
    first: str
    """When it came, or first came if the delivery before had the same `file`."""
    reading: str | None
    """A hash of its bytes, of all that decided how they were read, and of the digest that they gave."""


@dataclass(frozen=True)
class Entry:
    operation: Operation
    version: int
    contents: Contents
    inserted: int
    deleted: int
    change: DataFile | None = None
    """This commit's own change. Without one, the change is found by comparing versions."""
    message: str | None = None
    on_violation: Policy | None = None
    read_options: dict[str, Any] = field(default_factory=dict)
    schema_change: str | None = None
    batch: str | None = None
    """Identifies the batch that `apply` was given, to recognise a rerun."""
    as_of: str | None = None
    """When these rows came to hold, if that is not the commit's `time`."""

    ends_in_line_end: bool | None = None
    """Whether the source's deliveries do, if they are lines of text and that is known."""
    accepted: list[str] = field(default_factory=list)
    """The guards that stood against this version, and that `--accept` overrode."""
    updated: int | None = None
    """How many of the deletes and inserts pair up by the key. None without one."""
    read_from: list[Input] | None = None
    """None for a view, and where an earlier release did not record it."""
    arrival: Arrival | None = None

    # Of a view:
    contract: dict[str, Any] | None = None
    policies: dict[str, Policy] = field(default_factory=dict)
    quarantines: dict[str, Contents] = field(default_factory=dict)
    input_layouts: dict[str, str] = field(default_factory=dict)
    """The `arrow_schema` of each input that has no rows in quarantine, which outlives the input."""
    view_file: dict[str, str] | None = None
    """The `sql` that it was given, and the `path` of that file from the project's directory."""
    engine: str | None = None
    """What ran that SQL."""

    # Set by the commit:
    table_id: str = ""
    sequence: int = 0
    time: str = ""
    user: str | None = None
    previous: str | None = None
    """The checksum of the entry before."""
    replaced_at: int = 0
    """The sequence number of the last commit that swapped the whole table."""
    checksum: str = ""
    named_files: tuple[DataFile, ...] = field(default=(), compare=False, repr=False)
    """All that the stored entry names, also under keys that this release does not know."""

    @classmethod
    def parse(cls, stored: dict[str, Any]) -> Self:
        nested: dict[str, Any] = {
            **{key: stored[key] for key in _SET_BY_COMMIT},
            "contents": Contents.parse(stored["contents"]),
            "change": stored.get("change") and DataFile.parse(stored["change"]),
            "quarantines": {name: Contents.parse(held) for name, held in stored.get("quarantines", {}).items()},
            "named_files": tuple(_files_in(stored)),
        }
        return cls(**known_fields(cls, stored) | nested)

    def stored(self) -> dict[str, Any]:
        values = asdict(self)
        del values["checksum"], values["named_files"]
        return values

    @property
    def moment(self) -> datetime:
        """Its as-of time."""
        return datetime.fromisoformat(self.as_of or self.time)

    @property
    def kind(self) -> Literal["source", "view"]:
        return "source" if self.contract is None else "view"

    @property
    def inputs(self) -> list[str]:
        """The tables that a view reads."""
        return list(self.contract["sources"]) if self.contract else []

    def is_of_renamed_view(self, name: str) -> bool:
        """Whether `pull --theirs` has kept it under this name. Its file and its inputs are then another view's."""
        return self.contract is not None and self.contract["view"] != name

    @property
    def made_from(self) -> list[Input] | None:
        """A source's files, or the versions that a view read."""
        if self.contract is None:
            return self.read_from
        return [named_input(f"{name}@v{version}") for name, version in self.contract["sources"].items()]

    @property
    def quarantined(self) -> int:
        return sum(contents.rows for contents in self.quarantines.values())

    @property
    def outcome(self) -> str:
        """All that a refresh has made. The contract names the plan and each input's rows."""
        aside = {name: contents.digest for name, contents in self.quarantines.items()}
        return json.dumps([self.contract, self.contents.digest, aside], sort_keys=True)

    def files(self, *, with_change: bool = True) -> list[DataFile]:
        """Every file that the entry names. Its own change is needed only while the version before is kept."""
        files = list(self.named_files or _files_in(self.stored()))
        if self.change and not with_change:
            files.remove(self.change)
        return files


def named_input(name: str) -> Input:
    return Input(name=name, bytes=None, sha256=None)


def current_user() -> str:
    from getpass import getuser

    try:
        return as_unicode(os.environ.get("SVERIFY_USER") or getuser())
    except (KeyError, OSError):  # A container may run as a user who has no name.
        return f"uid {os.getuid()}"


def known_fields(record: type, stored: dict[str, Any]) -> dict[str, Any]:
    """Keys that a later release added are ignored, and those that an earlier one lacked take their defaults."""
    return {known.name: stored[known.name] for known in fields(record) if known.name in stored}


def _files_in(stored: Any) -> Iterator[DataFile]:
    """Files are known by their shape, so that one under any key, even an unknown one, is kept and checked."""
    # The types tell a file from a mapping of tables that happen to have these names.
    if isinstance(stored, dict) and [type(stored.get(key)) for key in ("path", "size", "sha256")] == [str, int, str]:
        yield DataFile.parse({"rows": 0} | stored)
    elif isinstance(stored, dict):
        yield from _files_in(list(stored.values()))
    elif isinstance(stored, list | tuple):
        for part in stored:
            yield from _files_in(part)
