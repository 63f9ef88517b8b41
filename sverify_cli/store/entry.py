"""One commit. An entry describes its version in full, so reading replays nothing.

schemas/log-entry.schema.json states the stored form.
"""

import re
from dataclasses import asdict, dataclass, field, fields
from typing import Any, Literal, Self

Policy = Literal["error", "quarantine", "hold"]
Operation = Literal["init", "apply", "replace", "restore", "refresh"]

MAX_VERSION = 2**63 - 1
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
        return cls(**_known(cls, stored))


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

    @classmethod
    def parse(cls, stored: dict[str, Any]) -> Self:
        files: dict[str, Any] = {
            "snapshot": DataFile.parse(stored["snapshot"]),
            "pending": tuple(map(DataFile.parse, stored["pending"])),
        }
        return cls(**_known(cls, stored) | files)

    @property
    def types(self) -> dict[str, str]:
        return {column["name"]: column["type"] for column in self.schema}

    @property
    def files(self) -> tuple[DataFile, ...]:
        return (self.snapshot, *self.pending)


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

    # Of a view:
    contract: dict[str, Any] | None = None
    policies: dict[str, Policy] = field(default_factory=dict)
    quarantines: dict[str, Contents] = field(default_factory=dict)

    # Set by the commit:
    table_id: str = ""
    sequence: int = 0
    time: str = ""
    previous: str | None = None
    """The checksum of the entry before."""
    replaced_at: int = 0
    """The sequence number of the last commit that swapped the whole table."""
    checksum: str = ""

    @classmethod
    def parse(cls, stored: dict[str, Any]) -> Self:
        nested: dict[str, Any] = {
            "contents": Contents.parse(stored["contents"]),
            "change": stored["change"] and DataFile.parse(stored["change"]),
            "quarantines": {name: Contents.parse(held) for name, held in stored["quarantines"].items()},
        }
        return cls(**_known(cls, stored) | nested)

    def stored(self) -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if key != "checksum"}

    @property
    def kind(self) -> Literal["source", "view"]:
        return "source" if self.contract is None else "view"

    def files(self, *, with_change: bool = True) -> list[DataFile]:
        own_change = [self.change] if self.change and with_change else []
        return [*self.contents.files, *own_change, *(held.snapshot for held in self.quarantines.values())]


def _known(record: type, stored: dict[str, Any]) -> dict[str, Any]:
    """Keys that a later release added are ignored."""
    return {known.name: stored[known.name] for known in fields(record)}
