"""Whether a workbook gives back the rows that went into it. That is found by reading it, not by a list of cases."""

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa

from sverify_cli.errors import SverifyError, listed
from sverify_cli.formats.delivery import Delivery
from sverify_cli.formats.findings import Findings
from sverify_cli.formats.options import ReadOptions
from sverify_cli.formats.read import load, read_grid
from sverify_cli.formats.target import Target
from sverify_cli.locations.local import LocalFile
from sverify_cli.rows.keyed import differing_cells
from sverify_cli.rows.types import type_name
from sverify_cli.values.render import shown

_OTHER_ROWS = "the workbook does not read back as the same rows"
_CURE = "For an exact copy, write Parquet."
_MOST_NAMED = 5


def what_is_lost(
    path: Path, sheet: str, rows: pa.Table, remembered: Mapping[str, Any], *, with_types: bool
) -> str | None:
    """A notice, if reading it into the rows' own table, or `with_types` into a new one, would give another digest."""
    options, target = ReadOptions(sheet=sheet).over(remembered), Target(rows.schema)
    try:
        grid = read_grid(Delivery([LocalFile("the workbook", path)]), target, options)
        back = load(grid, target, options, Findings()).table()
        inferred = load(grid, Target(), options, Findings()).schema if with_types else rows.schema
    except SverifyError as error:
        return f"{_OTHER_ROWS}. {_CURE} Reading it says: {error}"
    if len(back) != len(rows):
        return (
            f"{_OTHER_ROWS}: {len(rows) - len(back):,} of them look like no row, as empty ones at the end do. {_CURE}"
        )
    if (differs := differing_cells(rows, back)).any():
        row, column = divmod(int(differs.argmax()), rows.num_columns)
        was, now = (shown(table.column(column).slice(row, 1).combine_chunks())[0] for table in (rows, back))
        return (
            f"{_OTHER_ROWS}: in row {row + 2}, column {rows.column_names[column]!r}, {was} becomes {now}, "
            f"and {differs.sum():,} cell(s) change in all. {_CURE}"
        )
    if retyped := [field for field, other in zip(rows.schema, inferred, strict=True) if field.type != other.type]:
        flag = shlex.quote(f"{retyped[0].name}={type_name(retyped[0].type)}")
        names = listed(field.name for field in retyped[:_MOST_NAMED]) + " and more" * (len(retyped) > _MOST_NAMED)
        return (
            f"the workbook keeps every value, but not the type of {names}. To read it into a new table with the same "
            f"digest, give each its type, as in --type {flag}."
        )
    return None
