"""Options that several commands share."""

import re
import shlex
from dataclasses import dataclass, replace
from typing import Any, Literal

import typer
from typer import Option

from sverify_cli.cli.invocation import DATABASE_TABLE, repeats, switch, takes
from sverify_cli.errors import UsageError
from sverify_cli.formats.catalog import READABLE
from sverify_cli.formats.options import ReadOptions

OP_COLUMN = takes("NAME", "The column that labels each row as a delete, update or insert.", default="_op")
REQUIRE = repeats(
    "RULE", "Refuse if the table would break this: not_null(a), unique(a, b), references(a, t.b) or a SQL condition."
)
STRICT = switch("--strict", "Refuse a file that would get a notice.")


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
    rejects: str | None = takes("FILE", "Set unreadable rows aside in this file, with line and reason.")
    max_rejects: str | None = takes("N|P%", "Refuse to set aside more rows than this.")
    forget: bool = switch("--forget-options", "For a source: drop the read options that it remembers.")

    def options(self) -> ReadOptions:
        given: dict[str, Any] = {name: value for name, value in vars(self).items() if value is not None}
        # A time zone brings a second '=', as in seen=timestamp[us, tz=UTC].
        given["types"] = _pairs(self.types, r"(.*)=([^=\[\]]*(?:\[[^\[]*\])?)", "--type", "zip=string")
        given["rename"] = _pairs(self.rename, "(.*)=(.*)", "--rename", "Company=name")
        return ReadOptions(**given)


def _pairs(items: list[str] | None, pattern: str, flag: str, example: str) -> dict[str, str]:
    pairs = {}
    for item in items or ():
        if not (found := re.fullmatch(pattern, item, re.DOTALL)):
            raise UsageError(
                f"{flag} {item!r} is not a column, '=' and a value.", hint=f"Write it as {flag} {example}."
            )
        pairs[found[1]] = found[2]
    return pairs


@dataclass
class GuardedReadFlags(ReadFlags):
    """For a command that only reads. One that writes has an `--accept` of its own."""

    accept: Literal["partial"] | None = takes(None, "Read a delivery that says that it is not whole.")


@dataclass
class SideReadFlags(GuardedReadFlags):
    """The options that set rows aside are known only so that `diff` can say why it refuses them."""

    rejects: str | None = Option(None, hidden=True)
    max_rejects: str | None = Option(None, hidden=True)
    forget: bool = switch("--forget-options", "Beside a table, read the file without the table's read options.")

    def options(self) -> ReadOptions:
        if self.max_rejects is not None and self.rejects is None:
            raise UsageError("`diff` does not take --max-rejects, since it sets no row aside.", hint="Leave it out.")
        return super().options()


@dataclass
class SideOptions:
    old_options: str | None = takes("FLAGS", "Read options for A alone, as in '--skip-rows 1'.")
    new_options: str | None = takes("FLAGS", "Read options for B alone.")

    def over(self, shared: ReadFlags) -> tuple[ReadOptions, ReadOptions]:
        """Each side's own options, over those for both. Options that repeat are added to them."""
        return _over(shared, self.old_options, "--old-options"), _over(shared, self.new_options, "--new-options")


def _over(shared: ReadFlags, typed: str | None, flag: str) -> ReadOptions:
    own = vars(_parsed(typed, flag)) if typed else {}
    given = {name: value for name, value in own.items() if value is not None and value is not False}
    added: dict[str, Any] = {
        name: [*(getattr(shared, name) or ()), *value] for name, value in given.items() if isinstance(value, list)
    }
    return replace(shared, **{**given, **added}).options()


def _parsed(typed: str, flag: str) -> ReadFlags:
    parser = typer.Typer(add_completion=False)
    parser.command(add_help_option=False)(ReadFlags)
    try:
        reading: ReadFlags = typer.main.get_command(parser).main(shlex.split(typed), flag, standalone_mode=False)
    except (typer.TyperException, ValueError) as error:
        raise UsageError(f"{flag} takes read options in one argument, as in '--skip-rows 1'. {error}") from None
    return reading
