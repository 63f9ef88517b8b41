"""The rows that refer to nothing."""

import numpy as np
import pyarrow as pa

from sverify_cli.contracts.rules import References
from sverify_cli.diff.recast import Recast, common_schema
from sverify_cli.rows.bag import Bag, MemoryBag
from sverify_cli.rows.buffers import Ints
from sverify_cli.rows.keyed import rows_with_keys
from sverify_cli.rows.types import require_columns


def orphans(rows: Bag, rule: References, referenced: Bag) -> Ints:
    """Their positions. Columns of two types are compared in the one that holds both, or else as text."""
    (target,) = require_columns([rule.target], referenced.schema.names, f"{rule}, in {rule.table}")
    values = referenced.table([target]).column(0)
    known = MemoryBag(pa.table({rule.column: pa.chunked_array([*values.chunks, pa.nulls(1, values.type)])}))
    schema = pa.schema([common_schema(known, rows).field(rule.column)])
    is_orphan = np.ones(len(rows), np.bool_)
    is_orphan[rows_with_keys(Recast(rows, schema), Recast(known, schema))] = False
    return np.flatnonzero(is_orphan)
