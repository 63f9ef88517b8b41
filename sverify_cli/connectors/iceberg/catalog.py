"""Tables in a catalog that pyiceberg is configured for."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pyiceberg.catalog import Catalog, load_catalog
from pyiceberg.exceptions import NoSuchNamespaceError, NoSuchTableError, NotInstalledError
from pyiceberg.table import Table
from pyiceberg.utils.config import Config

from sverify_cli.connectors.iceberg.metadata import record_in
from sverify_cli.connectors.iceberg.rows import iceberg_errors
from sverify_cli.contracts.found import Found
from sverify_cli.errors import NotFound, UnreadableInput, UsageError
from sverify_cli.locations.location import CatalogTable


@contextmanager
def opened(place: CatalogTable) -> Iterator[tuple[Catalog, Table | None]]:
    """The catalog, and the table if there is one."""
    with iceberg_errors(UnreadableInput, f"cannot open {place}"), _catalog(place.catalog) as catalog:
        try:
            table = catalog.load_table(place.identifier)
        except (NoSuchTableError, NoSuchNamespaceError):
            table = None
        yield catalog, table


def _catalog(name: str) -> Catalog:
    # Left to itself, pyiceberg reads its configuration only when it is imported.
    settings: Any = Config().get_catalog_config(name)
    if not settings:
        raise NotFound(
            f"pyiceberg knows no catalog {name!r}.",
            "no-catalog",
            hint=f"Describe it in ~/.pyiceberg.yaml, or set PYICEBERG_CATALOG__{name.upper().replace('-', '_')}__URI.",
        )
    try:
        return load_catalog(name, **settings)
    except NotInstalledError as error:
        raise UsageError(f"the catalog {name!r} needs another package.", "missing-extra", hint=str(error)) from None


def existing(place: CatalogTable, table: Table | None) -> Table:
    if table is None:
        raise NotFound(f"there is no table {place}.", "no-location", hint="Check its namespace and its name.")
    return table


def record_of(place: CatalogTable, table: Table) -> Found:
    return record_in(table.metadata.model_dump(mode="json"), place.label, table.metadata_location)
