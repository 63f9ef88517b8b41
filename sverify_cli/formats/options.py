"""How to read a file, as the user says now and as a source remembers, and how to write one."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from sverify_cli.errors import UsageError, listed
from sverify_cli.formats.catalog import READABLE, by_name
from sverify_cli.words import FilePath, as_list, keep_as_list, split_names, unquoted_name

# What a change's operation column says of each row.
DELETE, INSERT, UPDATE_BEFORE, UPDATE_AFTER = "delete", "insert", "update_before", "update_after"

_MOST_SKIPPED = 1_000_000
_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "pipe": "|", "space": " "}
_CHOICES = {"quote": ("double", "none"), "escape": ("backslash", "none")}
# What values mean holds for every later file.
_MEANINGS = ("null", "all_text", "date_format", "latest_year", "fill_missing", "fill_merged")
# How a file was saved may change, so these are tried first and give way when a file shows otherwise.
_LAYOUT = (
    *("delimiter", "encoding", "decimal_comma", "skip_rows", "sheet", "pad_short_rows"),
    *("header", "no_header", "columns", "skip_footer", "comment", "quote", "escape", "trim"),
    *("records", "table", "query", "decimal_point"),
)
# Giving one of a pair drops the other from what is remembered.
_ALTERNATIVES = (("table", "query"), ("header", "no_header"), ("decimal_comma", "decimal_point"))
# These name columns, which a later file need not have. Each use adds to the earlier ones.
_BY_COLUMN = ("rename", "drop", "money", "percent")
MIXED = "mixed"
"""In `decimal_marks` and `date_orders`, which go by the separator: the columns of one file differed."""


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
    date_format: str | Sequence[str] | None = None
    decimal_comma: bool = False
    skip_rows: int | None = None
    sheet: str | None = None
    pad_short_rows: bool = False
    forget: bool = False
    """Ignore what the source remembers, and have it remember only these options."""
    remembered: Mapping[str, Any] = field(default_factory=dict, repr=False)
    """The options of the source's earlier files, and what those showed of themselves. `over` fills it in."""
    no_header: bool = False
    columns: Sequence[str] = ()
    """A list of names, or one string as the flag takes it."""
    skip_footer: int | None = None
    comment: str | None = None
    quote: str | None = None
    escape: str | None = None
    trim: bool = False
    records: str | None = None
    rename: Mapping[str, str] = field(default_factory=dict)
    """New names by the file's."""
    drop: Sequence[str] = ()
    fill_missing: bool = False
    fill_merged: bool = False
    money: Sequence[str] = ()
    percent: Sequence[str] = ()
    latest_year: int | None = None
    rejects: FilePath | None = None
    max_rejects: int | str | None = None
    table: str | None = None
    query: str | None = None
    header: bool = False
    decimal_point: bool = False
    accept: Sequence[str] = ()
    """The guards that a command which only reads is to pass over. A write has them in its `Guards`."""

    def __post_init__(self) -> None:
        for name in ("null", "drop", "money", "percent", "accept"):
            keep_as_list(self, name)
        if isinstance(self.columns, str):
            object.__setattr__(self, "columns", [unquoted_name(name.strip()) for name in split_names(self.columns)])
        if self.delimiter is not None:
            object.__setattr__(self, "delimiter", _delimiter(self.delimiter))
        if self.input_format is not None:
            by_name(self.input_format, READABLE, "--input-format")
        try:
            "".encode(self.encoding or "utf-8")
        except (LookupError, UnicodeError):
            raise UsageError(f"--encoding {self.encoding!r} is unknown.", hint="Try windows-1252 or utf-16.") from None
        for pattern in as_list(self.date_format):
            _check_date_format(pattern)
        for flag, count in (("--skip-rows", self.skip_rows), ("--skip-footer", self.skip_footer)):
            if count is not None and not 0 <= count <= _MOST_SKIPPED:
                raise UsageError(f"{flag} takes a count of lines, from 0 to {_MOST_SKIPPED:,}.")
        for name, choices in _CHOICES.items():
            if getattr(self, name) not in (None, *choices):
                raise UsageError(f"--{name} must be one of {listed(choices)}.")
        if self.comment and (re.search(r'["\r\n\0]', self.comment) or not _is_text(self.comment)):
            raise UsageError(f"--comment {self.comment!r} cannot start a line.", hint="Give a prefix, such as '#'.")
        if not all(map(_is_text, [*self.columns, *self.rename.values()])) or not all(self.rename.values()):
            raise UsageError("--columns and --rename take names that are text, as in --rename Company=name.")
        if self.latest_year is not None and not 1099 <= self.latest_year <= 9999:
            raise UsageError("--latest-year takes a year of four digits.")
        for pair in _ALTERNATIVES:
            if all(getattr(self, name) for name in pair):
                flags = " and ".join(f"--{name.replace('_', '-')}" for name in pair)
                raise UsageError(f"{flags} contradict each other.", hint="Give one of them.")
        if self.max_rejects is not None:
            require_share(self.max_rejects, "--max-rejects")
            if self.rejects is None:
                raise UsageError("--max-rejects needs --rejects FILE, so that no row is lost without a trace.")

    @property
    def reshapes(self) -> bool:
        """Whether they can change rows that bring their own names and types."""
        names = ("types", "all_text", "columns", "fill_missing", "rejects", *_BY_COLUMN)
        return any(getattr(self, name) for name in names)

    def usual(self, name: str) -> Any:
        """An option as it is given now, else as the source remembers it."""
        given = getattr(self, name)
        if name == "rename":
            # A name that is wanted now must not be renamed away by an earlier night's option.
            kept = {old: new for old, new in self.remembered.get(name, {}).items() if old not in given.values()}
            return {old: given.get(new, new) for old, new in kept.items()} | dict(given)
        if name in _BY_COLUMN:
            return list(dict.fromkeys([*self.remembered.get(name, ()), *given]))
        is_given = given is not None and given is not False and given not in ((), [])
        return given if is_given else self.remembered.get(name, given)

    def over(self, stored: Mapping[str, Any]) -> "ReadOptions":
        """These options, completed by those that a source remembers."""
        if self.forget:
            return self
        meanings = {name: stored[name] for name in _MEANINGS if name in stored and not getattr(self, name)}
        meanings["null"] = list(dict.fromkeys([*stored.get("null", ()), *self.null]))
        overruled = [name for pair in _ALTERNATIVES if any(getattr(self, each) for each in pair) for name in pair]
        return replace(self, **meanings, remembered={name: stored[name] for name in stored if name not in overruled})

    def to_remember(self) -> dict[str, Any]:
        """Column types are left out: the schema keeps them."""
        values = {**self.remembered, **{name: self.usual(name) for name in (*_MEANINGS, *_LAYOUT, *_BY_COLUMN)}}
        kept = {name: list(value) if isinstance(value, tuple) else value for name, value in values.items() if value}
        if values["skip_footer"] == 0:  # It says that the last line is a row, which no value at all leaves open.
            kept["skip_footer"] = 0
        if len(patterns := as_list(kept.get("date_format"))) == 1:
            kept["date_format"] = patterns[0]
        return kept


def markers_of(column: str, null: Sequence[str]) -> list[str]:
    """Those that `--null COL=TEXT` names for this column alone."""
    prefix = f"{column}=".casefold()
    return [item[len(column) + 1 :] for item in null if item.casefold().startswith(prefix)]


def require_free(op_column: str, names: list[str]) -> None:
    if op_column in names or not op_column:
        problem = f"the operation column cannot be called {op_column!r}, which the table uses or is no name."
        raise UsageError(problem, hint="Choose another with --op-column.")


def require_share(limit: int | str, option: str) -> None:
    if not re.fullmatch(r"[0-9]+|(100|[0-9]?[0-9](\.[0-9]+)?)%", str(limit)):
        raise UsageError(f"{option} {limit!r} is no limit.", hint="Give a number of rows, or a share such as 5%.")


def exceeds(count: int, limit: int | str, whole: int) -> bool:
    """Whether a count of rows is more than a limit that is written `N` or `P%`."""
    from fractions import Fraction

    text = str(limit)
    return count > (Fraction(text[:-1]) * whole / 100 if text.endswith("%") else int(text))


def _is_text(typed: str) -> bool:
    """An argument can hold bytes that are not."""
    return not re.search("[\ud800-\udfff]", typed)


def _delimiter(typed: str) -> str:
    text = _DELIMITER_NAMES.get(typed) or re.sub(r"\\x([0-7][0-9a-fA-F])", lambda code: chr(int(code[1], 16)), typed)
    is_word = len(text) > 1 and (text.isalpha() or "\\" in text)
    if not text or is_word or re.search(r'["\r\n\0]', text) or not _is_text(text):
        hint = "Give the separator itself, with no quote in it, or 'tab', or a code as \\x1f."
        raise UsageError(f"--delimiter {typed!r} cannot part fields.", hint=hint)
    return text


def _check_date_format(pattern: str) -> None:
    if pattern == "excel":
        return
    if not all(any(f"%{letter}" in pattern for letter in part) for part in ("YyFD", "mbBjFD", "dejFD")):
        raise UsageError(f"--date-format {pattern!r} must give a year, a month and a day, as %d/%m/%Y does.")
    if re.search(r"%Z|^%Y-%d-%m|%H.*%p|%p.*%H", pattern):
        raise UsageError(
            f"--date-format {pattern!r} would lose or confuse values.",
            hint="Use %z for a zone and %I with %p; year-day-month cannot be told from ISO dates.",
        )


@dataclass(frozen=True)
class WriteOptions:
    null_as: str = ""
    excel: bool = False
    remembered: Mapping[str, Any] = field(default_factory=dict)
    """The read options of the table's source. Values are spelled so that those cannot misread them."""
    footer: Mapping[str, str] = field(default_factory=dict)
    """Keys for a Parquet file's footer."""
