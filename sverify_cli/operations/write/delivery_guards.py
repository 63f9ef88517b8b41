"""The guards that are on from the start: each looks for one way in which a delivery is unlike its source.

They read the change, and a whole column only where the change points to it. A new one is a function in `_GUARDS`,
and a name in `settings.GUARD_NAMES`.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sverify_cli.errors import Damaged, Refused, listed
from sverify_cli.operations.settings import Guards
from sverify_cli.rows.bag import Bag, MemoryBag
from sverify_cli.rows.change import Change
from sverify_cli.rows.types import is_number
from sverify_cli.values.render import row_lines

_FEWEST_ROWS = 10
_SHRINK_SHARE = 0.2
_RESCALE_FACTOR = 50
# A larger table's medians are taken only once this share of its rows has changed, and from this many values.
_ALWAYS_SCANNED_ROWS = 100_000
_RESCALED_SHARE = 0.1


@dataclass(frozen=True)
class Delivered:
    """A delivery, beside the rows that it replaces: the table's, or a slice of them."""

    before: Bag
    rows: Bag
    change: Change
    needs_rows: bool
    """Whether it has probably failed if it has none."""
    key: Sequence[str]
    partition: Sequence[str] = ()
    newest: Bag | None = None
    """For a slice that is new, the table's last rows, which it should be like."""
    is_read: bool = False
    """Whether it is from a file or a database. The fields below are about those."""
    partial: Sequence[str] = ()
    """The ways in which it says that it is not whole."""
    ends_in_line_end: bool | None = None
    """None unless it is lines of text. `rows` are in the order of those lines if this is false."""
    earlier_ended_in_line_end: bool | None = None
    """None if that is not known."""
    fills_unasked: bool = False
    """Whether a remembered `--fill-missing` is in force."""


def check_delivery(name: str, delivered: Delivered, guards: Guards) -> list[str]:
    """Gives the guards that stand against it. Refuses it unless `--accept` names them all."""
    if delivered.needs_rows and not delivered.rows and not guards.allow_empty:
        had = f", while it would replace {len(delivered.before):,} of {name}" if delivered.before else ""
        raise Refused(
            f"the delivery has no rows{had}: it probably failed.",
            "empty-delivery",
            hint="If it is right, pass --allow-empty.",
        )
    faults = {}
    for guard, find in _GUARDS.items() if delivered.is_read else ():
        with suppress(Damaged):  # The delivery may be what mends the table.
            if fault := find(delivered, guards):
                faults[guard] = fault
    return require_accepted(name, faults, guards)


def require_accepted(name: str, faults: dict[str, str], guards: Guards) -> list[str]:
    if refused := [guard for guard in faults if guard not in guards.accept]:
        reasons = "".join(f"\n{guard}: {faults[guard]}" for guard in refused).replace("\n", "\n  ")
        flags = " ".join(f"--accept {guard}" for guard in refused)
        raise Refused(
            f"the delivery for {name} looks wrong, so nothing was changed:{reasons}",
            refused[0],
            hint=f"If it is right, pass {flags}.",
        )
    return list(faults)


def _partial(delivered: Delivered, guards: Guards) -> str | None:
    return " ".join(delivered.partial)


def _cut(delivered: Delivered, guards: Guards) -> str | None:
    before, rows, earlier = delivered.before, delivered.rows, delivered.earlier_ended_in_line_end
    if delivered.ends_in_line_end is not False or earlier is False or not rows:
        return None
    if not _has_last_row_of(rows, delivered.change.inserts):
        return None
    # Where nothing is known of earlier deliveries, a file that has only grown is no evidence.
    if earlier is None and not _has_last_row_of(before, delivered.change.deletes):
        return None
    return f"a line end was expected after its last row, which is new and so may be cut short:{row_lines(_last(rows))}"


def _last(rows: Bag) -> Bag:
    return rows.select(np.array([len(rows) - 1]))


def _has_last_row_of(rows: Bag, changed: Bag) -> bool:
    """Across a change of schema every row is in doubt."""
    return bool(changed) and (changed.schema != rows.schema or not changed.lacking(_last(rows).loaded()))


def _shrink(delivered: Delivered, guards: Guards) -> str | None:
    """Each partition counts by itself, or one late row of yesterday beside all of today's would replace that day."""
    before, rows = delivered.before, delivered.rows
    if guards.max_delete is not None or not rows:
        return None
    had, has, first_rows = np.array([len(before)]), np.array([len(rows)]), None
    if columns := delivered.partition:
        partitions, first_rows, had = np.unique(before.hashes(columns), return_index=True, return_counts=True)
        new = np.sort(rows.hashes(columns))
        has = np.searchsorted(new, partitions, "right") - np.searchsorted(new, partitions)
    for at in np.flatnonzero((had - has >= _FEWEST_ROWS) & (had - has > had * _SHRINK_SHARE))[:1]:
        fault = (
            f"about {had[at]:,} rows were expected, and it has {has[at]:,}, which is {1 - has[at] / had[at]:.0%} fewer"
        )
        if first_rows is None:
            return f"{fault}."
        return f"{fault}, in the partition:{row_lines(MemoryBag(before.select(first_rows[[at]]).table(columns)))}"
    return None


def _like(delivered: Delivered) -> tuple[Bag, int]:
    """The rows that a delivery's values should be like, and how many of them it does not have."""
    if delivered.newest and len(delivered.rows) >= _FEWEST_ROWS:
        return delivered.newest, len(delivered.newest)
    return delivered.before, len(delivered.change.deletes)


def _emptied(delivered: Delivered, guards: Guards) -> str | None:
    (before, gone), rows = _like(delivered), delivered.rows
    # A full column cannot become empty unless every row changes.
    if len(before) < (1 if delivered.fills_unasked else _FEWEST_ROWS) or gone < len(before):
        return None
    shared = [name for name in before.schema.names if name in rows.schema.names] if rows else []
    empty = _columns_where(rows, shared, lambda column: column.null_count == len(column))
    if emptied := _columns_where(before, empty, lambda column: not column.null_count):
        return f"{listed(emptied)} had a value in each of {len(before):,} row(s), and now has none."
    return None


def _columns_where(rows: Bag, columns: list[str], holds: Callable[[pa.Array], bool]) -> list[str]:
    """Those of which it holds in every batch."""
    for batch in rows.batches(columns) if columns else ():
        if not (columns := [name for name in columns if holds(batch[name])]):
            break
    return columns


def _rescaled(delivered: Delivered, guards: Guards) -> str | None:
    (before, gone), rows = _like(delivered), delivered.rows
    if 2 * gone < _FEWEST_ROWS or (len(before) > _ALWAYS_SCANNED_ROWS and gone < len(before) * _RESCALED_SHARE):
        return None
    numbers = ({field.name for field in bag.schema if is_number(field.type)} for bag in (before, rows))
    columns = sorted(set.intersection(*numbers) - set(delivered.key))  # A key counts, and measures nothing.
    faults = []
    for name, (count, old), (new_count, new) in zip(
        columns, _medians(before, columns), _medians(rows, columns), strict=True
    ):
        # While most of the old values are still there, the table has only grown.
        is_replaced = min(count, new_count) >= _FEWEST_ROWS and 2 * gone >= count
        if is_replaced and max(old / new, new / old) >= _RESCALE_FACTOR:
            faults.append(f"values of about {old:.4g} were expected in {name!r}, and they are about {new:.4g}.")
    return " ".join(faults)


def _medians(rows: Bag, columns: Sequence[str]) -> list[tuple[int, float]]:
    """For each column, about how many numbers it has and their median magnitude. Zero has no magnitude."""
    step = len(rows) // _ALWAYS_SCANNED_ROWS + 1
    samples = [[np.empty(0)] for _ in columns]
    for batch in rows.batches(columns) if columns else ():
        for sample, column in zip(samples, batch.take(np.arange(0, len(batch), step)).columns, strict=True):
            values = np.abs(pc.cast(column, pa.float64(), safe=False).to_numpy(zero_copy_only=False))
            sample.append(values[np.isfinite(values) & (values > 0)])
    return [(len(each) * step, float(np.median(each)) if len(each) else 0) for each in map(np.concatenate, samples)]


_GUARDS = {"partial": _partial, "cut": _cut, "shrink": _shrink, "emptied": _emptied, "rescaled": _rescaled}
