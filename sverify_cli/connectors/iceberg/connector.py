"""An Iceberg table, named by its directory or by a metadata file."""

import json
from dataclasses import dataclass
from typing import NoReturn

from sverify_cli.connectors.base import LakeConnector, VersionToPublish
from sverify_cli.connectors.iceberg.metadata import metadata_text, not_metadata, record_in
from sverify_cli.contracts.found import Found
from sverify_cli.errors import UsageError
from sverify_cli.locations.extras import require_extra
from sverify_cli.locations.lake import Snapshot
from sverify_cli.locations.location import Location


@dataclass(frozen=True)
class IcebergConnector(LakeConnector):
    place: Location
    metadata: Location

    def record(self) -> Found:
        text = metadata_text(self.metadata)
        try:
            document = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise not_metadata(self.metadata.label, error) from None
        return record_in(document, self.place.label, self.metadata.label)

    def snapshot(self) -> Snapshot:
        require_extra("iceberg", "pyiceberg")
        from sverify_cli.connectors.iceberg.rows import iceberg_snapshot, table_in

        return iceberg_snapshot(self.place, table_in(self.metadata))

    def publish(self, version: VersionToPublish) -> NoReturn:
        raise UsageError(f"{self.place} is an Iceberg table, which can only be read.", hint="Publish to another place.")
