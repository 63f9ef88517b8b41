"""`push` and `pull`."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from sverify_cli.cli.invocation import Invocation, complete_table
from sverify_cli.cli.text import Line

if TYPE_CHECKING:
    from sverify_cli.operations.sync.comparison import SyncResult

RemoteName = Annotated[
    str | None, Argument(metavar="[REMOTE]", help="A directory or an s3:// URL. Default: the one last used.")
]
DryRun = Annotated[bool, Option("--dry-run", help="Report, but change nothing.")]


def push(
    app: Invocation,
    remote: RemoteName = None,
    prune: Annotated[
        bool, Option("--prune", help="Also remove there what was dropped here or removed by gc. It is gone for good.")
    ] = False,
    dry_run: DryRun = False,
) -> None:
    """Send a remote what it lacks.

    All of it becomes visible at once. Exits 3, and changes nothing, if both sides have written to one table.

    Example:
      sverify-cli push s3://acme/tables
      sverify-cli push --prune
    """
    result = app.project.push(remote, prune=prune, dry_run=dry_run)
    removal = f", and {'remove' if dry_run else 'removed'} {result.removed_files:,} file(s)" if prune else ""
    _report(app, result, f"{'Would send' if dry_run else 'Sent'} {_amount(result)} to {result.remote}{removal}")


def pull(
    app: Invocation,
    remote: RemoteName = None,
    theirs: Annotated[
        list[str] | None,
        Option(
            metavar="NAME",
            help="Take this table as the remote has it, and keep ours as NAME_ours. Repeatable.",
            autocompletion=complete_table,
        ),
    ] = None,
    dry_run: DryRun = False,
) -> None:
    """Fetch from a remote what the project lacks.

    It starts a project where there is none. All of it becomes visible at once. Exits 3, and changes nothing, if both
    sides have written to one table.

    Example:
      sverify-cli pull s3://acme/tables
      sverify-cli pull --theirs orders
    """
    result = app.project.pull(remote, theirs=theirs or (), dry_run=dry_run)
    _report(app, result, f"{'Would fetch' if dry_run else 'Fetched'} {_amount(result)} from {result.remote}")


def _amount(result: "SyncResult") -> str:
    return f"{result.files:,} file(s), {result.bytes:,} bytes"


def _report(app: Invocation, result: "SyncResult", total: str) -> None:
    lines: list[Line] = [[f"{table.name}: {table.summary}"] for table in result.tables]
    app.output.summary(asdict(result), [*lines, [f"{total} (push {result.push})."]])
