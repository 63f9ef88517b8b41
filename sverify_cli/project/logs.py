"""Which tables a project has, and what their logs say. None of it reads a row."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from sverify_cli.locations.locate import locate
from sverify_cli.operations.descriptions import Settings, TableDescription, VersionDescription
from sverify_cli.store.directory import ProjectDirectory
from sverify_cli.store.entry import MAX_VERSION, Entry
from sverify_cli.store.names import parse_reference
from sverify_cli.words import FilePath

if TYPE_CHECKING:
    from sverify_cli.store.disk import DiskTable
    from sverify_cli.store.stamps import VersionStamp


Version = int | str
"""3, or as the command line takes it."""
Files = FilePath | Sequence[FilePath]


class LogMethods:
    def __init__(self, directory: FilePath | None = None) -> None:
        self.store = ProjectDirectory.discover() if directory is None else ProjectDirectory.at(directory)

    @property
    def directory(self) -> Path:
        """Where the project is, or where its first write would start it."""
        return self.store.root

    def tables(self) -> list[str]:
        """The names of its sources and views."""
        return self.store.names()

    def require_table(self, name: str) -> str:
        """The name, if there is such a table. Raises ValueError, with the closest name, if not."""
        return self.store.log(name).name

    def entry(self, reference: str) -> Entry:
        """What the log says of a version."""
        name, version = parse_reference(reference)
        return self.store.log(name).at(version)

    def log(self, reference: str) -> Iterator[Entry]:
        """A version and those before it, newest first."""
        return self.store.log(parse_reference(reference)[0]).newest_first(self.entry(reference))

    def describe(self, reference: str) -> TableDescription:
        """A version's number, digest, schema and settings, without reading a row."""
        name, entry = parse_reference(reference)[0], self.entry(reference)
        description = TableDescription.of(name, entry)
        if entry.kind != "view":
            return description
        from sverify_cli.store.view_notes import text_of

        text = text_of(self.store, name, entry)
        return replace(description, sql=text.sql if text else None)

    def settings(self, reference: str) -> Settings:
        """A source's standing settings. They are the present ones, whichever version is named."""
        return Settings.of(self.store.log(parse_reference(reference)[0]))

    def versions(self, reference: str, count: int | None = None) -> list[VersionDescription]:
        """The lines of `log`, newest first."""
        entries = list(islice(self.log(reference), count and min(count, MAX_VERSION)))
        oldest_kept = self.store.log(parse_reference(reference)[0]).oldest_kept()
        return [VersionDescription.of(entry, oldest_kept) for entry in entries]

    def stamp(self, reference: str, location: FilePath) -> VersionStamp:
        """Write the version to a file for make, which is touched only if it is out of date."""
        from sverify_cli.store.stamps import stamp

        return stamp(self.store, parse_reference(reference)[0], self.entry(reference), locate(location))

    def _names(self, name: str | None) -> list[str]:
        self.store.require_project()
        return self.tables() if name is None else [self.require_table(name)]

    def _table(self, name: str, *, exists: bool = True) -> DiskTable:
        from sverify_cli.store.disk import DiskTable

        return DiskTable(self.store, self.require_table(name) if exists else name)
