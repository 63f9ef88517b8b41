"""What the writers of text formats share."""

from collections.abc import Callable, Iterable, Sequence
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc

from sverify_cli.parallel import ordered_map
from sverify_cli.rows.buffers import offsets_and_bytes
from sverify_cli.rows.types import is_number
from sverify_cli.values.cells import matches, replaced_where
from sverify_cli.values.numbers import MAYBE_GROUPED
from sverify_cli.values.render import concat


def write_lines(
    batches: Iterable[pa.RecordBatch], render: Callable[[pa.RecordBatch], pa.Array], sink: IO[bytes]
) -> None:
    for lines in ordered_map(render, batches):
        sink.write(offsets_and_bytes(lines)[1].data)


def unmistakable(text: pa.Array, kind: pa.DataType, markers: Sequence[str], *, points_mislead: bool) -> pa.Array:
    """Gives one more decimal to a number that would pass for a NULL marker, or for thousands as 1.234 does."""
    if not is_number(kind) or not (markers or points_mislead):
        return text
    misleads = pc.and_(pc.is_in(text, pa.array(markers, pa.string())), matches(text, r"-?[\d.]+"))
    if points_mislead:
        misleads = pc.or_(misleads, matches(text, MAYBE_GROUPED))
    return replaced_where(
        text, misleads, lambda some: concat(some, pc.if_else(pc.match_substring(some, "."), "0", ".0"))
    )
