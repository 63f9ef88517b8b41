"""Handing a version to its target, and what came of it."""

from dataclasses import astuple, dataclass
from typing import Literal

from sverify_cli.locations.locate import locate_directory
from sverify_cli.publishing.decision import Edition
from sverify_cli.store.disk import DiskTable
from sverify_cli.store.names import Wanted
from sverify_cli.words import FilePath


@dataclass(frozen=True)
class Publication:
    """What `publish` did."""

    name: str
    version: int
    status: Literal["published", "unchanged"]
    mode: Literal["append", "merge", "overwrite"] | None
    rows_written: int
    delta_version: int
    constraints_added: list[str]


def publish(
    source: DiskTable, version: Wanted | None, target: FilePath, *, force: bool, change_feed: bool = False
) -> Publication:
    from sverify_cli.publishing.delta import DeltaTarget

    place = locate_directory(target, "a Delta table")
    edition = Edition.of(source, version)
    done = DeltaTarget(edition, place, force=force, change_feed=change_feed).publish()
    return Publication(source.name, edition.entry.version, "published" if done.mode else "unchanged", *astuple(done))
