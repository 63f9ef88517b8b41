"""Snapshots and changes as plain Parquet files, and their Arrow schema as a log entry holds it."""

import base64
import hashlib
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from functools import cached_property
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sverify_cli.errors import Damaged, Refused
from sverify_cli.rows.buffers import Ints, run_starts, spans
from sverify_cli.rows.index import HashIndex
from sverify_cli.rows.layout import regrouped
from sverify_cli.rows.parquet_bag import ParquetBag
from sverify_cli.rows.placement import Placement
from sverify_cli.rows.types import plain_schema
from sverify_cli.store import fs
from sverify_cli.store.caches import Cache
from sverify_cli.store.entry import DRAFT, Contents, DataFile

_READ_SIZE = 1 << 20
_DICTIONARY_SAMPLE = 4096
_PATCH_GROUP_ROWS = 8192  # A read holds a row group of every patch at once.
# With zstd these are smaller than Parquet's defaults, and quicker both to write and to read.
_ENCODINGS = {pa.int64(): "DELTA_BINARY_PACKED", pa.string(): "DELTA_BYTE_ARRAY"}
# A patch's placement is in its footer. docs/storage.md gives the form, which is frozen.
_REMOVED, _INSERTED = b"sverify.removed", b"sverify.inserted"
_LENGTH = np.dtype("<u4")


class _ChecksummedFile(fs.NewFile):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.sha256 = hashlib.sha256()

    def write(self, data: bytes) -> None:
        self.sha256.update(data)
        super().write(data)


def write_parquet(
    path: Path, schema: pa.Schema, batches: Iterable[pa.RecordBatch], footer: Mapping[bytes, bytes] | None = None
) -> DataFile:
    """Write a file, not yet synced. The result names it by its content, as it will be called once committed."""
    groups = regrouped(batches)
    first = list(islice(groups, 1))
    repetitive = [name for group in first for name in schema.names if _is_repetitive(group[name])]
    encodings = {
        field.name: _ENCODINGS[field.type]
        for field in schema
        if field.type in _ENCODINGS and field.name not in repetitive
    }
    rows, file = 0, _ChecksummedFile(path)
    with _writer(file, schema, use_dictionary=repetitive, column_encoding=encodings, compression="zstd") as writer:
        for group in chain(first, groups):
            writer.write_table(group, _PATCH_GROUP_ROWS if footer else None)
            file.start_flushing()
            rows += group.num_rows
        if footer:
            writer.add_key_value_metadata(footer)
    checksum = file.sha256.hexdigest()
    return DataFile(f"data/{checksum[:32]}.parquet", file.size, checksum, rows)


def write_draft(path: Path, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> DataFile:
    """Write rows that will probably not be kept, as cheaply as can be. No entry can name the result."""
    rows = 0
    with _writer(fs.NewFile(path), schema, use_dictionary=False, compression="none") as writer:
        for group in regrouped(batches):
            writer.write_table(group)
            rows += group.num_rows
    return DataFile(DRAFT, size=0, sha256="", rows=rows)


@contextmanager
def _writer(file: fs.NewFile, schema: pa.Schema, **settings: object) -> Iterator[pq.ParquetWriter]:
    try:
        with closing(file), pq.ParquetWriter(file, schema, write_statistics=False, **settings) as writer:
            yield writer
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise Refused(f"Parquet cannot hold these rows: {error}", "value-does-not-fit") from None


def _is_repetitive(column: pa.ChunkedArray) -> bool:
    """Dictionary encoding halves the speed of writing, so it is used only where it will pay."""
    if column.type not in (pa.string(), pa.binary(), pa.int64(), pa.float64(), pa.date32()):
        return False
    sample = column.slice(0, _DICTIONARY_SAMPLE)
    return len(sample.unique()) < len(sample) // 2


def stored_placement(placement: Placement) -> dict[bytes, bytes]:
    return {_REMOVED: _as_runs(placement.removed), _INSERTED: _as_runs(placement.inserted)}


def parse_placement(footer: Mapping[bytes, bytes]) -> Placement:
    return Placement(_parse_runs(footer[_REMOVED]), _parse_runs(footer[_INSERTED]))


def _as_runs(positions: Ints) -> bytes:
    starts = run_starts(positions)
    lengths = np.diff(starts, append=len(positions))
    gaps = np.diff(positions[starts] + lengths, prepend=0) - lengths
    return base64.b64encode(zlib.compress(np.concatenate([gaps, lengths]).astype(_LENGTH).tobytes(), 3))


def _parse_runs(text: bytes) -> Ints:
    gaps, lengths = np.split(np.frombuffer(zlib.decompress(base64.b64decode(text)), _LENGTH).astype(np.int64), 2)
    return spans(np.cumsum(gaps + lengths) - lengths, lengths)


class StoredBag(ParquetBag):
    """A data file. It is opened at once, so that gc cannot take it away, and checked before its first row is used."""

    def __init__(self, path: Path, file: DataFile, schema: pa.Schema, cache: Cache | None) -> None:
        self.file = file
        self._path = path
        self._cache = cache
        self._is_checked = False
        try:
            super().__init__(pa.OSFile(fs.open_descriptor(path)), schema, file.rows)
        except (FileNotFoundError, NotADirectoryError):
            raise Damaged(path, "is missing") from None
        if self._source.size() != file.size:
            raise Damaged(path, f"has {self._source.size()} bytes instead of {file.size}")

    def check(self) -> None:
        if self._is_checked:
            return
        # Parquet's own page checksums would miss damage to the footer.
        hashed = hashlib.sha256()
        for start in range(0, self.file.size, _READ_SIZE):
            hashed.update(self._source.read_at(min(_READ_SIZE, self.file.size - start), start))
        if hashed.hexdigest() != self.file.sha256:
            raise Damaged(self._path, "fails its checksum")
        self._is_checked = True

    def _read_metadata(self) -> pq.FileMetaData:
        self.check()
        return super()._read_metadata()

    @cached_property
    def index(self) -> HashIndex:
        index = self._cache.index([self.file]) if self._cache else None
        if index is None:
            index = HashIndex.of(self.hashes())
            if self._cache:
                self._cache.store_index([self.file], index)
        return index


def parse_layout(stored: str) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(stored)))


def layout_of(contents: Contents) -> pa.Schema:
    return parse_layout(contents.arrow_schema)


def schema_of(contents: Contents) -> pa.Schema:
    return plain_schema(layout_of(contents))


def stored_layout(layout: pa.Schema) -> str:
    return base64.b64encode(layout.serialize()).decode()
