"""Versioned tables, exact row changes and data contracts."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sverify_cli.contracts.record import CONTRACT_FORMAT, Contract
    from sverify_cli.errors import Damaged, Refused, SverifyError, UsageError
    from sverify_cli.formats.options import ReadOptions
    from sverify_cli.project import Project
    from sverify_cli.sources.guards import Guards
    from sverify_cli.sources.static_source import StaticSource
    from sverify_cli.sources.values import Changes, Snapshot, SourceBatch, WriteResult

__version__ = "0.1.0"

__all__ = [
    "CONTRACT_FORMAT",
    "Changes",
    "Contract",
    "Damaged",
    "Guards",
    "Project",
    "ReadOptions",
    "Refused",
    "Snapshot",
    "SourceBatch",
    "StaticSource",
    "SverifyError",
    "UsageError",
    "WriteResult",
]

# Names load on first use, so that commands which touch no rows never import pyarrow.
_HOMES = {
    "contracts.record": ("CONTRACT_FORMAT", "Contract"),
    "errors": ("Damaged", "Refused", "SverifyError", "UsageError"),
    "formats.options": ("ReadOptions",),
    "project": ("Project",),
    "sources.guards": ("Guards",),
    "sources.static_source": ("StaticSource",),
    "sources.values": ("Changes", "Snapshot", "SourceBatch", "WriteResult"),
}


def __getattr__(name: str) -> object:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
