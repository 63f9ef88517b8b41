"""Delta and Iceberg tables as locations. They hold rows, and which of their files count is for a connector to say."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from sverify_cli.locations.location import Location, TableLocation

if TYPE_CHECKING:
    from sverify_cli.rows.stream import Stream


class Snapshot(TableLocation):
    """A table that has been opened at one version, so that every pass streams the same rows."""

    kind = "a lake table"

    def __init__(self, place: Location, version: str, stream: Callable[[], Stream], estimated_rows: int) -> None:
        super().__init__(place.label)
        self._place, self.stream, self.estimated_rows = place, stream, estimated_rows
        self.name = f"{place}, {version}"

    @property
    def path(self) -> Path | None:
        return self._place.path
