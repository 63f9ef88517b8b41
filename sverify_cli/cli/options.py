"""Options that several commands share."""

import shlex
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from typer import Option

from sverify_cli.cli.invocation import DatabaseTable
from sverify_cli.errors import UsageError
from sverify_cli.formats.catalog import READABLE
from sverify_cli.formats.options import ReadOptions

if TYPE_CHECKING:
    InputFormat = str
else:
    InputFormat = Literal[READABLE]

OpColumn = Annotated[str, Option(metavar="NAME", help="The column that says whether a row is a delete or an insert.")]
Require = Annotated[
    list[str] | None,
    Option(
        metavar="RULE",
        help="Refuse if the table would break this: not_null(a), unique(a, b), references(a, t.b) or a SQL condition.",
    ),
]
Strict = Annotated[bool, Option("--strict", help="Refuse a file that would get a notice.")]


@dataclass
class ReadFlags:
    heading = "Read options"

    input_format: Annotated[InputFormat | None, Option(help="Default: by the file's name or content.")] = None
    delimiter: Annotated[
        str | None, Option(metavar="TEXT", help="The CSV separator, of any length, or 'tab'. Default: detected.")
    ] = None
    encoding: Annotated[
        str | None, Option(metavar="NAME", help="For text that is not UTF-8, such as windows-1252.")
    ] = None
    null: Annotated[
        list[str] | None, Option(metavar="[COL=]TEXT", help="Read this text as NULL, in one column or all. Repeats.")
    ] = None
    types: Annotated[list[str] | None, Option("--type", metavar="COL=TYPE", help="Set a column's type. Repeats.")] = (
        None
    )
    all_text: Annotated[bool, Option("--all-text", help="Infer no types: new columns are text.")] = False
    date_format: Annotated[
        list[str] | None, Option(metavar="FORMAT", help="How dates are written: %d/%m/%Y, or 'excel'. Repeats.")
    ] = None
    latest_year: Annotated[int | None, Option(metavar="YYYY", help="The last year that two digits can mean.")] = None
    decimal_comma: Annotated[bool, Option("--decimal-comma", help="Numbers are written like 1.234,5.")] = False
    decimal_point: Annotated[bool, Option("--decimal-point", help="Numbers are written like 1,234.5.")] = False
    money: Annotated[
        list[str] | None, Option(metavar="COL", help="Read $1,200.50, (45.00) and 45.00- as decimals. Repeats.")
    ] = None
    percent: Annotated[list[str] | None, Option(metavar="COL", help="Read 12% as 0.12. Repeats.")] = None
    quote: Annotated[Literal["double", "none"] | None, Option(help="With none, quotes are plain text.")] = None
    escape: Annotated[
        Literal["backslash", "none"] | None, Option(help='Read \\", \\t and \\N as databases dump them.')
    ] = None
    trim: Annotated[bool, Option("--trim", help="Ignore spaces around fields.")] = False
    comment: Annotated[str | None, Option(metavar="PREFIX", help="Skip the lines that start with this.")] = None
    skip_rows: Annotated[int | None, Option(metavar="N", help="Skip this many lines above the header.")] = None
    skip_footer: Annotated[
        int | None, Option(metavar="N", help="Skip this many lines at the end. With 0, the last line is a row.")
    ] = None
    header: Annotated[bool, Option("--header", help="The first line is the header, though it looks like a row.")] = (
        False
    )
    no_header: Annotated[bool, Option("--no-header", help="The first line is a row.")] = False
    columns: Annotated[str | None, Option(metavar="A,B,C", help="Names in place of the file's, in order.")] = None
    rename: Annotated[
        list[str] | None, Option(metavar="OLD=NEW", help="Read a column, if it is there, under another name. Repeats.")
    ] = None
    drop: Annotated[list[str] | None, Option(metavar="COL", help="Leave out a column, if it is there. Repeats.")] = None
    fill_missing: Annotated[
        bool, Option("--fill-missing", help="An absent column is NULL; with --upsert it keeps its value.")
    ] = False
    records: Annotated[
        str | None, Option(metavar="PATH", help="The array of rows inside a JSON document, as in data.items.")
    ] = None
    fill_merged: Annotated[bool, Option("--fill-merged", help="Give every cell of a merged xlsx range its value.")] = (
        False
    )
    sheet: Annotated[str | None, Option(metavar="NAME", help="The sheet of an xlsx workbook.")] = None
    table: DatabaseTable = None
    query: Annotated[str | None, Option(metavar="SQL", help="A SELECT that the database runs, in its own SQL.")] = None
    pad_short_rows: Annotated[bool, Option("--pad-short-rows", help="Fill rows that lack fields with NULL.")] = False
    rejects: Annotated[
        str | None, Option(metavar="FILE", help="Set unreadable rows aside in this file, with line and reason.")
    ] = None
    max_rejects: Annotated[str | None, Option(metavar="N|P%", help="Refuse to set aside more rows than this.")] = None
    forget: Annotated[bool, Option("--forget-options", help="Drop the read options that the source remembers.")] = False

    def options(self) -> ReadOptions:
        types = {}
        for item in self.types or ():
            # A time zone brings a second '=', as in seen=timestamp[us, tz=UTC].
            column = item[: item.rfind("=", 0, item.rfind("[") if item.endswith("]") else None) + 1]
            if not column:
                raise UsageError(
                    f"--type {item!r} names no column.", hint="Write the column and its type, as in --type zip=string."
                )
            types[column[:-1]] = item[len(column) :]
        rename = {}
        for item in self.rename or ():
            old, equals, rename[old] = item.rpartition("=")
            if not equals:
                raise UsageError(
                    f"--rename {item!r} has no new name.",
                    hint="Write the file's name and ours, as in --rename Company=name.",
                )
        given: dict[str, Any] = {name: value for name, value in vars(self).items() if value is not None}
        given.update(types=types, rename=rename)
        return ReadOptions(**given)


@dataclass
class GuardedReadFlags(ReadFlags):
    """For a command that only reads. One that writes has an `--accept` of its own."""

    accept: Annotated[
        list[str] | None, Option(metavar="GUARD", help="Read a file that the guard partial or cut refuses. Repeats.")
    ] = None


@dataclass
class SideReadFlags(GuardedReadFlags):
    """The options that set rows aside are known only so that `diff` can say why it refuses them."""

    rejects: Annotated[str | None, Option(hidden=True)] = None
    max_rejects: Annotated[str | None, Option(hidden=True)] = None
    forget: Annotated[
        bool, Option("--forget-options", help="Beside a table, read the file without the table's read options.")
    ] = False

    def options(self) -> ReadOptions:
        if self.max_rejects is not None and self.rejects is None:
            raise UsageError("`diff` does not take --max-rejects, since it sets no row aside.", hint="Leave it out.")
        return super().options()


@dataclass
class SideOptions:
    old_options: Annotated[
        str | None, Option(metavar="FLAGS", help="Read options for A alone, as in '--skip-rows 1'.")
    ] = None
    new_options: Annotated[str | None, Option(metavar="FLAGS", help="Read options for B alone.")] = None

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
