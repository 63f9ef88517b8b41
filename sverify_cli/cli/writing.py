"""Commands that write a source."""

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from sverify_cli.cli.invocation import Invocation, Name, complete_table
from sverify_cli.cli.options import OpColumn, ReadFlags, Require, Strict
from sverify_cli.errors import UsageError, listed
from sverify_cli.events import notice
from sverify_cli.operations.settings import GUARD_NAMES, Guards
from sverify_cli.words import Policy

if TYPE_CHECKING:
    from sverify_cli.operations.write.write import WriteResult

Files = Annotated[
    list[str],
    Argument(
        metavar="FILE...",
        help="CSV, TSV, JSON, JSON Lines, Parquet, Arrow or xlsx; a directory, zip or tar of them; a table in a "
        "database or a lake; '-' for stdin.",
    ),
]
Version = Annotated[str | None, Option(metavar="N", help="The new version. Default: the current one plus 1.")]
Message = Annotated[str | None, Option("--message", "-m", metavar="TEXT", help="A message for the log.")]
OnViolation = Annotated[
    Policy | None, Option(help="What a view does with rows that break its `requires`, unless its SQL says.")
]
MaxDelete = Annotated[
    str | None, Option(metavar="N|P%", help="Refuse to lose more rows than this; with a key, more keys.")
]
MaxUpdate = Annotated[str | None, Option(metavar="N|P%", help="Refuse to change more rows than this under their key.")]
Accept = Annotated[
    list[str] | None,
    Option(metavar="GUARD", help=f"Take a delivery that this guard refuses: {', '.join(GUARD_NAMES)}. Repeats."),
]
AcceptPartial = Annotated[
    list[str] | None, Option(metavar="GUARD", help="With `partial`: take a delivery that says that it is not whole.")
]
Partition = Annotated[
    list[str] | None, Option(metavar="COLS", help="Replace only the rows whose values here occur in the delivery.")
]
AnyOrder = Annotated[
    bool, Option("--any-order", help="The rows' order need not be kept, so a shuffled file costs only its change.")
]
AllowNewColumns = Annotated[
    bool, Option("--allow-new-columns", help="Accept added columns and nested keys, and no other change.")
]


@dataclass
class Guarding:
    dry_run: Annotated[bool, Option("--dry-run", help="Run every check and report, but commit nothing.")] = False
    require: Require = None
    max_delete: MaxDelete = None
    max_update: MaxUpdate = None
    expect_version: Annotated[int | None, Option(metavar="N", help="Refuse unless the table is at this version.")] = (
        None
    )
    if_changed: Annotated[bool, Option("--if-changed", help="Make no version if the rows would stay the same.")] = False
    idempotent: Annotated[
        bool, Option("--idempotent", help="Do nothing if --version is already committed with this input.")
    ] = False
    allow_new_columns: AllowNewColumns = False
    strict: Strict = False


@dataclass
class ForTheLog:
    message: Message = None
    time: Annotated[
        str | None,
        Option(metavar="WHEN", help="When these rows came to hold, in ISO 8601, for a backfill. Default: now."),
    ] = None


@dataclass
class FirstGuards:
    key: Annotated[list[str] | None, Option(metavar="COLS", help="The columns that identify a row.")] = None
    require: Require = None
    max_delete: MaxDelete = None
    max_update: MaxUpdate = None
    accept: AcceptPartial = None
    strict: Strict = False


def given(*bundles: Any) -> dict[str, Any]:
    """The flags of these bundles that have a value, as keywords."""
    return {name: value for bundle in bundles for name, value in vars(bundle).items() if value is not None}


def init(
    app: Invocation,
    name: Annotated[str, Argument(metavar="NAME", help="Letters, digits, '_' and '-'.")],
    files: Files,
    guarding: FirstGuards,
    noted: ForTheLog,
    reading: ReadFlags,
    version: Annotated[str, Option(metavar="N", help="The first version.")] = "0",
    on_violation: OnViolation = None,
) -> None:
    """Create a source from a file, or from several as one table.

    Types are inferred once, from every row, and only where nothing is lost. The source remembers them
    and the read options, and keeps --key, --require and the limits as standing settings.

    Example:
      sverify-cli source init orders orders.csv --type zip=string
    """
    guards, options = Guards(**given(guarding)), reading.options()
    result = app.project.init(
        name, files, version=version, on_violation=on_violation, guards=guards, options=options, **given(noted)
    )
    _report(app, result)


@dataclass
class BatchOptions:
    insert: Annotated[
        list[str] | None, Option(metavar="FILE", help="Rows to insert. Repeats, as do the next four.")
    ] = None
    delete: Annotated[
        list[str] | None, Option(metavar="FILE", help="Rows to delete; with a key, their keys suffice.")
    ] = None
    upsert: Annotated[
        list[str] | None, Option(metavar="FILE", help="Rows that replace the row of their key, or are new.")
    ] = None
    insert_row: Annotated[list[str] | None, Option(metavar="CSV", help="One row to insert, in column order.")] = None
    delete_row: Annotated[list[str] | None, Option(metavar="CSV", help="One row to delete, in column order.")] = None
    op_column: OpColumn = "_op"


def apply(
    app: Invocation,
    name: Name,
    batch: BatchOptions,
    guarding: Guarding,
    noted: ForTheLog,
    reading: ReadFlags,
    changes: Annotated[
        list[str] | None, Argument(metavar="[CHANGES]...", help="What `changes` writes, in any format.")
    ] = None,
    key: Annotated[
        list[str] | None,
        Option(metavar="COLS", help="The columns that identify a row. With --upsert, by default the standing key."),
    ] = None,
    accept: AcceptPartial = None,
    allow_empty: Annotated[bool, Option("--allow-empty", help="Take zero bytes as a batch of no rows.")] = False,
    version: Version = None,
) -> None:
    """Insert and delete rows, as one version.

    Each deleted row removes one copy, and must be in the table before the batch.

    Example:
      sverify-cli apply orders --insert-row 3,50 --delete-row 1,30
      sverify-cli apply orders --key id --upsert fixes.csv
    """
    guards = Guards(key=key or (), accept=accept or (), allow_empty=allow_empty, **given(guarding))
    result = app.project.apply(
        name, *changes or (), version=version, guards=guards, options=reading.options(), **given(batch, noted)
    )
    _report(app, result)


@dataclass
class DeliveryGuards:
    key: Annotated[
        list[str] | None, Option(metavar="COLS", help="The columns that identify a row. Default: the standing key.")
    ] = None
    allow_schema_change: Annotated[bool, Option("--allow-schema-change", help="Accept other columns or types.")] = False
    partition: Partition = None
    where: Annotated[
        str | None, Option(metavar="COND", help="Replace only the rows that meet this, as all delivered ones must.")
    ] = None
    allow_empty: Annotated[bool, Option("--allow-empty", help="Accept a file with no rows.")] = False
    accept: Accept = None
    any_order: AnyOrder = False


def replace(
    app: Invocation,
    name: Name,
    files: Files,
    delivery: DeliveryGuards,
    guarding: Guarding,
    noted: ForTheLog,
    reading: ReadFlags,
    version: Version = None,
    create: Annotated[
        bool, Option("--create", help="Create the source if it is missing, as `source init` does.")
    ] = False,
    on_violation: OnViolation = None,
) -> None:
    """Swap a source's rows for those of a file.

    By default it refuses other columns or types, an empty file, and a delivery that is unlike the source.

    Example:
      sverify-cli replace orders tonight.csv --if-changed --key id --max-delete 5%
      sverify-cli replace orders 2026-03-03.csv --partition day
    """
    guards, options = Guards(**given(delivery, guarding)), reading.options()
    result = app.project.replace(
        name,
        files,
        version=version,
        create=create,
        on_violation=on_violation,
        guards=guards,
        options=options,
        **given(noted),
    )
    _report(app, result)


def restore(
    app: Invocation,
    reference: Annotated[
        str, Argument(metavar="NAME@V", help="The version to bring back.", autocompletion=complete_table)
    ],
    version: Version = None,
    message: Message = None,
    max_delete: MaxDelete = None,
    max_update: MaxUpdate = None,
) -> None:
    """Make an earlier version's rows the next version.

    Example:
      sverify-cli restore orders@3
    """
    result = app.project.restore(
        reference, version=version, message=message, max_delete=max_delete, max_update=max_update
    )
    _report(app, result)


def drop(
    app: Invocation, name: Name, yes: Annotated[bool, Option("--yes", help="Required, since nothing prompts.")] = False
) -> None:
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


def _report(app: Invocation, result: "WriteResult") -> None:
    if result.schema_change:
        notice(f"the schema of {result.name} changes: {result.schema_change}.")
    app.output.summary(asdict(result), str(result))
