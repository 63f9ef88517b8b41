"""A few records as rows, so that they can be written in every format."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from datetime import datetime
from typing import Any, get_args, get_origin

import pyarrow as pa

from sverify_cli.compare.history import MOMENT
from sverify_cli.reports.report import RowSet
from sverify_cli.rows.stream import Stream
from sverify_cli.words import as_unicode

_MOMENTS = ("time", "as_of", "delivered", "refused_since")
_INPUTS = pa.list_(pa.struct({"name": pa.string(), "bytes": pa.int64(), "sha256": pa.string()}))


@dataclass
class Records(RowSet):
    records: Sequence[object]
    kinds: Sequence[type]
    """Their dataclasses. A record that lacks a field has NULL there."""

    def _stream(self) -> Stream:
        annotations = {each.name: each.type for kind in reversed(self.kinds) for each in fields(kind)}
        names = dict.fromkeys(each.name for kind in self.kinds for each in fields(kind))
        columns = {name: [getattr(record, name, None) for record in self.records] for name in names}
        return Stream.of_table(pa.table({name: _column(name, annotations[name], columns[name]) for name in names}))


def _column(name: str, annotation: Any, values: list[Any]) -> pa.Array:
    """Types come from the annotations, so that a column of NULLs has the type that it has on other days."""
    if name in _MOMENTS:
        return pa.array([value and datetime.fromisoformat(value) for value in values], MOMENT)
    if name == "inputs":
        return pa.array(values, _INPUTS)
    if get_origin(annotation) is list:
        return pa.array(values, pa.list_(pa.string()))
    for python, arrow in ((bool, pa.bool_()), (int, pa.int64())):
        if python in (annotation, *get_args(annotation)):
            return pa.array(values, arrow)
    return pa.array([value and as_unicode(value) for value in values], pa.string())
