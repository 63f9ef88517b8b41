"""The rows of an open Parquet file, decoded a row group per thread."""

from collections.abc import Iterator, Mapping
from copy import copy
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sverify_cli.events import progress
from sverify_cli.parallel import ordered_map
from sverify_cli.rows.bag import Bag, Columns, projected, within
from sverify_cli.rows.buffers import Ints, offsets_of
from sverify_cli.rows.layout import bounded, plain_batch

_OF_A_DICTIONARY = {"PLAIN", "PLAIN_DICTIONARY", "RLE", "RLE_DICTIONARY"}


class ParquetBag(Bag):
    def __init__(self, source: pa.NativeFile, schema: pa.Schema, count: int) -> None:
        super().__init__(schema, count)
        self._source = source
        self._dictionaries: list[int] = []
        self.reads_ahead = True
        """Not so for one of many files that are read side by side, which must each hold little."""

    def _read_metadata(self) -> pq.FileMetaData:
        return pq.ParquetFile(self._source).metadata

    @cached_property
    def _metadata(self) -> pq.FileMetaData:
        return self._read_metadata()

    @cached_property
    def footer(self) -> Mapping[bytes, bytes]:  # type: ignore[override]
        return self._metadata.metadata or {}

    def with_dictionaries(self) -> Bag:
        texts = {field.name for field in self.schema if field.type == pa.string()}
        metadata, coded = self._metadata, copy(self)
        groups = [metadata.row_group(group) for group in range(metadata.num_row_groups)]
        found = {
            leaf.name: number
            for number, leaf in enumerate(metadata.schema)
            if leaf.path == leaf.name and leaf.name in texts and all(_is_dictionary(g.column(number)) for g in groups)
        }
        kind = pa.dictionary(pa.int32(), pa.string())
        coded.schema = pa.schema([field.with_type(kind) if field.name in found else field for field in self.schema])
        coded._dictionaries = list(found.values())
        return coded

    def batches(self, columns: Columns = None) -> Iterator[pa.RecordBatch]:
        return self._scan(None, columns)

    def batches_at(self, positions: Ints, columns: Columns = None) -> Iterator[pa.RecordBatch]:
        return self._scan(positions, columns) if len(positions) else iter(())

    def _scan(self, positions: Ints | None, columns: Columns) -> Iterator[pa.RecordBatch]:
        metadata, schema = self._metadata, projected(self.schema, columns)
        sizes = [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)]
        starts = offsets_of(np.array(sizes, np.int64))

        def read(group: int) -> list[pa.RecordBatch]:
            wanted = None if positions is None else within(positions, starts[group], sizes[group])
            if wanted is not None and not len(wanted):
                return []
            reader = pq.ParquetFile(
                self._source,
                metadata=metadata,
                read_dictionary=self._dictionaries,
                pre_buffer=False,
                page_checksum_verification=True,
            )
            table = reader.read_row_group(group, columns, use_threads=False).select(schema.names)
            table = table.replace_schema_metadata()
            # Parquet has no unit of seconds and no date64, so some columns come back in a neighbouring type.
            if table.schema != schema:
                table = pa.Table.from_batches([plain_batch(batch, schema) for batch in table.to_batches()], schema)
            return list(bounded((table if wanted is None else table.take(wanted)).to_batches()))

        if not self.reads_ahead:
            yield from (batch for group in range(len(sizes)) for batch in read(group))
            return
        with progress("reading rows", len(sizes)) as advance:
            for batches in ordered_map(read, range(len(sizes))):
                yield from batches
                advance(1)


def _is_dictionary(chunk: pq.ColumnChunkMetaData) -> bool:
    return chunk.has_dictionary_page and set(chunk.encodings) <= _OF_A_DICTIONARY
