"""An Iceberg table, named by its directory or by a metadata file."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import TYPE_CHECKING, NoReturn

from sverify_cli.connectors.base import Connector, VersionToPublish
from sverify_cli.connectors.iceberg.metadata import metadata_text, not_metadata, record_in
from sverify_cli.contracts.found import Found
from sverify_cli.errors import UsageError
from sverify_cli.locations.location import Location

if TYPE_CHECKING:
    from sverify_cli.rows.bag import Bag


@dataclass(frozen=True)
class IcebergConnector(Connector):
    place: Location
    metadata: Location

    def record(self) -> Found:
        text = metadata_text(self.metadata)
        try:
            document = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise not_metadata(self.metadata.label, error) from None
        return record_in(document, self.place.label, self.metadata.label)

    def rows(self) -> Bag:
        from sverify_cli.connectors.iceberg.rows import iceberg_rows

        return iceberg_rows(self.metadata)

    def publish(self, version: VersionToPublish) -> NoReturn:
        raise UsageError(f"{self.place} is an Iceberg table, which can only be read.", hint="Publish to another place.")
