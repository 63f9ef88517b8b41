"""The rows that refer to nothing."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sverify_cli.compare.difference import Recast, common_schema, recast
from sverify_cli.rows.bag import Bag, MemoryBag
from sverify_cli.rows.buffers import Ints
from sverify_cli.rows.keyed import rows_with_keys
from sverify_cli.rows.placement import all_but
from sverify_cli.rows.types import is_number, require_columns
from sverify_cli.rules.model import References
from sverify_cli.values.render import as_text, concat

_NUMBER = r"^(?P<sign>-?)(?P<whole>\d+)\.?(?P<fraction>\d*)e?\+?(?P<exponent>-?\d*)$"


def orphans(rows: Bag, rule: References, referenced: Bag) -> Ints:
    """Their positions. Columns of two types are compared in the one that holds both, or else as text."""
    (target,) = require_columns([rule.target], referenced.schema.names, f"{rule}, in {rule.table}")
    values = referenced.table([target]).column(0)
    known = MemoryBag(pa.table({rule.column: pa.chunked_array([*values.chunks, pa.nulls(1, values.type)])}))
    schema = pa.schema([common_schema(known, rows).field(rule.column)])
    kinds = values.type, rows.schema.field(rule.column).type
    cast: Callable[[pa.Array, pa.DataType], pa.Array] = recast
    if schema.types == [pa.string()] and all(map(is_number, kinds)):
        cast = _as_integer_text if any(map(pa.types.is_integer, kinds)) else _as_number_text
    found = rows_with_keys(Recast(rows, schema, cast), Recast(known, schema, cast))
    return np.flatnonzero(all_but(found, len(rows)))


def _as_number_text(numbers: pa.Array, kind: pa.DataType) -> pa.Array:
    """One spelling for each number, so that 100, 100.00 and 1e+2 are one as text too, and -0.0 is 0."""
    text = as_text(numbers)
    sign, whole, fraction, exponent = pc.extract_regex(text, _NUMBER).flatten()
    digits = pc.ascii_rtrim(concat(whole, fraction), "0")
    power = pc.add(
        pc.replace_substring_regex(exponent, "^$", "0").cast(pa.int32()),
        pc.subtract(pc.binary_length(whole), pc.binary_length(digits)),
    )
    spelled = concat(sign, pc.ascii_ltrim(digits, "0"), "e", power.cast(kind))
    return pc.coalesce(pc.if_else(pc.equal(digits, ""), "0", spelled), text)  # NaN and inf stay as they are.


def _as_integer_text(numbers: pa.Array, kind: pa.DataType) -> pa.Array:
    """Beside an integer a float counts with all of its digits, though a large one is rendered with only some."""
    text = _as_number_text(numbers, kind)
    if not pa.types.is_floating(numbers.type):
        return text
    floats = numbers.cast(pa.float64())
    is_whole = pc.and_(pc.equal(floats, pc.trunc(floats)), pc.less(pc.abs(floats), 2.0**64))
    whole = pc.if_else(is_whole, floats, None).cast(pa.decimal128(20, 0))
    return pc.coalesce(_as_number_text(whole, kind), text)
