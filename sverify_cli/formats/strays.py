"""A file's grid without the lines that are no rows, in any format.

One rule stands above all others here: a line that the table has as a row is a row. So a snapshot always reads back,
and a delivery that was taken once is no change the next time. Nor is a line whose key the table has ever a total.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from threading import Lock

import numpy as np
import pyarrow as pa

from sverify_cli.errors import Refused, UsageError
from sverify_cli.formats.findings import Findings
from sverify_cli.formats.footer import suspects, totals_in, with_last
from sverify_cli.formats.grid import AmbiguousLine, Block, Grid, Lines, Place, Reject, Stray
from sverify_cli.formats.options import ReadOptions
from sverify_cli.formats.target import Target
from sverify_cli.formats.typed_rows import TypedRows
from sverify_cli.rows.bag import MemoryBag
from sverify_cli.rows.buffers import Mask
from sverify_cli.rows.keyed import rows_with_keys
from sverify_cli.rows.placement import all_but
from sverify_cli.rows.types import find_column
from sverify_cli.values.cells import Cells


@dataclass(frozen=True)
class StoredRows:
    """Looks a file's rows up in the table."""

    target: Target
    options: ReadOptions
    reshape: Callable[[Grid], Grid]
    """Gives a grid of the file the table's names."""

    def among(self, grid: Grid, block: Block) -> MemoryBag | None:
        """The block's rows that the table has, as often as it has them. None if they do not even fit its types."""
        return None if (rows := self._typed(grid, block)) is None else self._stored(rows)

    def have(self, grid: Grid, block: Block) -> list[bool]:
        """For each of the block's rows."""
        if self.target.rows is None or (rows := self._typed(grid, block)) is None:
            return [False] * len(block)
        stored = {each.tobytes() for each in self._stored(rows).hashes()}
        return [each.tobytes() in stored for each in rows.hashes()]

    def have_values(self, grid: Grid, block: Block, columns: Sequence[str]) -> Mask:
        """For each of the block's rows, whether one of the table's has its values in these columns, and no NULL."""
        table, names = self.target.rows and self.target.rows(), self.target.names
        own = list(filter(None, (find_column(name, names) for name in columns)))
        rows = self._typed(grid, block) if table and own else None
        if table is None or rows is None or not set(own) <= set(rows.schema.names):
            return np.zeros(len(block), np.bool_)
        stored = table.select(rows_with_keys(table, MemoryBag(rows.table(own).drop_null())))
        return ~all_but(rows_with_keys(rows, MemoryBag(stored.table(own))), len(block))

    def _typed(self, grid: Grid, block: Block) -> MemoryBag | None:
        alone = self.reshape(replace(grid, blocks=lambda: iter([lambda: block]), lines=None))
        target = replace(self.target, may_change=False, may_grow=False)
        try:
            return TypedRows(
                alone, target, replace(self.options, rejects=None, max_rejects=None), Findings()
            ).first_rows()
        except (Refused, UsageError):
            return None

    def _stored(self, rows: MemoryBag) -> MemoryBag:
        table = self.target.rows and self.target.rows()
        if table is None or table.schema != rows.schema:
            return MemoryBag.empty(rows.schema)
        return table.lacking(rows).lacking(rows)


def closest_to_table(grid: Grid, stored: StoredRows) -> Grid:
    """A table that holds its cells as the file stores them, untrimmed or unformatted, goes on doing so."""
    if grid.as_written is None or stored.target.layout is None:
        return grid
    written = grid.as_written()
    try:
        blocks = [parse() for reading in (grid, written) for parse in islice(reading.blocks(), 1)]
    except UsageError:
        return grid
    if len(blocks) < 2 or all(blocks[0].columns[name].values == blocks[1].columns[name].values for name in grid.names):
        return grid

    def fit(block: Block) -> int:
        # A line of totals need not fit the types.
        for others in (np.empty(0, np.int64), suspects(block, (), is_last=True)):
            rows = np.delete(np.arange(len(block)), [*block.strays, *others])
            if (found := stored.among(grid, block.take(rows))) is not None:
                return len(found)
        return -1

    return written if fit(blocks[1]) > fit(blocks[0]) else grid


def without_strays(grid: Grid, key: Sequence[str], stored: StoredRows, findings: Findings) -> Grid:
    """`key` has the file's names."""
    sieve = _Sieve(grid, key, stored, findings)
    return replace(grid, blocks=sieve.blocks, lines=None if sieve.last_rows else sieve.lines())


class _Sieve:
    def __init__(self, grid: Grid, key: Sequence[str], stored: StoredRows, findings: Findings) -> None:
        self._grid = grid
        self._key = key
        self._stored = stored
        self._findings = findings
        self._lock = Lock()
        self._totals: dict[int, dict[int, Stray]] | None = None
        self.last_rows = self._padding_that_is_rows()

    def blocks(self) -> Iterator[Callable[[], Block]]:
        for number, (parse, is_last) in enumerate(with_last(self._grid.blocks())):
            yield partial(self._sifted, parse, number, is_last=is_last)
        if self.last_rows:
            yield partial(self._nulls, self.last_rows)

    def lines(self) -> Lines | None:
        if (lines := self._grid.lines) is None:
            return None

        def parse(data: bytes, offset: int) -> Block | None:
            block = lines.parse(data, offset)
            return None if block is None or block.strays or len(self._suspects(block, is_last=True)) else block

        return replace(lines, parse=parse, stand_alone=lambda: self._totals is None)

    def _suspects(self, block: Block, *, is_last: bool) -> Sequence[int]:
        options = self._stored.options
        # Under --skip-footer 0 the user has said that such lines are rows.
        return [] if options.usual("skip_footer") == 0 else suspects(block, self._key, is_last=is_last).tolist()

    def _sifted(self, parse: Callable[[], Block], number: int, *, is_last: bool) -> Block:
        strays = dict((block := parse()).strays)
        if self._suspects(block, is_last=is_last):
            with self._lock:
                if self._totals is None:
                    self._totals = totals_in(self._grid, self._key, self._findings.bad_row_advice)
            strays |= self._without_known(block, self._totals.get(number, {}))
        if not strays:
            return block
        rejects, left_out = list(block.rejects), self._not_in_table(block, strays)
        firsts: dict[Stray, int] = {}
        for row in left_out:
            stray = strays[row]
            if stray.can_be_rejected and self._stored.options.rejects is not None:
                text = block.text(row) if block.text else ",".join(block.texts(row))
                rejects.append(Reject(block.place(row), f"it {stray.what}", text, is_stray=True))
            elif stray.hint:
                raise AmbiguousLine(f"{block.place(row)} {stray.what}.", block.texts(row), stray.hint)
            else:
                firsts.setdefault(stray, row)
        for stray, row in firsts.items():
            flag = f", as by --skip-footer {count}" if (count := block.footer_from(row)) else ""
            outcome = "such lines were left out" if stray.can_be_rejected else f"it was left out{flag}"
            self._findings.note(stray.what, f"{block.place(row)} {stray.what}, so {outcome}.")
        return replace(block.take(np.delete(np.arange(len(block)), left_out)), rejects=rejects)

    def _without_known(self, block: Block, totals: dict[int, Stray]) -> dict[int, Stray]:
        """Those of which the table does not know the key, or the first cell of a mere hunch."""
        grid, target = self._grid, self._stored.target
        kept: dict[int, Stray] = {}
        key = target.key_among(target.names)
        for stray in set(totals.values()):
            rows = np.array([row for row, each in totals.items() if each == stray])
            is_row = self._stored.have_values(grid, some := block.take(rows), key)
            if stray.is_hunch:
                is_row |= target.rows is None or self._stored.have_values(
                    grid, some, self._stored.reshape(grid).names[:1]
                )
            kept |= dict.fromkeys(rows[~is_row].tolist(), stray)
        return kept

    def _not_in_table(self, block: Block, strays: dict[int, Stray]) -> list[int]:
        """Each kind is looked up alone, since one line that does not fit the types would hide the others."""
        lacking = []
        for what in {stray.what for stray in strays.values()}:
            rows = np.array([row for row, stray in strays.items() if stray.what == what])
            lacking += rows[~np.array(self._stored.have(self._grid, block.take(rows)))].tolist()
        return sorted(lacking)

    def _padding_that_is_rows(self) -> int:
        """Empty rows at the end count only as far as the table has more rows of NULLs than the file has elsewhere."""
        grid = self._grid
        if not (grid.padding and self._stored.have(grid, self._nulls(1))[0]):
            return 0
        elsewhere = 0
        for parse in grid.blocks():
            flags = [cells.values.is_null().to_numpy(zero_copy_only=False) for cells in parse().columns.values()]
            elsewhere += int(np.all(flags, axis=0).sum())
        return max(len(self._stored.among(grid, self._nulls(elsewhere + grid.padding)) or ()) - elsewhere, 0)

    def _nulls(self, count: int) -> Block:
        columns = dict.fromkeys(self._grid.names, Cells(pa.nulls(count, pa.string())))
        return Block(columns, lambda row: Place(self._grid.label, row + 1, "empty row {} at the end"), share=0)
