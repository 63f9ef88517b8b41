"""How to read a file, as the user says now and as a source remembers, and how to write one."""

import codecs
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from sverify_cli.errors import UsageError
from sverify_cli.formats.catalog import READABLE, by_name
from sverify_cli.words import keep_as_list

_MOST_SKIPPED = 1_000_000
# What values mean holds for every later file.
_MEANINGS = ("null", "all_text", "date_format")
# How a file was saved may change, so these are tried first and give way when a file shows otherwise.
_HABITS = ("delimiter", "encoding", "decimal_comma", "had_decimal_commas", "skip_rows", "sheet", "pad_short_rows")


@dataclass(frozen=True)
class ReadOptions:
    """How to read a file. Each field is the command-line flag of the same name."""

    input_format: str | None = None
    delimiter: str | None = None
    encoding: str | None = None
    null: Sequence[str] = ()
    types: Mapping[str, str] = field(default_factory=dict)
    """Type names by column."""
    all_text: bool = False
    date_format: str | None = None
    decimal_comma: bool = False
    skip_rows: int | None = None
    sheet: str | None = None
    pad_short_rows: bool = False
    forget: bool = False
    """Ignore what the source remembers, and have it remember only these options."""
    habits: Mapping[str, Any] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        keep_as_list(self, "null")
        if self.input_format is not None:
            by_name(self.input_format, READABLE, "--input-format")
        if self.delimiter in ("\\t", "tab"):
            object.__setattr__(self, "delimiter", "\t")
        elif self.delimiter is not None and not _can_delimit(self.delimiter):
            raise UsageError(f"--delimiter {self.delimiter!r}: give one ASCII character that is not a quote, or 'tab'.")
        try:
            "".encode(self.encoding or "utf-8")
            codecs.lookup(self.encoding or "utf-8")
        except (LookupError, UnicodeError):
            raise UsageError(f"--encoding {self.encoding!r} is unknown. Try windows-1252, latin-1 or utf-16.") from None
        if self.date_format is not None and not _names_a_day(self.date_format):
            raise UsageError(
                f"--date-format {self.date_format!r} must give a year, a month and a day, as %d/%m/%Y does."
            )
        if self.date_format is not None and re.search(r"%Z|^%Y-%d-%m|%H.*%p|%p.*%H", self.date_format):
            raise UsageError(
                f"--date-format {self.date_format!r} would lose or confuse values: use %z for a zone and %I with %p; "
                "year-day-month cannot be told from ISO dates."
            )
        if self.skip_rows is not None and not 0 <= self.skip_rows <= _MOST_SKIPPED:
            raise UsageError(f"--skip-rows takes a count of lines, from 0 to {_MOST_SKIPPED:,}.")

    def over(self, remembered: Mapping[str, Any]) -> "ReadOptions":
        """These options, completed by those that a source remembers."""
        if self.forget:
            return self
        meanings = {name: remembered[name] for name in _MEANINGS if name in remembered and not getattr(self, name)}
        meanings["null"] = list(dict.fromkeys([*remembered.get("null", ()), *self.null]))
        return replace(self, **meanings, habits={name: remembered[name] for name in _HABITS if name in remembered})

    def to_remember(self) -> dict[str, Any]:
        """Column types are left out: the schema keeps them."""
        given = {name: getattr(self, name) for name in (*_MEANINGS, *_HABITS) if getattr(self, name, None)}
        remembered = {**self.habits, **given}
        if self.skip_rows == 0:
            remembered.pop("skip_rows", None)
        return remembered | ({"null": list(self.null)} if self.null else {})


def expects_decimal_commas(remembered: Mapping[str, Any]) -> bool:
    return "decimal_comma" in remembered or "had_decimal_commas" in remembered


def _can_delimit(text: str) -> bool:
    return len(text) == 1 and text.isascii() and text not in '"\r\n\0'


def _names_a_day(pattern: str) -> bool:
    return all(any(f"%{letter}" in pattern for letter in part) for part in ("YyFD", "mbBjFD", "dejFD"))


@dataclass(frozen=True)
class WriteOptions:
    null_as: str = ""
    excel: bool = False
    remembered: Mapping[str, Any] = field(default_factory=dict)
    """The read options of the table's source. Values are spelled so that those cannot misread them."""
    footer: Mapping[str, str] = field(default_factory=dict)
    """Keys for a Parquet file's footer."""
