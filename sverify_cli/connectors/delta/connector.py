"""A Delta table, in a directory or a bucket."""

from dataclasses import dataclass

from sverify_cli.connectors.base import LakeConnector, Publication, VersionToPublish
from sverify_cli.connectors.delta.log import newest_record
from sverify_cli.contracts.found import Found
from sverify_cli.locations.location import Snapshot, TreeLocation, require_extra


@dataclass(frozen=True)
class DeltaConnector(LakeConnector):
    place: TreeLocation
    at: int | None = None
    """The Delta version to read, if not the newest."""

    def record(self) -> Found:
        return newest_record(self.place, self.at)

    def snapshot(self) -> Snapshot:
        require_extra("delta", "deltalake")
        from sverify_cli.connectors.delta.rows import delta_snapshot

        return delta_snapshot(self.place, self.at)

    def publish(self, version: VersionToPublish) -> Publication:
        require_extra("delta", "deltalake")
        from sverify_cli.connectors.delta.publish import DeltaPublisher

        return DeltaPublisher(version, self.place).publish()
