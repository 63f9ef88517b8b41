"""The rows of an Iceberg table, through the optional `pyiceberg` package."""

from functools import cache

from sverify_cli.connectors.iceberg.metadata import metadata_text
from sverify_cli.errors import SverifyError, UnreadableInput
from sverify_cli.formats.spool import spooled
from sverify_cli.locations.extras import require_extra
from sverify_cli.locations.location import Location
from sverify_cli.locations.s3.bucket import Bucket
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
        files = PyArrowFileIO()
        files.fs_by_scheme = cache(lambda *place: PyArrowFileIO(_file_settings(*place)).fs_by_scheme(*place))
        table = StaticTable(("table",), metadata, metadata_file.label, files, NoopCatalog("none"))
        reader = table.scan().to_arrow_batch_reader()
        return spooled(Stream.of_arrow(reader.schema, reader))
    except SverifyError:
        raise
    except Exception as error:  # pyiceberg has no error class of its own.
        raise UnreadableInput(
            f"cannot read the rows of the Iceberg table {metadata_file}: {' '.join(str(error).split())[:300]}.",
            hint="Export them, and give that file to --data.",
        ) from None


def _file_settings(scheme: str, bucket: str) -> dict[str, str]:
    """Each file may be anywhere. Left to itself, pyiceberg would look for it at Amazon, Google or a Hadoop cluster."""
    if scheme == "file":
        return {}
    if scheme not in ("s3", "s3a", "s3n"):
        raise ValueError(f"it has files at {scheme}://, and only local files and s3:// can be read")
    access = Bucket(bucket).access()
    settings = {
        "s3.endpoint": access.endpoint,
        "s3.region": access.region,
        "s3.access-key-id": access.key_id,
        "s3.secret-access-key": access.secret,
        "s3.session-token": access.token,
    }
    return {name: value for name, value in settings.items() if value}
