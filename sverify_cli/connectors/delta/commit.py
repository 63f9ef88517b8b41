"""One Delta commit that replaces only the files which a change touches.

deltalake cannot delete one of two equal rows, nor be handed the rows of a change feed. So it writes the new files into
a scratch table, with their statistics and under the real table's constraints, and we commit them to the real one.
"""

import io
import json
import re
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from uuid import uuid4

import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import DeltaTable

from sverify_cli.connectors.delta.log import APP_PREFIX, commit_file
from sverify_cli.connectors.delta.table import FEED, data_files, is_on, write_rows
from sverify_cli.connectors.lake import Damaged, Removal
from sverify_cli.contracts.record import FOOTER_KEY, Contract
from sverify_cli.errors import UnreadableInput
from sverify_cli.locations.local import LocalFile
from sverify_cli.locations.location import Absent, Location, TreeLocation
from sverify_cli.locations.seekable import SeekableFile, seekable, unless_broken
from sverify_cli.rows.bag import Bag
from sverify_cli.rows.change import Change
from sverify_cli.rows.layout import bounded
from sverify_cli.rows.stream import Stream, held

Action = dict[str, dict[str, Any]]

# What a writer must do for these, deltalake does in the scratch table or we do here. Versions up to 4 imply no others.
_KNOWN_FEATURES = {"appendOnly", "changeDataFeed", "checkConstraints", "generatedColumns", "invariants", "timestampNtz"}


def obstacle_in(table: DeltaTable) -> str | None:
    """Another program may have given a table settings under which only deltalake itself may write it."""
    protocol = table.protocol()
    if unknown := sorted(set(protocol.writer_features or ()) - _KNOWN_FEATURES):
        return f"uses {', '.join(unknown)}"
    if protocol.min_writer_version not in (1, 2, 3, 4, 7):
        return f"needs writer version {protocol.min_writer_version}"
    are_plain = all(re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)*", file.path, re.ASCII) for file in data_files(table))
    return None if are_plain and not table.metadata().partition_columns else "is partitioned, or has unusual file names"


def commit_change(table: DeltaTable, place: TreeLocation, change: Change, schema: pa.Schema, contract: Contract) -> int:
    """Gives the number of rows in the new files: those inserted, and those carried over.

    Raises `Damaged`, or `FileExistsError` if another writer has committed since `table` was opened.
    """
    removal, now = Removal(data_files(table), change.deletes), time.time_ns() // 1_000_000
    survivors = removal.survivors(lambda file: _rows_in(place / file.path, change.deletes.schema))
    with TemporaryDirectory(prefix="sverify-") as scratch:
        rows, feed = (LocalFile(name, Path(scratch, name)) for name in ("rows", "feed"))
        added = _staged(_empty_twin(table, rows), rows, schema, chain(survivors, change.inserts.batches()))
        removed = {"dataChange": True, "deletionTimestamp": now, "extendedFileMetadata": True, "partitionValues": {}}
        actions: list[Action] = [{"remove": {"path": f.path, "size": f.size, **removed}} for f in removal.touched]
        actions += [{"add": _moved(file, rows, place, "")} for file in added]
        if is_on(table, FEED):
            labelled = change.inserts.schema.append(pa.field("_change_type", pa.string()))
            for file in _staged(None, feed, labelled, _labelled(change)):
                facts = {"path": file["path"], "size": file["size"], "partitionValues": {}, "dataChange": False}
                actions.append({"cdc": _moved(facts, feed, place, "_change_data/")})
    info = {
        "timestamp": now,
        "operation": "MERGE",
        "operationParameters": {},
        "readVersion": table.version(),
        "isBlindAppend": False,
        "engineInfo": "sverify-cli",
        "txnId": str(uuid4()),
        FOOTER_KEY: contract.to_json(),
    }
    transaction = {"appId": APP_PREFIX + contract.view, "version": contract.epoch}
    _commit(place, table.version() + 1, [{"commitInfo": info}, *actions, {"txn": transaction}])
    return sum(json.loads(file["stats"])["numRecords"] for file in added)


def checkpoint_if_due(table: DeltaTable) -> None:
    """As deltalake does after a commit of its own. Readers only get slower without one, so a failure is let pass."""
    with suppress(Exception):
        if (table.version() + 1) % int(table.metadata().configuration.get("delta.checkpointInterval", 100)) == 0:
            table.create_checkpoint()


def _rows_in(location: Location, schema: pa.Schema) -> Bag:
    """Delta matches fields by name, and one that was added after the file was written is NULL in it."""
    with suppress(Absent):  # Any other failure to download is an error.
        source = SeekableFile(location.label, seekable(location)).as_arrow_file()
        with suppress(UnreadableInput), unless_broken(location.label, "Parquet"):
            # A file that Spark compacted has INT96 timestamps, which overflow if they are read as nanoseconds.
            file = pq.ParquetFile(source, coerce_int96_timestamp_unit="us", page_checksum_verification=True)
            structs = (batch.to_struct_array().cast(pa.struct(schema)) for batch in bounded(file.iter_batches()))
            rows = held(Stream.of_arrow(schema, map(pa.RecordBatch.from_struct_array, structs)))
            if len(rows) == file.metadata.num_rows:
                return rows
    raise Damaged(f"{location} is gone or cannot be read.")


def _empty_twin(table: DeltaTable, place: LocalFile) -> DeltaTable:
    """A table with the same columns and settings. `DeltaTable.create` would leave its constraints unenforced."""
    names = ("minReaderVersion", "minWriterVersion", "writerFeatures", "readerFeatures")
    protocol = {name: value for name, value in zip(names, table.protocol(), strict=True) if value is not None}
    metadata = {
        "id": str(uuid4()),
        "format": {"provider": "parquet", "options": {}},
        "schemaString": table.schema().to_json(),
        "partitionColumns": [],
        "configuration": table.metadata().configuration,
    }
    place.path.mkdir()
    _commit(place, 0, [{"protocol": protocol}, {"metaData": metadata}])
    return DeltaTable(place.path)


def _staged(
    table: DeltaTable | None, place: LocalFile, schema: pa.Schema, batches: Iterable[pa.RecordBatch]
) -> list[dict[str, Any]]:
    """Write rows to a scratch table, and give the `add` actions of their files."""
    write_rows(table or str(place.path), schema, batches, mode="append")
    with commit_file(place, 1 if table else 0).reading() as lines:
        return [action["add"] for action in map(json.loads, lines) if "add" in action]


def _moved(file: dict[str, Any], scratch: LocalFile, place: TreeLocation, folder: str) -> dict[str, Any]:
    path = folder + Path(file["path"]).name
    with (scratch / file["path"]).reading() as content:
        (place / path).create(content)
    return file | {"path": path}


def _labelled(change: Change) -> Iterator[pa.RecordBatch]:
    for label, rows in (("delete", change.deletes), ("insert", change.inserts)):
        for batch in rows.batches():
            yield batch.append_column("_change_type", pa.repeat(label, batch.num_rows))


def _commit(place: TreeLocation, version: int, actions: list[Action]) -> None:
    commit_file(place, version).create(io.BytesIO("".join(f"{json.dumps(each)}\n" for each in actions).encode()))
