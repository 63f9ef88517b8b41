"""A file's grid without the lines that are no rows, in any format.

One rule stands above all others here: a line that the table has as a row is a row. So a snapshot always reads back,
and a delivery that was taken once is no change the next time. Nor is a line whose key the table has ever a total.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from threading import Lock

import numpy as np
import pyarrow as pa

from sverify_cli.errors import Refused, UnreadableInput, UsageError, listed
from sverify_cli.formats.findings import Findings
from sverify_cli.formats.footer import footer_from, second_header, suspects, totals_in
from sverify_cli.formats.grid import AmbiguousLine, Block, Grid, Lines, Place, Reject, Stray
from sverify_cli.formats.options import ReadOptions
from sverify_cli.formats.target import Naming, Target, columns_among
from sverify_cli.formats.typed_rows import TypedRows
from sverify_cli.rows.bag import MemoryBag
from sverify_cli.rows.buffers import Ints, Mask, validity
from sverify_cli.rows.keyed import rows_with_keys
from sverify_cli.values.cells import Cells

Reshape = Callable[[Grid], Grid]


def without_strays(grid: Grid, naming: Naming, target: Target, reshape: Reshape, findings: Findings) -> Grid:
    """`reshape` gives a grid of the file the table's columns, as the result has them."""
    stored = _StoredRows(grid, target, naming.options, reshape)
    # Where a remembered `--rename` exchanges names, only its rows tell a snapshot from a file in another order.
    if (swapped := naming.unswapped(grid.names)) and (first := grid.first_block) and not stored.have(first).all():
        raise UnreadableInput(
            f"{grid.label} has the table's own header, so {listed(swapped)} may not need exchanging.",
            AmbiguousLine.code,
            hint="Pass the --rename options again if they do, or --forget-options if not.",
        )
    if grid.layout is not None:
        return reshape(grid)
    own = {new: old for old, new in naming.changed(grid.names).items()}
    key = [own[name] for name in columns_among(target.key, list(own))]
    sieve = _Sieve(grid := _closest_to_table(grid, stored), key, stored, findings)
    return reshape(replace(grid, blocks=sieve.blocks, lines=sieve.lines()))


@dataclass(frozen=True)
class _StoredRows:
    """Looks a file's rows up in the table."""

    grid: Grid
    target: Target
    options: ReadOptions
    reshape: Reshape

    def count(self, block: Block) -> int:
        """How many of the block's rows the table has, each as often as it has it. -1 if they do not fit its types."""
        rows = self._typed(block)
        return -1 if rows is None else len(self._stored(rows))

    def have(self, block: Block, columns: Sequence[str] | None = None) -> Mask:
        """For each of the block's rows, whether the table has it, or has its values in `columns` and none is NULL."""
        table, rows = self.target.table, self._typed(block)
        if table is None or rows is None or columns == [] or not set(columns or ()) <= set(rows.schema.names):
            return np.zeros(len(block), np.bool_)
        if columns is None:
            return self._stored(rows).index.contains(rows.hashes())
        found = table.select(rows_with_keys(table, MemoryBag(rows.table(columns).drop_null())))
        return MemoryBag(found.table(columns)).index.contains(rows.hashes(columns))

    def _stored(self, rows: MemoryBag) -> MemoryBag:
        if not (table := self.target.table) or table.schema != rows.schema:
            return MemoryBag.empty(rows.schema)
        return table.lacking(rows).lacking(rows)

    def _typed(self, block: Block) -> MemoryBag | None:
        if self.target.rows is None:
            return None
        alone = self.reshape(replace(self.grid, blocks=lambda: iter([lambda: block]), lines=None))
        target = replace(self.target, may_change=False, may_grow=False)
        with suppress(Refused, UsageError):
            options = replace(self.options, rejects=None, max_rejects=None)
            return TypedRows(alone, target, options, Findings()).first_rows()
        return None


def _closest_to_table(grid: Grid, stored: _StoredRows) -> Grid:
    """A table that holds its cells as the file stores them, untrimmed or unformatted, goes on doing so."""

    def fit(block: Block) -> int:
        # A line of totals need not fit the types.
        count = stored.count(block.without(block.strays))
        return count if count >= 0 else stored.count(block.without([*block.strays, *suspects(block, (), is_last=True)]))

    if grid.as_written is None or stored.target.layout is None:
        return grid
    written = grid.as_written()
    with suppress(UsageError):
        if (usual := grid.first_block) and (other := written.first_block):
            differs = any(usual.columns[name].values != other.columns[name].values for name in grid.names)
            return written if differs and fit(other) > fit(usual) else grid
    return grid


class _Sieve:
    def __init__(self, grid: Grid, key: Sequence[str], stored: _StoredRows, findings: Findings) -> None:
        """`key` has the file's names."""
        self._grid, self._key, self._stored, self._findings = grid, key, stored, findings
        self._doubts = stored.options.usual("skip_footer") != 0  # With 0, the user has said that such lines are rows.
        self._lock = Lock()
        self._totals: Mapping[int, dict[int, Stray]] | None = None
        self._last_rows = self._padding_that_is_rows()

    def blocks(self) -> Iterator[Callable[[], Block]]:
        for number, parse, is_last in self._grid.numbered():
            yield partial(self._sifted, parse, number, is_last=is_last)
        if self._last_rows:
            yield partial(self._nulls, self._last_rows)

    def lines(self) -> Lines | None:
        if (lines := self._grid.lines) is None or self._last_rows:
            return None

        def parse(data: bytes, offset: int) -> Block:
            block = lines.parse(data, offset)
            if block.strays or self._has_suspects(block, is_last=offset + len(data) >= lines.end):
                raise UnreadableInput("only the whole file can tell whether these lines are rows.")
            return block

        return replace(lines, parse=parse, stand_alone=lambda: self._totals is None)

    def _has_suspects(self, block: Block, *, is_last: bool) -> bool:
        return self._doubts and len(suspects(block, self._key, is_last=is_last)) > 0

    def _sifted(self, parse: Callable[[], Block], number: int, *, is_last: bool) -> Block:
        block, totals = parse(), {}
        strays = {**(second_header(block) if self._doubts else {}), **block.strays}
        if self._has_suspects(block, is_last=is_last):
            with self._lock:
                if self._totals is None:
                    self._totals = totals_in(self._grid, self._key, self._findings.bad_row_advice)
            totals = self._totals.get(number, {})
        # Each kind is looked up alone, since one line that does not fit the types would hide the others.
        kinds: dict[Stray, list[int]] = {}
        for row, stray in sorted({**strays, **totals}.items()):
            kinds.setdefault(stray, []).append(row)
        left_out, rejects = [], []
        for stray, rows in kinds.items():
            if not (rows := self._not_in_table(block, np.array(rows), stray, is_total=rows[0] in totals)):
                continue
            left_out += rows
            if stray.can_be_rejected and self._stored.options.rejects is not None:
                text = block.text or (lambda row: ",".join(block.texts(row)))
                rejects += [Reject(block.place(row), f"it {stray.what}", text(row), is_stray=True) for row in rows]
            elif stray.hint:
                raise AmbiguousLine(f"{block.place(rows[0])} {stray.what}.", block.texts(rows[0]), stray.hint)
            else:
                flag = f", as by --skip-footer {count}" if (count := footer_from(block, rows[0])) else ""
                outcome = "such lines were left out" if stray.can_be_rejected else f"it was left out{flag}"
                self._findings.note(stray.what, f"{block.place(rows[0])} {stray.what}, so {outcome}.")
        return block.without(left_out, rejects) if kinds else block

    def _not_in_table(self, block: Block, rows: Ints, stray: Stray, *, is_total: bool) -> list[int]:
        """Nor is a line a total if the table knows its key or, on a mere hunch, its first cell."""
        stored, target, some = self._stored, self._stored.target, block.take(rows)
        is_row = stored.have(some)
        if is_total:
            is_row |= stored.have(some, columns_among(target.key, target.names))
        if stray.is_hunch:
            first = columns_among(stored.reshape(self._grid).names[:1], target.names)
            is_row |= target.rows is None or stored.have(some, first)
        return list(rows[~is_row].tolist())

    def _padding_that_is_rows(self) -> int:
        """Empty rows at the end count only as far as the table has more rows of NULLs than the file has elsewhere."""
        if not (self._grid.padding and self._stored.count(self._nulls(1)) > 0):
            return 0
        columns = (parse().columns.values() for parse in self._grid.blocks())
        elsewhere = sum(np.all([~validity(cells.values) for cells in each], axis=0).sum() for each in columns)
        return max(self._stored.count(self._nulls(int(elsewhere) + self._grid.padding)) - int(elsewhere), 0)

    def _nulls(self, count: int) -> Block:
        columns = dict.fromkeys(self._grid.names, Cells(pa.nulls(count, pa.string())))
        return Block(columns, lambda row: Place(self._grid.label, row + 1, "empty row {} at the end"), share=0)
