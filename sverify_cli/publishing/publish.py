"""Handing a version to its target, and what came of it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from sverify_cli.publishing.decision import Edition
from sverify_cli.store.disk import DiskTable
from sverify_cli.store.names import Wanted


@dataclass(frozen=True)
class Publication:
    """What `publish` did."""

    name: str
    version: int
    status: Literal["published", "unchanged"]
    mode: Literal["append", "overwrite"] | None
    rows_written: int
    delta_version: int
    constraints_added: list[str]


def publish(source: DiskTable, version: Wanted | None, path: Path, *, force: bool) -> Publication:
    from sverify_cli.publishing.delta import publish_to_delta

    edition = Edition.of(source, version)
    mode, written, delta_version, added = publish_to_delta(edition, path, force=force)
    status: Literal["published", "unchanged"] = "published" if mode else "unchanged"
    return Publication(source.name, edition.entry.version, status, mode, written, delta_version, added)
