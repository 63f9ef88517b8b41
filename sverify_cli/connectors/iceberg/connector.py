"""An Iceberg table, named by its directory, by a metadata file or in a catalog."""

import json
from dataclasses import dataclass
from typing import NoReturn

from sverify_cli.connectors.base import LakeConnector, Publication, VersionToPublish
from sverify_cli.connectors.iceberg.metadata import metadata_text, not_metadata, record_in
from sverify_cli.contracts.found import Found
from sverify_cli.errors import UsageError
from sverify_cli.locations.location import CatalogTable, Location, Snapshot, require_extra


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
        raise UsageError(
            f"{self.place} is an Iceberg table, which only its catalog can commit to.",
            hint="Name it as iceberg://CATALOG/NAMESPACE.TABLE.",
        )


@dataclass(frozen=True)
class CatalogConnector(LakeConnector):
    place: CatalogTable

    def __post_init__(self) -> None:
        require_extra("iceberg", "pyiceberg")

    def record(self) -> Found:
        from sverify_cli.connectors.iceberg.catalog import existing, opened, record_of

        with opened(self.place) as (_, table):
            return record_of(self.place, existing(self.place, table))

    def snapshot(self) -> Snapshot:
        from sverify_cli.connectors.iceberg.catalog import existing, opened
        from sverify_cli.connectors.iceberg.rows import iceberg_snapshot

        with opened(self.place) as (_, table):
            return iceberg_snapshot(self.place, existing(self.place, table))

    def metadata_url(self) -> str:
        from sverify_cli.connectors.iceberg.catalog import existing, opened

        with opened(self.place) as (_, table):
            return existing(self.place, table).metadata_location

    def publish(self, version: VersionToPublish) -> Publication:
        from sverify_cli.connectors.iceberg.catalog import opened
        from sverify_cli.connectors.iceberg.publish import IcebergPublisher

        with opened(self.place) as (catalog, table):
            return IcebergPublisher(version, self.place, catalog, table).publish()
