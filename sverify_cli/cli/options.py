"""Arguments and options that several commands share."""

from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

from sverify_cli.cli.invocation import complete_table
from sverify_cli.errors import UsageError
from sverify_cli.formats.catalog import READABLE, WRITABLE
from sverify_cli.formats.options import ReadOptions

if TYPE_CHECKING:
    from sverify_cli.sources.guards import Guards

    InputFormat = str
    OutputFormat = str
else:
    InputFormat, OutputFormat = Literal[READABLE], Literal[("table", *WRITABLE)]

Name = Annotated[str, Argument(metavar="NAME", help="The table.", autocompletion=complete_table)]
Reference = Annotated[
    str, Argument(metavar="NAME[@V]", help="The table, or one of its versions.", autocompletion=complete_table)
]
OpColumn = Annotated[str, Option(metavar="NAME", help="The column that says whether a row is a delete or an insert.")]
Require = Annotated[
    list[str] | None,
    Option(metavar="RULE", help="Refuse if the table would break this: not_null(a), unique(a, b) or a SQL condition."),
]


@dataclass
class Reading:
    input_format: Annotated[InputFormat | None, Option(help="Default: by the file's name or content.")] = None
    delimiter: Annotated[str | None, Option(metavar="CHAR", help="The CSV separator, or 'tab'. Default: detected.")] = (
        None
    )
    encoding: Annotated[
        str | None, Option(metavar="NAME", help="For text that is not UTF-8, such as windows-1252.")
    ] = None
    null: Annotated[list[str] | None, Option(metavar="TEXT", help="Read this text as NULL. Repeats.")] = None
    types: Annotated[list[str] | None, Option("--type", metavar="COL=TYPE", help="Set a column's type. Repeats.")] = (
        None
    )
    all_text: Annotated[bool, Option("--all-text", help="Infer no types: new columns are text.")] = False
    date_format: Annotated[str | None, Option(metavar="FORMAT", help="How dates are written, such as %d/%m/%Y.")] = None
    decimal_comma: Annotated[bool, Option("--decimal-comma", help="Numbers are written like 1.234,5.")] = False
    skip_rows: Annotated[int | None, Option(metavar="N", help="Skip this many lines above the header.")] = None
    sheet: Annotated[str | None, Option(metavar="NAME", help="The sheet of an xlsx workbook.")] = None
    pad_short_rows: Annotated[bool, Option("--pad-short-rows", help="Fill rows that lack fields with NULL.")] = False
    forget: Annotated[bool, Option("--forget-options", help="Drop the read options that the source remembers.")] = False

    def options(self) -> ReadOptions:
        types = {}
        for item in self.types or ():
            # A time zone brings a second '=', as in seen=timestamp[us, tz=UTC].
            column = item[: item.rfind("=", 0, item.rfind("[") if item.endswith("]") else None) + 1]
            if not column:
                raise UsageError(f"--type {item!r}: write the column and its type, as in --type zip=string.")
            types[column[:-1]] = item[len(column) :]
        given: dict[str, Any] = {**vars(self), "types": types, "null": self.null or ()}
        return ReadOptions(**given)


@dataclass
class Guarding:
    dry_run: Annotated[bool, Option("--dry-run", help="Run every check and report, but commit nothing.")] = False
    require: Require = None
    max_delete: Annotated[
        str | None, Option(metavar="N|P%", help="Refuse to lose more rows than this; with --key, more keys.")
    ] = None
    expect_version: Annotated[int | None, Option(metavar="N", help="Refuse unless the table is at this version.")] = (
        None
    )
    if_changed: Annotated[bool, Option("--if-changed", help="Make no version if the rows would stay the same.")] = False
    idempotent: Annotated[
        bool, Option("--idempotent", help="Do nothing if --version is already committed with this input.")
    ] = False

    def guards(self, key: list[str] | None, **allowances: Any) -> "Guards":
        from sverify_cli.sources.guards import Guards

        given = {field.name: value for field in fields(self) if (value := getattr(self, field.name)) is not None}
        return Guards(**given, key=key or (), **allowances)


@dataclass
class Writing:
    path: Annotated[
        str | None,
        Option("--output", "-o", metavar="FILE", help="Write the rows to this file, atomically."),
    ] = None
    format: Annotated[
        OutputFormat | None,
        Option(help="Default: by the extension of -o, else a table on a terminal and CSV in a pipe."),
    ] = None
    null_as: Annotated[str | None, Option(metavar="TEXT", help="How CSV spells NULL. Default: an empty field.")] = None
    excel: Annotated[
        bool, Option("--excel", help="CSV for a spreadsheet: a byte-order mark, and no live formulas.")
    ] = False
