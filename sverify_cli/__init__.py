"""Versioned tables, exact row changes and data contracts."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sverify_cli.contracts.diff import ContractDiff
    from sverify_cli.contracts.found import Found
    from sverify_cli.contracts.odcs.contract import OdcsContract
    from sverify_cli.contracts.odcs.rules import OdcsRule
    from sverify_cli.contracts.record import CONTRACT_FORMAT, Contract
    from sverify_cli.contracts.validate import ValidationReport
    from sverify_cli.contracts.validation import Validation
    from sverify_cli.errors import Damaged, Refused, SverifyError, UsageError
    from sverify_cli.formats.options import ReadOptions
    from sverify_cli.project import Project
    from sverify_cli.sources.change_set import ChangeSet
    from sverify_cli.sources.descriptions import Settings, TableDescription, VersionDescription
    from sverify_cli.sources.freshness import ContractStatus
    from sverify_cli.sources.guards import Guards
    from sverify_cli.sources.history import History, HistoryCounts, VersionCounts
    from sverify_cli.sources.results import Changes, Snapshot, SourceBatch, WriteResult
    from sverify_cli.sources.static_source import StaticSource
    from sverify_cli.sources.table_diff import TableDiff
    from sverify_cli.sources.table_rows import TableRows
    from sverify_cli.views.ad_hoc import QueryResult
    from sverify_cli.views.status import ProjectStatus, TableStatus

__version__ = "0.3.1"

__all__ = [
    "CONTRACT_FORMAT",
    "ChangeSet",
    "Changes",
    "Contract",
    "ContractDiff",
    "ContractStatus",
    "Damaged",
    "Found",
    "Guards",
    "History",
    "HistoryCounts",
    "OdcsContract",
    "OdcsRule",
    "Project",
    "ProjectStatus",
    "QueryResult",
    "ReadOptions",
    "Refused",
    "Settings",
    "Snapshot",
    "SourceBatch",
    "StaticSource",
    "SverifyError",
    "TableDescription",
    "TableDiff",
    "TableRows",
    "TableStatus",
    "UsageError",
    "Validation",
    "ValidationReport",
    "VersionCounts",
    "VersionDescription",
    "WriteResult",
]

# Names load on first use, so that commands which touch no rows never import pyarrow.
_HOMES = {
    "contracts.diff": ("ContractDiff",),
    "contracts.found": ("Found",),
    "contracts.odcs.contract": ("OdcsContract",),
    "contracts.odcs.rules": ("OdcsRule",),
    "contracts.record": ("CONTRACT_FORMAT", "Contract"),
    "contracts.validate": ("ValidationReport",),
    "contracts.validation": ("Validation",),
    "errors": ("Damaged", "Refused", "SverifyError", "UsageError"),
    "formats.options": ("ReadOptions",),
    "project": ("Project",),
    "sources.change_set": ("ChangeSet",),
    "sources.descriptions": ("Settings", "TableDescription", "VersionDescription"),
    "sources.freshness": ("ContractStatus",),
    "sources.guards": ("Guards",),
    "sources.history": ("History", "HistoryCounts", "VersionCounts"),
    "sources.results": ("Changes", "Snapshot", "SourceBatch", "WriteResult"),
    "sources.static_source": ("StaticSource",),
    "sources.table_diff": ("TableDiff",),
    "sources.table_rows": ("TableRows",),
    "views.ad_hoc": ("QueryResult",),
    "views.status": ("ProjectStatus", "TableStatus"),
}


def __getattr__(name: str) -> object:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
