"""The rows of an Iceberg table, through the optional `pyiceberg` package."""

import re

from sverify_cli.contracts.iceberg import metadata_text
from sverify_cli.errors import SverifyError, UnreadableInput
from sverify_cli.formats.file_bag import spooled
from sverify_cli.locations.extras import require_extra
from sverify_cli.locations.locate import locate
from sverify_cli.locations.location import Location
from sverify_cli.locations.s3.objects import StoredObject
from sverify_cli.rows.bag import Bag
from sverify_cli.rows.stream import Stream


def iceberg_rows(metadata_file: Location) -> Bag:
    """The rows of the current snapshot, from wherever the metadata says that they are."""
    require_extra("iceberg", "pyiceberg")
    from pyiceberg.catalog.noop import NoopCatalog
    from pyiceberg.io.pyarrow import PyArrowFileIO
    from pyiceberg.table import StaticTable
    from pyiceberg.table.metadata import TableMetadataUtil

    try:
        metadata = TableMetadataUtil.parse_raw(metadata_text(metadata_file).decode())
        # `StaticTable.from_metadata` would let the table's properties name code to load, and a host to send keys to.
        files = PyArrowFileIO(_file_settings(metadata.location))
        table = StaticTable(("table",), metadata, metadata_file.label, files, NoopCatalog("none"))
        reader = table.scan().to_arrow_batch_reader()
        return spooled(Stream.of_arrow(reader.schema, reader))
    except SverifyError:
        raise
    except Exception as error:  # pyiceberg has no error class of its own.
        raise UnreadableInput(
            f"cannot read the rows of the Iceberg table {metadata_file}: {' '.join(str(error).split())[:300]}. "
            "Export them, and give that file to --data."
        ) from None


def _file_settings(table_url: str) -> dict[str, str]:
    if not isinstance(table := locate(re.sub(r"^s3[an]:", "s3:", table_url)), StoredObject):
        return {}
    access = table.bucket.access()
    settings = {
        "s3.endpoint": access.endpoint,
        "s3.region": access.region,
        "s3.access-key-id": access.key_id,
        "s3.secret-access-key": access.secret,
        "s3.session-token": access.token,
    }
    return {name: value for name, value in settings.items() if value}
