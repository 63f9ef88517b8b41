"""How far a cell may move and still count as the same."""

import re
import shlex
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from sverify_cli.errors import UsageError
from sverify_cli.rows.buffers import Mask, as_mask
from sverify_cli.rows.types import is_number, require_columns, type_name
from sverify_cli.values.render import as_text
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

    def __init__(self, tolerance: Tolerances = (), ignore_case: bool = False, ignore_space: bool = False) -> None:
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
