"""The output of `COPY ... TO STDOUT`, taken from libpq many rows at a time.

The protocol has a message for each row, and psycopg runs Python code for each. That takes longer than the server does.
"""

from collections.abc import Generator, Iterator
from functools import partial
from itertools import groupby, repeat
from operator import itemgetter, le
from selectors import EVENT_READ, DefaultSelector
from typing import Any

import psycopg
from psycopg.pq import ExecStatus
from psycopg.pq.abc import PGconn

_BLOCK_BYTES = 4 << 20
_IS_ROW = partial(le, (1,))  # libpq gives a size and data. The size is 0 while none has arrived, and -1 at the end.


def copied_blocks(connection: psycopg.Connection[Any], statement: str) -> Generator[bytearray, None, None]:
    """Blocks of whole rows. Raises the driver's error if the statement fails, however many rows it has sent."""
    block = bytearray()
    with connection.cursor().copy(statement):
        for rows in _arriving(connection.pgconn):
            block += rows
            if len(block) >= _BLOCK_BYTES:
                yield block
                block = bytearray()
        for result in list(iter(connection.pgconn.get_result, None)):
            if result.status != ExecStatus.COMMAND_OK:
                raise psycopg.errors.error_from_result(result)
    if block:
        yield block


def _arriving(libpq: PGconn) -> Iterator[bytes]:
    """It waits in Python, where a signal can interrupt it."""
    with DefaultSelector() as selector:
        selector.register(libpq.socket, EVENT_READ)
        for are_rows, messages in groupby(map(libpq.get_copy_data, repeat(1)), _IS_ROW):
            if are_rows:
                yield b"".join(map(itemgetter(1), messages))
                continue
            for size, _ in messages:
                if size < 0:
                    return
                selector.select()
                libpq.consume_input()
