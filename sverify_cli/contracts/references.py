"""The rows that refer to nothing."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sverify_cli.contracts.rules import References
from sverify_cli.diff.recast import Recast, common_schema
from sverify_cli.rows.bag import Bag, MemoryBag
from sverify_cli.rows.buffers import Ints
from sverify_cli.rows.keyed import rows_with_keys
from sverify_cli.rows.placement import all_but
from sverify_cli.rows.types import is_number, require_columns


def orphans(rows: Bag, rule: References, referenced: Bag) -> Ints:
    """Their positions. Columns of two types are compared in the one that holds both, or else as text."""
    (target,) = require_columns([rule.target], referenced.schema.names, f"{rule}, in {rule.table}")
    values = referenced.table([target]).column(0)
    known = MemoryBag(pa.table({rule.column: pa.chunked_array([*values.chunks, pa.nulls(1, values.type)])}))
    schema = pa.schema([common_schema(known, rows).field(rule.column)])
    sides: list[Bag] = [Recast(rows, schema), Recast(known, schema)]
    if schema.types == [pa.string()] and is_number(values.type) and is_number(rows.schema.field(rule.column).type):
        sides = list(map(_without_idle_zeros, sides))
    return np.flatnonzero(all_but(rows_with_keys(*sides), len(rows)))


def _without_idle_zeros(numbers: Bag) -> Bag:
    """So that 1, 1.0 and 1.00 are one number as text too, and -0.0 is 0."""
    text = pc.replace_substring_regex(numbers.table().column(0), r"\.0*$|(\.\d*[1-9])0+$", r"\1")
    return MemoryBag(pa.table([pc.replace_substring_regex(text, "^-0$", "0")], schema=numbers.schema))
