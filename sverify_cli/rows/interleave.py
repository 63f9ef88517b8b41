"""Several streams of rows merged into one, holding a batch of each."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from sverify_cli.rows.buffers import Ints
from sverify_cli.rows.layout import bounded

Placed = tuple[Iterable[pa.RecordBatch], Callable[[Ints], Ints]]
"""Rows, and where the nth of them goes. That ascends, and for the row after the last it is beyond every row."""


class _Cursor:
    def __init__(self, stream: Placed) -> None:
        self._batches, self._place = bounded(stream[0]), stream[1]
        self._seen = 0

    def advance(self) -> bool:
        self._rows: pa.RecordBatch = next(self._batches, None)
        if self._rows is None:
            return False
        places = self._place(np.arange(self._seen, self._seen + self._rows.num_rows + 1))
        self._seen += self._rows.num_rows
        self._places, self.reach = places[:-1], int(places[-1])
        """It holds all its rows that go before `reach`."""
        return True

    def take(self, end: int) -> tuple[pa.RecordBatch, Ints]:
        count = np.searchsorted(self._places, end)
        taken = self._rows.slice(0, count), self._places[:count]
        self._rows, self._places = self._rows.slice(count), self._places[count:]
        return taken

    @property
    def holds_rows(self) -> bool:
        return len(self._places) > 0


def interleaved(streams: Sequence[Placed]) -> Iterator[pa.RecordBatch]:
    """The streams must fill every position from 0, each once."""
    cursors, start = [cursor for cursor in map(_Cursor, streams) if cursor.advance()], 0
    while cursors:
        end = min(cursor.reach for cursor in cursors)
        pieces = [piece for cursor in cursors if len((piece := cursor.take(end))[1])]
        batches, places = zip(*pieces, strict=True)
        count = sum(map(len, places))
        if len(batches) == 1:
            yield batches[0]
        else:
            order = np.empty(count, np.int64)
            order[np.concatenate(places) - start] = np.arange(count)
            yield from bounded(pa.Table.from_batches(batches).take(order).to_batches())
        start += count
        cursors = [cursor for cursor in cursors if cursor.holds_rows or cursor.advance()]
