"""A file's grid without the lines that are no rows, in any format.

One rule stands above all others here: a line that the table has as a row is a row. So a snapshot always reads back,
and a delivery that was taken once is no change the next time. Nor is a line whose key the table has ever a total.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from itertools import chain, islice, pairwise
from threading import Lock

import numpy as np
import pyarrow as pa

from sverify_cli.errors import Refused, UnreadableInput, UsageError, listed
from sverify_cli.formats.findings import Findings
from sverify_cli.formats.footer import ENDING, footer_from, lines_of_names, second_header, summaries, suspects
from sverify_cli.formats.grid import AmbiguousLine, Block, Grid, Lines, Place, Reject, Stray
from sverify_cli.formats.target import Naming, Target, columns_among
from sverify_cli.formats.typed_rows import TypedRows
from sverify_cli.rows.bag import MemoryBag
from sverify_cli.rows.buffers import Mask, validity
from sverify_cli.rows.change import rows_with_keys
from sverify_cli.values.cells import Cells


class Sieve:
    def __init__(
        self, grid: Grid, naming: Naming, target: Target, reshape: Callable[[Grid], Grid], findings: Findings
    ) -> None:
        """`reshape` gives a grid of the file the table's columns."""
        self._grid, self._options, self._target = grid, naming.options, target
        self._reshape, self._findings = reshape, findings
        own = {new: old for old, new in naming.changed(grid.names).items()}
        self._key = [own[name] for name in columns_among(target.key, list(own))]
        self._doubts = self._options.usual("skip_footer") != 0  # With 0, the user has said that such lines are rows.
        self._lock = Lock()
        self._summaries: Mapping[tuple[int, int], Stray] | None = None
        self._has_suspects = False
        self._swapped = naming.unswapped(grid.names)
        self._last_rows = 0

    def grid(self) -> Grid:
        # Where a remembered `--rename` exchanges names, only its rows tell a snapshot from a file in another order.
        if self._swapped and (first := self._grid.first_block) and not self._are_stored(first).all():
            problem = f"{self._grid.label} has the table's own header, so {listed(self._swapped)} may need no exchange."
            hint = "Pass the --rename options again if they do, or --forget-options if not."
            raise UnreadableInput(problem, AmbiguousLine.code, hint=hint)
        if self._grid.layout is not None:
            return self._reshape(self._grid)
        self._grid = _keeping_first_block(self._closest_to_table(self._grid))
        self._last_rows = self._padding_that_is_rows()
        lines = None if self._last_rows else self._grid.lines
        if lines:
            lines = replace(lines, parse=partial(self._sure_rows, lines), stand_alone=lambda: not self._has_suspects)
        return self._reshape(replace(self._grid, blocks=self._blocks, lines=lines))

    def _blocks(self) -> Iterator[Callable[[], Block]]:
        for number, (parse, following) in enumerate(pairwise(chain(self._grid.blocks(), [None]))):
            assert parse
            yield partial(self._sifted, parse, number, is_last=following is None)
        if self._last_rows:
            yield partial(self._nulls, self._last_rows)

    def _sure_rows(self, lines: Lines, data: bytes, offset: int) -> Block:
        block, is_last = lines.parse(data, offset), offset + len(data) >= lines.end
        has_doubts = self._doubts and (
            suspects(self._grid, block, self._key, is_last=is_last) or lines_of_names(self._grid, block)
        )
        if block.strays or has_doubts:
            raise UnreadableInput("only the whole file can tell whether these lines are rows.")
        return block

    def _sifted(self, parse: Callable[[], Block], number: int, *, is_last: bool) -> Block:
        block = parse()
        totals = self._summaries_in(block, number, is_last=is_last) if self._doubts else {}
        headers = second_header(self._grid, block) if self._doubts else {}
        # Each kind is looked up alone, since one line that does not fit the types would hide the others.
        kinds: dict[Stray, list[int]] = {}
        for row, stray in sorted({**headers, **block.strays, **totals}.items()):
            kinds.setdefault(stray, []).append(row)
        left_out, rejects = [], []
        for stray, found in kinds.items():
            if stray.is_hunch and self._target.rows is None:
                continue
            key = self._reshape(self._grid).names[:1] if stray.is_hunch else self._target.key
            is_row = self._are_stored(block.take(np.array(found)), key if found[0] in totals else ())
            if not (rows := np.array(found)[~is_row].tolist()):
                continue
            left_out += rows
            if stray.can_be_rejected and self._options.rejects is not None:
                rejects += [Reject(block.place(row), f"it {stray.what}", block.written(row), True) for row in rows]
            else:
                self._tell_of(block, rows[0], stray)
        return block.without(left_out, rejects) if kinds else block

    def _tell_of(self, block: Block, row: int, stray: Stray) -> None:
        problem, footer = f"{block.place(row)} {stray.what}", footer_from(block, row)
        if stray.hint:
            cure = f"--skip-footer {footer} leaves it out" if footer else self._findings.bad_row_advice
            raise AmbiguousLine(problem, block.texts(row), stray.hint.replace("CURE", cure))
        flag = f", as by --skip-footer {footer}" if footer else ""
        outcome = "such lines were left out" if stray.can_be_rejected else f"it was left out{flag}"
        self._findings.note(stray.what, f"{problem}, so {outcome}.")

    def _summaries_in(self, block: Block, number: int, *, is_last: bool) -> dict[int, Stray]:
        is_short = number > 0 and len(block) < ENDING  # It lacks some of the rows to compare the last ones with.
        if suspects(self._grid, block, self._key, is_last=is_last):
            self._has_suspects = True
        elif not (is_last and is_short):
            return {}
        with self._lock:
            if self._summaries is None:
                self._summaries = summaries(self._grid, self._key)
        return {row: stray for (at, row), stray in self._summaries.items() if at == number}

    def _typed(self, block: Block) -> MemoryBag | None:
        """As rows of the table, if there is one and they fit it."""
        if self._target.rows is None:
            return None
        alone = self._reshape(replace(self._grid, blocks=lambda: iter([lambda: block]), lines=None))
        target = replace(self._target, may_change=False, may_grow=False)
        with suppress(Refused, UsageError):
            options = replace(self._options, rejects=None, max_rejects=None)
            return TypedRows(alone, target, options, Findings()).first_rows()
        return None

    def _stored(self, rows: MemoryBag | None) -> MemoryBag:
        """Those that the table has, each as often as it has it."""
        if rows is None or not (table := self._target.table) or table.schema != rows.schema:
            return MemoryBag.empty(pa.schema([]))
        return table.lacking(rows).lacking(rows)

    def _are_stored(self, block: Block, key: Sequence[str] = ()) -> Mask:
        """For each row, whether the table has it or has a row with the same `key`."""
        if (rows := self._typed(block)) is None or not (table := self._target.table):
            return np.zeros(len(block), np.bool_)
        found = self._stored(rows).index.contains(rows.hashes())
        if (key := columns_among(key, self._target.names)) and set(key) <= set(rows.schema.names):
            alike = table.select(rows_with_keys(table, MemoryBag(rows.table(key).drop_null())))
            found |= MemoryBag(alike.table(key)).index.contains(rows.hashes(key))
        return found

    def _closest_to_table(self, grid: Grid) -> Grid:
        """A table that holds its cells as the file stores them, untrimmed or unformatted, goes on doing so."""

        def fit(block: Block) -> int:
            if (rows := self._typed(block.without(block.strays))) is None:  # A line of totals need not fit the types.
                rows = self._typed(block.without([*block.strays, *suspects(grid, block, (), is_last=True)]))
            return -1 if rows is None else len(self._stored(rows))

        if grid.as_written is None or self._target.layout is None:
            return grid
        written = grid.as_written()
        with suppress(UsageError):
            if (usual := grid.first_block) and (other := written.first_block):
                differs = any(usual.columns[name].values != other.columns[name].values for name in grid.names)
                return written if differs and fit(other) > fit(usual) else grid
        return grid

    def _padding_that_is_rows(self) -> int:
        """Empty rows at the end count only as far as the table has more rows of NULLs than the file has elsewhere."""
        if not (self._grid.padding and self._stored(self._typed(self._nulls(1)))):
            return 0
        columns = (parse().columns.values() for parse in self._grid.blocks())
        elsewhere = int(sum(np.all([~validity(cells.values) for cells in each], axis=0).sum() for each in columns))
        return max(len(self._stored(self._typed(self._nulls(elsewhere + self._grid.padding)))) - elsewhere, 0)

    def _nulls(self, count: int) -> Block:
        columns = dict.fromkeys(self._grid.names, Cells(pa.nulls(count, pa.string())))
        return Block(columns, lambda row: Place(self._grid.label, row + 1, "empty row {} at the end"), share=0)


def _keeping_first_block(grid: Grid) -> Grid:
    """It is parsed only once, however often it is asked for. Most files have no other."""
    first = cache(lambda: list(map(cache, islice(grid.blocks(), 1))))
    return replace(grid, blocks=lambda: chain(first(), islice(grid.blocks(), 1, None)))
