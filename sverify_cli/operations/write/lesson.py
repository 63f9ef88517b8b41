"""Leaving a delivery's lines in the cache, so that the next one can take the shortcut. No failure here is an error."""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from sverify_cli.errors import Damaged
from sverify_cli.formats.grid import Lines
from sverify_cli.formats.line_hashes import new_secret
from sverify_cli.formats.line_scan import NotByLines, hashes_of_rows
from sverify_cli.formats.typed_rows import TypedRows
from sverify_cli.rows.buffers import Ints
from sverify_cli.store.line_cache import KnownLines
from sverify_cli.store.table import Table


@dataclass
class Lesson:
    """It holds no rows, so that their memory can go before it is stored."""

    reader: TypedRows
    lines: Lines
    meaning: str
    rows: int
    known: KnownLines | None
    """In the order of the staged rows."""
    staged_positions: Ints | None = None
    """Those of the staged rows' index, if the rows are stored in another order."""

    def prepare(self) -> None:
        """Hash the lines, unless the shortcut has. For any thread."""
        if self.known is None:
            with suppress(NotByLines, OSError, MemoryError):
                secret, telltales = new_secret(), self.reader.doubts_so_far().telltales
                self.known = KnownLines(secret, hashes_of_rows(self.lines, secret, self.rows, telltales))

    def store(self, table: Table) -> None:
        """After the commit, and under its lock."""
        if (known := self.known) is None or table.line_cache is None:
            return
        with suppress(Damaged, OSError, MemoryError):
            entry = table.log.head()
            if self.staged_positions is not None:
                # Both indexes list the same rows in the same order, that of their hashes.
                order = np.empty_like(self.staged_positions)
                order[table.rows(entry).index.positions] = self.staged_positions
                known = replace(known, hashes=known.hashes[order])
            table.line_cache.store(entry.contents, self.meaning, known)
