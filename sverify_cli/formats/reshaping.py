"""One grid made from another, without reading it."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import pyarrow as pa

from sverify_cli.errors import UnreadableInput, listed
from sverify_cli.formats.grid import Block, Grid, Lines
from sverify_cli.rows.types import find_column


def renamed(grid: Grid, names: Mapping[str, str]) -> Grid:
    """Keeps the columns that `names` has, as what it maps them to."""
    if list(names.values()) == list(names) == grid.names:
        return grid
    if not names:
        raise UnreadableInput(f"--drop leaves no column of {grid.label}.", hint="Drop fewer.")
    if repeated := [name for name, count in Counter(names.values()).items() if count > 1]:
        both = listed(old for old, new in names.items() if new == repeated[0])
        raise UnreadableInput(
            f"{grid.label}: both {both} would be called {repeated[0]!r}.",
            hint="Give one another name with --rename, or go without its values with --drop.",
        )
    layout = grid.layout
    if layout is not None:
        layout = pa.schema([f.with_name(names[f.name]) for f in layout if f.name in names], layout.metadata)
    optional = [names[name] for name in grid.optional if name in names]
    grid = replace(grid, names=list(names.values()), layout=layout, optional=optional)

    def rename(block: Block) -> Block:
        return replace(block, columns={new: block.columns[old] for old, new in names.items()})

    return mapped(grid, rename, repr(names))


def mapped(grid: Grid, change: Callable[[Block], Block], description: str) -> Grid:
    """Changes each block as it is parsed. Changes that differ must differ in their description."""

    def changed(parse: Callable[[], Block]) -> Block:
        return change(parse())

    def with_change(lines: Lines) -> Lines:
        def parse(data: bytes, offset: int) -> Block | None:
            return None if (block := lines.parse(data, offset)) is None else change(block)

        return replace(lines, spelling=lines.spelling + description, parse=parse)

    return replace(
        grid,
        blocks=lambda: (partial(changed, parse) for parse in grid.blocks()),
        lines=grid.lines and with_change(grid.lines),
    )


def with_names_of(grid: Grid, names: Sequence[str]) -> Grid:
    """Each column that differs from one of `names` only in case or spaces takes that name."""
    unclaimed = [name for name in names if name not in grid.names]
    matched = {name: name if name in names else find_column(name, unclaimed) or name for name in grid.names}
    return renamed(grid, matched) if matched else grid
