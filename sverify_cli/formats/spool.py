"""Keeping rows that come once, so that they can be read again."""

import os
from collections import deque
from itertools import chain
from tempfile import TemporaryFile

import pyarrow as pa

from sverify_cli.rows.bag import Bag
from sverify_cli.rows.layout import regrouped
from sverify_cli.rows.stream import Stream

MOST_BYTES_HELD = 192 << 20


def spooled(stream: Stream) -> Bag:
    """The rows in a temporary file that goes when the bag does."""
    import pyarrow.parquet as pq

    from sverify_cli.rows.parquet_bag import ParquetBag

    count = 0
    with TemporaryFile() as file:
        with pq.ParquetWriter(file, stream.schema, use_dictionary=False, write_statistics=False) as writer:
            for group in regrouped(stream.batches):
                writer.write_table(group)
                count += group.num_rows
        file.flush()
        return ParquetBag(pa.OSFile(os.dup(file.fileno())), stream.schema, count)


def held(stream: Stream) -> Bag:
    """The rows in memory if they are few enough, and otherwise spooled."""
    batches, first, size = iter(stream.batches), deque[pa.RecordBatch](), 0
    for batch in batches:
        first.append(batch)
        if (size := size + batch.get_total_buffer_size()) > MOST_BYTES_HELD:
            released = (first.popleft() for _ in range(len(first)))
            return spooled(Stream(stream.layout, chain(released, batches)))
    return Stream(stream.layout, first).loaded()
