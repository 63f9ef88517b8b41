"""One grid made from another, without reading it."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

import pyarrow as pa

from sverify_cli.errors import UnreadableInput, listed
from sverify_cli.formats.grid import Block, Grid


def renamed(grid: Grid, names: Mapping[str, str]) -> Grid:
    """Keeps the columns that `names` has, as what it maps them to."""
    if list(names.values()) == list(names) == grid.names:
        return grid
    if not names:
        raise UnreadableInput(f"--drop leaves no column of {grid.label}. Drop fewer.")
    if repeated := [name for name, count in Counter(names.values()).items() if count > 1]:
        both = listed(old for old, new in names.items() if new == repeated[0])
        raise UnreadableInput(
            f"{grid.label}: both {both} would be called {repeated[0]!r}. "
            "Give one another name with --rename, or go without its values with --drop."
        )
    layout = grid.layout
    if layout is not None:
        layout = pa.schema([f.with_name(names[f.name]) for f in layout if f.name in names], layout.metadata)
    optional = [names[name] for name in grid.optional if name in names]
    grid = replace(grid, names=list(names.values()), layout=layout, optional=optional)
    return mapped(grid, lambda block: replace(block, columns={new: block.columns[old] for old, new in names.items()}))


def mapped(grid: Grid, change: Callable[[Block], Block]) -> Grid:
    """Changes each block as it is parsed."""

    def changed(parse: Callable[[], Block]) -> Block:
        return change(parse())

    return replace(grid, blocks=lambda: (partial(changed, parse) for parse in grid.blocks()))
