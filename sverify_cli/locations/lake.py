"""Delta and Iceberg tables as locations. They hold rows, and which of their files count is for a connector to say."""

from __future__ import annotations

import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from sverify_cli.errors import UsageError
from sverify_cli.locations.location import Location, TableLocation

if TYPE_CHECKING:
    from sverify_cli.rows.stream import Stream


class CatalogTable(TableLocation):
    """An Iceberg table by its name. The catalog's address and credentials are in pyiceberg's configuration."""

    kind = "an Iceberg table"

    def __init__(self, url: str) -> None:
        if not (parts := re.fullmatch(r"(?i:iceberg)://([\w-]+)/([\w $-]+(?:\.[\w $-]+)+)", url)):
            raise UsageError(  # The URL is not repeated, as a wrong one may hold a password.
                "an Iceberg URL is iceberg://CATALOG/NAMESPACE.TABLE, with no host, login or parameter.",
                hint="CATALOG is a name in pyiceberg's configuration, such as ~/.pyiceberg.yaml.",
            )
        super().__init__(url)
        self.catalog, self.identifier = parts[1], tuple(parts[2].split("."))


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
