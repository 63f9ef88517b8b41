"""Commands that write a source, or its standing settings."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from sverify_cli.cli.main import Invocation, argument, repeats, switch, takes
from sverify_cli.cli.options import OBJECT, OP_COLUMN, SKIP_UNSUPPORTED, ReadFlags
from sverify_cli.cli.output import aligned
from sverify_cli.errors import UsageError, listed
from sverify_cli.events import notice
from sverify_cli.operations.settings import GUARD_NAMES, Guards
from sverify_cli.words import Policy

if TYPE_CHECKING:
    from sverify_cli.operations.write.write import WriteResult

NAME = argument("NAME", "The table.", is_table=True)
FILES = argument(
    "FILE...",
    "CSV, TSV, JSON, JSON Lines, Parquet, Arrow or xlsx; a directory, zip or tar of them; a table in a database or a "
    "lake; '-' for stdin.",
)
VERSION = takes("N", "The new version. Default: the current one plus 1.")
MESSAGE = takes("TEXT", "A message for the log.", "--message", "-m")
ON_VIOLATION = takes(None, "What a view does with rows that break its `requires`, unless its SQL says.")
MAX_DELETE = takes("N|P%", "Refuse to lose more rows than this; with a key, more keys.")
MAX_UPDATE = takes("N|P%", "Refuse to change more rows than this under their key.")
PARTITION = repeats("COLS", "Replace only the rows whose values here occur in the delivery.")
ANY_ORDER = switch("--any-order", "The rows' order need not be kept, so a shuffled file costs only its change.")
ALLOW_NEW_COLUMNS = switch("--allow-new-columns", "Accept added columns and nested keys, and no other change.")
_RULES = "not_null(a), unique(a, b), references(a, t.b) or a SQL condition"


@dataclass
class Conditions:
    """Those that any delivery can be given, and that can be standing."""

    key: list[str] = repeats("COLS", "The columns that identify a row, and so may not repeat.")
    require: list[str] = repeats("RULE", f"Refuse if the table would break this: {_RULES}.")
    max_delete: str | None = MAX_DELETE
    max_update: str | None = MAX_UPDATE
    accept: list[str] = repeats("GUARD", f"Take a delivery that this guard refuses: {', '.join(GUARD_NAMES)}. Repeats.")
    strict: bool = switch("--strict", "Refuse a file that would get a notice.")


@dataclass
class ChangeGuards(Conditions):
    dry_run: bool = switch("--dry-run", "Run every check and report, but commit nothing.")
    expect_version: int | None = takes("N", "Refuse unless the table is at this version.")
    if_changed: bool = switch("--if-changed", "Make no version if the rows would stay the same.")
    idempotent: bool = switch("--idempotent", "Do nothing if --version is already committed with this input.")
    allow_empty: bool = switch("--allow-empty", "Accept an empty file.")
    allow_new_columns: bool = ALLOW_NEW_COLUMNS


@dataclass
class ReplaceGuards(ChangeGuards):
    allow_schema_change: bool = switch("--allow-schema-change", "Accept other columns or types.")
    partition: list[str] = PARTITION
    where: str | None = takes("COND", "Replace only the rows that meet this, as all delivered ones must.")
    any_order: bool = ANY_ORDER


@dataclass
class ForTheLog:
    message: str | None = MESSAGE
    time: str | None = takes("WHEN", "When these rows came to hold, in ISO 8601, for a backfill. Default: now.")


def _keywords(guarding: Conditions, noted: ForTheLog, reading: ReadFlags) -> dict[str, Any]:
    return vars(noted) | {"guards": Guards(**vars(guarding)), "options": reading.options()}


def _report(app: Invocation, result: "WriteResult") -> None:
    if result.schema_change:
        notice(f"the schema of {result.name} changes: {result.schema_change}.")
    app.output.summary(result, str(result))


def init(
    app: Invocation,
    guarding: Conditions,
    noted: ForTheLog,
    reading: ReadFlags,
    name: str = argument("NAME", "Letters, digits, '_' and '-'."),
    files: list[str] = FILES,
    version: str = takes("N", "The first version.", default="0"),
    on_violation: Policy | None = ON_VIOLATION,
) -> None:
    """Create a source from a file, or from several as one table.

    Types are inferred once, from every row, and only where nothing is lost. The source remembers them
    and the read options, and keeps --key, --require and the limits as standing settings.

    Example:
      sverify-cli source init orders orders.csv --type zip=string
    """
    keywords = _keywords(guarding, noted, reading)
    _report(app, app.project.init(name, files, version=version, on_violation=on_violation, **keywords))


@dataclass
class BatchOptions:
    insert: list[str] = repeats("FILE", "Rows to insert. Repeats, as do the next four.")
    delete: list[str] = repeats("FILE", "Rows to delete; with a key, their keys suffice.")
    upsert: list[str] = repeats("FILE", "Rows that replace the row of their key, or are new.")
    insert_row: list[str] = repeats("CSV", "One row to insert, in column order.")
    delete_row: list[str] = repeats("CSV", "One row to delete, in column order.")
    op_column: str = OP_COLUMN


def apply(
    app: Invocation,
    batch: BatchOptions,
    guarding: ChangeGuards,
    noted: ForTheLog,
    reading: ReadFlags,
    name: str = NAME,
    changes: list[str] = argument("[CHANGES]...", "What `changes` writes, in any format."),
    version: str | None = VERSION,
) -> None:
    """Insert and delete rows, as one version.

    Each deleted row removes one copy, and must be in the table before the batch. --upsert goes by --key, or else by
    the standing key.

    Example:
      sverify-cli apply orders --insert-row 3,50 --delete-row 1,30
      sverify-cli apply orders --key id --upsert fixes.csv
    """
    keywords = _keywords(guarding, noted, reading) | vars(batch)
    _report(app, app.project.apply(name, *changes, version=version, **keywords))


def replace(
    app: Invocation,
    guarding: ReplaceGuards,
    noted: ForTheLog,
    reading: ReadFlags,
    name: str = NAME,
    files: list[str] = FILES,
    version: str | None = VERSION,
    create: bool = switch("--create", "Create the source if it is missing, as `source init` does."),
    on_violation: Policy | None = ON_VIOLATION,
) -> None:
    """Swap a source's rows for those of a file.

    By default it refuses other columns or types, an empty file, and a delivery that is unlike the source.

    Example:
      sverify-cli replace orders tonight.csv --if-changed --key id --max-delete 5%
      sverify-cli replace orders 2026-03-03.csv --partition day
    """
    flags = _keywords(guarding, noted, reading)
    _report(app, app.project.replace(name, files, version=version, create=create, on_violation=on_violation, **flags))


def restore(
    app: Invocation,
    reference: str = argument("NAME@V", "The version to bring back.", is_table=True),
    version: str | None = VERSION,
    message: str | None = MESSAGE,
    max_delete: str | None = MAX_DELETE,
    max_update: str | None = MAX_UPDATE,
) -> None:
    """Make an earlier version's rows the next version.

    Example:
      sverify-cli restore orders@3
    """
    limits = {"max_delete": max_delete, "max_update": max_update}
    _report(app, app.project.restore(reference, version=version, message=message, **limits))


def drop(app: Invocation, name: str = NAME, yes: bool = switch("--yes", "Required, since nothing prompts.")) -> None:
    """Remove a source or a view, with its history.

    Example:
      sverify-cli source drop orders --yes
    """
    if not yes:
        readers = app.project.readers(name)
        orphaned = f", and leaves {listed(readers)} without an input" if readers else ""
        raise UsageError(f"this removes {name} and all its versions for good{orphaned}.", hint="Add --yes to do it.")
    result = {"name": name, "status": "dropped", "views_without_input": app.project.drop(name)}
    app.output.summary(result, f"{name}: dropped")


@dataclass
class SettingFlags(Conditions):
    partition: list[str] = PARTITION
    any_order: bool = ANY_ORDER
    allow_new_columns: bool = ALLOW_NEW_COLUMNS
    require_contract: str | None = takes("FILE", "Refuse if the table would break what this contract now promises.")
    object: str | None = OBJECT
    skip_unsupported: bool = SKIP_UNSUPPORTED
    unset: list[str] = repeats("SETTING", "First take this one away, as in max-delete, or all. Repeats.")


def set_(app: Invocation, flags: SettingFlags, name: str = NAME) -> None:
    """Store settings that hold for every later write.

    They are checked on the current rows, and make no version. Each --require adds to the rules already stored.

    Example:
      sverify-cli source set orders --key id --max-delete 5% --require 'amount >= 0'
      sverify-cli source set orders --unset max-delete
    """
    settings = app.project.set(name, **vars(flags))
    lines = aligned([[(setting, "dim"), text] for setting, text in settings.in_words()])
    title = f"{name} has these standing settings:" if lines else f"{name} has no standing settings"
    app.output.summary({"name": name, "settings": settings}, [[title], *lines])
