"""Finding a column that would serve as the key of a comparison."""

from collections.abc import Sequence

import pyarrow as pa

from sverify_cli.rows.bag import Bag
from sverify_cli.rows.change import Change
from sverify_cli.rows.keyed import paired_rows, repeated_rows

_SAMPLE = 20_000


def likely_key(change: Change, sides: Sequence[Bag]) -> str | None:
    """Of the columns that tell apart the rows of each side, the one that pairs most changed rows, if any does."""
    if not (change.deletes and change.inserts):
        return None
    deletes, inserts = (rows.head(_SAMPLE).loaded() for rows in (change.deletes, change.inserts))
    pairs = {
        field.name: len(paired_rows(deletes, inserts, [field.name])[0])
        for field in inserts.schema
        if not pa.types.is_floating(field.type) and all(field.name in rows.schema.names for rows in sides)
    }
    ranked = sorted(filter(pairs.get, pairs), key=lambda name: -pairs[name])
    # The sample rules out most columns, and spares a look at all their rows.
    bags = (deletes, inserts, *sides)
    return next((name for name in ranked if not any(len(repeated_rows(rows, [name])) for rows in bags)), None)
