"""Options that several commands share."""

import re
import shlex
from dataclasses import dataclass, replace
from typing import Any, Literal

import typer

from sverify_cli.cli.main import switch, takes
from sverify_cli.errors import UsageError
from sverify_cli.formats.catalog import READABLE
from sverify_cli.formats.options import ReadOptions

OBJECT = takes("NAME", "Which table of an ODCS file is meant.", "--object")
SKIP_UNSUPPORTED = switch("--skip-unsupported", "Go without the rules of an ODCS file that cannot be checked.")

DATABASE_TABLE = takes("T", "The table in a SQLite or PostgreSQL database.")
OP_COLUMN = takes("NAME", "The column that labels each row as a delete, update or insert.", default="_op")


@dataclass
class ReadFlags:
    heading = "Read options"

    input_format: Literal[READABLE] | None = takes(None, "Default: by the file's name or content.")  # type: ignore[valid-type]
    delimiter: str | None = takes("TEXT", "The CSV separator, of any length, or 'tab'. Default: detected.")
    encoding: str | None = takes("NAME", "For text that is not UTF-8, such as windows-1252.")
    null: list[str] | None = takes("[COL=]TEXT", "Read this text as NULL, in one column or all. Repeats.")
    types: list[str] | None = takes("COL=TYPE", "Set a column's type. Repeats.", "--type")
    all_text: bool = switch("--all-text", "Infer no types: new columns are text.")
    date_format: list[str] | None = takes("FORMAT", "How dates are written: %d/%m/%Y, or 'excel'. Repeats.")
    latest_year: int | None = takes("YYYY", "The last year that two digits can mean.")
    decimal_comma: bool = switch("--decimal-comma", "Numbers are written like 1.234,5.")
    decimal_point: bool = switch("--decimal-point", "Numbers are written like 1,234.5.")
    money: list[str] | None = takes("COL", "Read $1,200.50, (45.00) and 45.00- as decimals. Repeats.")
    percent: list[str] | None = takes("COL", "Read 12% as 0.12. Repeats.")
    quote: Literal["double", "none"] | None = takes(None, "With none, quotes are plain text.")
    escape: Literal["backslash", "none"] | None = takes(None, 'Read \\", \\t and \\N as databases dump them.')
    trim: bool = switch("--trim", "Ignore spaces around fields.")
    comment: str | None = takes("PREFIX", "Skip the lines that start with this.")
    skip_rows: int | None = takes("N", "Skip this many lines above the header.")
    skip_footer: int | None = takes("N", "Skip this many lines at the end. With 0, the last line is a row.")
    header: bool = switch("--header", "The first line is the header, though it looks like a row.")
    no_header: bool = switch("--no-header", "The first line is a row.")
    columns: str | None = takes("A,B,C", "Names in place of the file's, in order.")
    rename: list[str] | None = takes("OLD=NEW", "Read a column, if it is there, under another name. Repeats.")
    drop: list[str] | None = takes("COL", "Leave out a column, if it is there. Repeats.")
    fill_missing: bool = switch("--fill-missing", "An absent column is NULL; in `apply --upsert` it keeps its value.")
    records: str | None = takes("PATH", "The array of rows inside a JSON document, as in data.items.")
    fill_merged: bool = switch("--fill-merged", "Give every cell of a merged xlsx range its value.")
    sheet: str | None = takes("NAME", "The sheet, or the named table, of an xlsx workbook.")
    table: str | None = DATABASE_TABLE
    query: str | None = takes("SQL", "A SELECT that the database runs, in its own SQL.")
    pad_short_rows: bool = switch("--pad-short-rows", "Fill rows that lack fields with NULL.")
    rejects: str | None = takes("FILE", "Set unreadable rows aside in this file, with line and reason. Not for `diff`.")
    max_rejects: str | None = takes("N|P%", "Refuse to set aside more rows than this.")
    forget: bool = switch("--forget-options", "Go without the read options that the source remembers.")

    def options(self) -> ReadOptions:
        given: dict[str, Any] = {name: value for name, value in vars(self).items() if value is not None}
        # A time zone brings a second '=', as in seen=timestamp[us, tz=UTC].
        given["types"] = pairs(self.types, "--type", "zip=string", r"(.*)=([^=\[\]]*(?:\[[^\[]*\])?)")
        given["rename"] = pairs(self.rename, "--rename", "Company=name", "(.*)=(.*)")
        return ReadOptions(**given)


def pairs(items: list[str] | None, flag: str, example: str, pattern: str = "([^=]+)=(.*)") -> dict[str, str]:
    """The values of a flag that takes NAME=VALUE. `pattern` says at which '=' they part."""
    values = {}
    for item in items or ():
        if not (found := re.fullmatch(pattern, item, re.DOTALL)):
            raise UsageError(f"{flag} takes a name, '=' and a value.", hint=f"Write {flag} {example}.")
        values[found[1]] = found[2]
    return values


@dataclass
class GuardedReadFlags(ReadFlags):
    """For a command that only reads. One that writes has an `--accept` of its own."""

    accept: Literal["partial"] | None = takes(None, "Read a delivery that says that it is not whole.")


def for_one_side(shared: ReadFlags, typed: str | None, flag: str) -> ReadOptions:
    """The options in the text of a `flag` such as --old-options, over the shared ones. Those that repeat are added."""
    if not typed:
        return shared.options()
    parser = typer.Typer(add_completion=False)
    parser.command(add_help_option=False)(ReadFlags)
    try:
        own = typer.main.get_command(parser).main(shlex.split(typed), flag, standalone_mode=False)
    except (typer.TyperException, ValueError) as error:
        raise UsageError(f"{flag} takes read options in one argument, as in '--skip-rows 1'. {error}") from None
    given = {name: value for name, value in vars(own).items() if value is not None and value is not False}
    given |= {name: (getattr(shared, name) or []) + value for name, value in given.items() if isinstance(value, list)}
    return replace(shared, **given).options()
