"""A Delta table, in a directory or a bucket."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from sverify_cli.connectors.base import Connector, Publication, VersionToPublish
from sverify_cli.connectors.delta.log import newest_record
from sverify_cli.contracts.found import Found
from sverify_cli.locations.extras import require_extra
from sverify_cli.locations.location import TreeLocation

if TYPE_CHECKING:
    from sverify_cli.rows.bag import Bag


@dataclass(frozen=True)
class DeltaConnector(Connector):
    place: TreeLocation
    at: int | None = None
    """The Delta version to read, if not the newest."""

    def record(self) -> Found:
        return newest_record(self.place, self.at)

    def rows(self) -> Bag:
        from sverify_cli.connectors.delta.rows import delta_rows

        return delta_rows(self.place, self.at)

    def publish(self, version: VersionToPublish) -> Publication:
        require_extra("delta", "deltalake")
        from sverify_cli.connectors.delta.publish import DeltaPublisher

        return DeltaPublisher(version, self.place).publish()
