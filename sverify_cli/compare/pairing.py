"""A change as labelled rows or cells: deletes, then updates paired by key, then inserts."""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from sverify_cli.errors import UsageError, listed
from sverify_cli.events import notice
from sverify_cli.formats.options import DELETE, INSERT, UPDATE_AFTER, UPDATE_BEFORE, require_free
from sverify_cli.rows.bag import Bag, MemoryBag, Stream, projected, started
from sverify_cli.rows.buffers import Ints, Mask, as_mask
from sverify_cli.rows.change import Change, differing_cells, paired_rows, repeated_rows, rows_with_keys
from sverify_cli.rows.types import is_number, require_columns, type_name
from sverify_cli.values.render import as_text, row_lines
from sverify_cli.words import as_list

Tolerances = str | float | Sequence[str | float]
"""Each as `--tolerance` takes it."""

_NUMBER = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]{1,2})?"
_WIDEST_DECIMAL = 75  # A difference needs one digit more, and Arrow has 76.
_ROUNDING = 1 + 4 * np.finfo(np.float64).eps


def _within(limit: re.Match[str], old: pa.Array, new: pa.Array) -> Mask:
    """Never a move to or from NULL, NaN or infinity."""
    was, now, amount = _floats(old), _floats(new), float(limit["amount"])
    with np.errstate(invalid="ignore", over="ignore"):
        most = (np.abs(was) * (amount / 100) if limit["percent"] else amount) * _ROUNDING
        if pa.types.is_floating(old.type) or getattr(old.type, "precision", 0) > _WIDEST_DECIMAL:
            gap = np.abs(now - was)
            # 1.11 and 1.10 are a cent apart, though their floats are a hair more.
            most = most + np.minimum(np.spacing(np.maximum(np.abs(was), np.abs(now))), most / 1000)
        else:
            exact = pa.decimal256(_WIDEST_DECIMAL, getattr(old.type, "scale", 0))
            gap = np.abs(_floats(pc.subtract(new.cast(exact), old.cast(exact))))
        allowed: Mask = np.isfinite(gap) & (gap <= most)
    return allowed


def _parsed(typed: str) -> re.Match[str]:
    """Without `columns`, it is for every column of numbers that has no tolerance of its own."""
    if not (limit := re.fullmatch(rf"(?s)(?:(?P<columns>.+)=)?\s*(?P<amount>{_NUMBER})\s*(?P<percent>%?)", typed)):
        raise UsageError(f"--tolerance {typed!r} is no amount.", hint="Give one from 0, as in 0.01, 2% or price=0.01.")
    return limit


def _floats(numbers: pa.Array) -> NDArray[Any]:
    """The nearest to what is printed, with NaN for NULL."""
    wide = numbers if numbers.type == pa.float64() else as_text(numbers).cast(pa.float64())
    return np.asarray(wide.to_numpy(zero_copy_only=False))


class Tolerance:
    """`--tolerance`, `--ignore-case` and `--ignore-space`. False if none is given."""

    def __init__(self, tolerance: Tolerances, ignore_case: bool, ignore_space: bool) -> None:
        self._limits = [_parsed(str(each)) for each in as_list(tolerance)]
        self._ignore_case, self._ignore_space = ignore_case, ignore_space

    def __bool__(self) -> bool:
        return bool(self._limits or self._ignore_case or self._ignore_space)

    def __str__(self) -> str:
        flags = [f"--tolerance {shlex.quote(each[0])}" for each in self._limits]
        switches = {"--ignore-case": self._ignore_case, "--ignore-space": self._ignore_space}
        return " ".join(flags + [flag for flag, is_given in switches.items() if is_given])

    def covers(self, before: pa.Table, after: pa.Table, key: Sequence[str]) -> Mask:
        """For two tables of one shape, row by column, the cells that count as unchanged."""
        names, covered = before.column_names, np.zeros(before.shape, np.bool_)
        named = [(each, require_columns(each["columns"] or (), names, "--tolerance")) for each in self._limits]
        general = [each for each, columns in named if not columns]
        for number, name in enumerate(names):
            old, new = before[name].combine_chunks(), after[name].combine_chunks()
            own = [each for each, columns in named if name in columns]
            if own and name in key:
                raise UsageError(f"--tolerance names {name!r}, but a key is matched exactly.", hint="Leave it out.")
            if is_number(old.type):
                for limit in own or general:
                    covered[:, number] |= _within(limit, old, new)
            # A column with no values has no type to speak of.
            elif own and pc.and_(old.is_valid(), new.is_valid()).true_count:
                raise UsageError(
                    f"--tolerance is for numbers, and column {name!r} is {type_name(old.type)}.",
                    hint="Leave it out, or read the column as numbers, with --null, --money or --type.",
                )
            elif old.type == pa.string() and (self._ignore_case or self._ignore_space):
                covered[:, number] = as_mask(pc.equal(self._normalised(old), self._normalised(new)))
        return covered

    def _normalised(self, text: pa.Array) -> pa.Array:
        if self._ignore_space:
            # Blank text equals NULL, because in CSV the two differ only by a space.
            text = pc.utf8_trim(pc.replace_substring_regex(text.fill_null(""), r"[\s\v\x85\pZ]+", " "), " ")
        return pc.replace_substring(pc.utf8_lower(pc.utf8_upper(text)), "ß", "ss") if self._ignore_case else text


_UPDATE = "update"
_CELL_COLUMNS = ("_column", "_old", "_new")
_CELLS_AT_ONCE = 1 << 20
_ROWS_SAMPLED_FOR_A_KEY = 20_000


@dataclass(frozen=True)
class PairedChange:
    change: Change
    """All its rows, paired or not."""
    deletes: Bag
    inserts: Bag
    before: pa.Table
    after: pa.Table
    """Row for row, what `before` became."""
    changed: Mask
    """Row by column, the cells that did."""
    key: list[str]
    hidden: int = 0
    """How many updates were within the tolerance. They are in no other field."""
    has_repeats: bool = False
    """Whether rows were left unpaired because their key repeats."""

    @classmethod
    def of(cls, change: Change, key: list[str], repeated: Bag | None, tolerance: Tolerance | None = None) -> Self:
        """Rows that have one of the `repeated` keys stay deletes and inserts. No other key may repeat."""
        if not key:
            nothing = pa.Table.from_batches([], change.inserts.schema)
            return cls(change, change.deletes, change.inserts, nothing, nothing, np.zeros(nothing.shape, bool), key)
        change = change.loaded()
        deletes, inserts = change.deletes, change.inserts
        old, new = paired_rows(deletes, inserts, key)
        if repeated:
            is_clear = ~np.isin(new, rows_with_keys(inserts, repeated))
            old, new = old[is_clear], new[is_clear]
        before, after = deletes.table().take(old), inserts.table().take(new)
        changed, lone = differing_cells(before, after), (_without(deletes, old), _without(inserts, new))
        if tolerance:
            changed &= ~tolerance.covers(before, after, key)
            stays = changed.any(axis=1)
            change = Change(_without(deletes, old[~stays]), _without(inserts, new[~stays]))
            before, after, changed = before.filter(stays), after.filter(stays), changed[stays]
        return cls(change, *lone, before, after, changed, key, len(old) - len(before), bool(repeated))

    def update_count(self) -> int:
        return len(self.before)

    def column_counts(self) -> dict[str, int]:
        return ranked(self.after.column_names, self.changed.sum(axis=0), self.key)

    def labelled(self, op_column: str) -> Iterator[pa.RecordBatch]:
        inserts = started(self.inserts.batches())
        for batch in self.deletes.batches():
            yield batch.add_column(0, op_column, pa.repeat(DELETE, batch.num_rows))
        row, side = np.divmod(np.arange(2 * len(self.before)), 2)
        updates = pa.concat_tables([self.before, self.after]).take(row + side * len(self.before))
        yield from updates.add_column(0, op_column, pa.array([UPDATE_BEFORE, UPDATE_AFTER]).take(side)).to_batches()
        for batch in inserts:
            yield batch.add_column(0, op_column, pa.repeat(INSERT, batch.num_rows))


def ranked(names: Sequence[str], counts: Ints, key: Sequence[str]) -> dict[str, int]:
    """How many updates changed each column that is not of the key, most first."""
    return {names[n]: int(counts[n]) for n in np.argsort(-counts, kind="stable") if names[n] not in key}


def repeated_keys(sides: Mapping[str, Bag], key: list[str], *, refuse: bool = False) -> Bag | None:
    """The keys that several rows of one side have, with a notice or a refusal that calls the side by its label."""
    found = []
    for label, rows in sides.items() if key else ():
        if not (rows := rows.select(repeated_rows(rows, key))):
            continue
        problem = f"the key ({', '.join(key)}) repeats among {label}, so"
        if refuse:
            raise UsageError(
                f"{problem} they cannot be told apart:{row_lines(rows)}", "repeated-key", hint="Add columns to --key."
            )
        found.append(keys := MemoryBag(rows.table(key)))
        distinct = row_lines(keys.select(keys.index.rows(~keys.index.later_copies())))
        notice(
            f"{problem} rows with these keys are shown as deletes and inserts. "
            f"Add columns to --key to pair them:{distinct}"
        )
    return MemoryBag.concat(found) if found else None


def _without(rows: Bag, positions: Ints) -> Bag:
    return rows.select(np.delete(np.arange(len(rows)), positions))


def cell_rows(paired: PairedChange, op_column: str) -> Stream:
    """A deleted or inserted row gives its cells that are not NULL. If it has none, one row still gives its key."""
    if taken := [name for name in _CELL_COLUMNS if name in paired.key]:
        raise UsageError(f"--cells adds a column {listed(taken)}, which the key has too.", hint="Leave out --cells.")
    require_free(op_column, [*paired.key, *_CELL_COLUMNS])
    key = projected(paired.after.schema, paired.key)
    schema = pa.schema([*key, *(pa.field(name, pa.string()) for name in (op_column, *_CELL_COLUMNS))])

    def cells(op: str, rows: pa.RecordBatch, old: pa.RecordBatch | None, changed: Mask) -> pa.RecordBatch:
        """`rows` are the new ones, unless they are deleted."""
        row, column = np.nonzero(np.column_stack([changed, ~changed.any(axis=1)]))
        is_absent = column == rows.num_columns
        names = pa.array(rows.schema.names).take(pa.array(column, mask=is_absent))

        def values(side: pa.RecordBatch | None) -> pa.Array:
            if side is None:
                return pa.nulls(len(row), pa.string())
            # Only the changed cells are rendered, column after column, and then put in the order of the rows.
            texts = [as_text(array.filter(changed[:, number])) for number, array in enumerate(side.columns)]
            slots = np.cumsum(changed.T).reshape(changed.T.shape) - 1
            return pa.concat_arrays(texts).take(pa.array(slots[column % len(slots), row], mask=is_absent))

        sides = values(old), values(None if op == DELETE else rows)
        keys = rows.select(paired.key).take(row).columns
        return pa.record_batch([*keys, pa.repeat(op, len(row)), names, *sides], schema=schema)

    def whole(op: str, rows: Bag) -> Iterator[pa.RecordBatch]:
        for batch in _pieces(rows):
            filled = np.column_stack([as_mask(column.is_valid()) for column in batch.columns])
            yield cells(op, batch, batch if op == DELETE else None, filled & ~np.isin(batch.schema.names, paired.key))

    def batches() -> Iterator[pa.RecordBatch]:
        yield from whole(DELETE, paired.deletes)
        start = 0
        for new in _pieces(MemoryBag(paired.after)):
            (old,) = paired.before.slice(start, len(new)).combine_chunks().to_batches()
            yield cells(_UPDATE, new, old, paired.changed[start : start + len(new)])
            start += len(new)
        yield from whole(INSERT, paired.inserts)

    return Stream(schema, batches())


def _pieces(rows: Bag) -> Iterator[pa.RecordBatch]:
    step = max(1, _CELLS_AT_ONCE // len(rows.schema))
    return (batch.slice(start, step) for batch in rows.batches() for start in range(0, len(batch), step))


def likely_key(change: Change, sides: Sequence[Bag]) -> str | None:
    """Of the columns that tell apart the rows of each side, the one that pairs most changed rows, if any does."""
    if not (change.deletes and change.inserts):
        return None
    deletes, inserts = (rows.head(_ROWS_SAMPLED_FOR_A_KEY).loaded() for rows in (change.deletes, change.inserts))
    pairs = {
        field.name: len(paired_rows(deletes, inserts, [field.name])[0])
        for field in inserts.schema
        if not pa.types.is_floating(field.type) and all(field.name in rows.schema.names for rows in sides)
    }
    ranked = sorted(filter(pairs.get, pairs), key=lambda name: -pairs[name])
    # The sample rules out most columns, and spares a look at all their rows.
    bags = (deletes, inserts, *sides)
    return next((name for name in ranked if not any(len(repeated_rows(rows, [name])) for rows in bags)), None)
