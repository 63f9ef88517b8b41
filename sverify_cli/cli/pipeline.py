"""The commands that write many tables, and can show first what they would do: `transaction` and `refresh`."""

import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sverify_cli.cli.main import Invocation, argument, repeats, switch, takes
from sverify_cli.cli.output import Line, attributes, labelled, print_lines
from sverify_cli.cli.rows_out import RowsOut, Writing
from sverify_cli.errors import Refused, SverifyError, UsageError

if TYPE_CHECKING:
    from sverify_cli.operations.transaction import TransactionResult

REPORT_FILE = takes("FILE", "Write what breaks and what changes, with sample rows, to .md or .html.", "--report")

_FACTS = ("ok", "committed", "dry_run", "tables", "failures")
_FROM_A_TERMINAL = (signal.SIGINT, signal.SIGQUIT)
_PASSED_ON = (*_FROM_A_TERMINAL, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)


class _CommandFailed(SverifyError):
    code = "command-failed"

    def __init__(self, program: str, status: int) -> None:
        super().__init__(f"{program} ended with status {status}.")
        self.exit_status = status


def transaction(
    app: Invocation,
    command: list[str] = argument("-- COMMAND...", "Any program, with its arguments."),
    message: str | None = takes("TEXT", "The message of each new version that has none.", "--message", "-m"),
    dry_run: bool = switch("--dry-run", "Commit nothing, and show what would change."),
    report: str | None = REPORT_FILE,
) -> int:
    """Run a command, and commit all of its writes or none.

    Each sverify-cli call inside sees its own writes, which nobody else does until the command exits 0. If it fails,
    nothing is committed, its status is passed on, and the files of -o are put back. The summary goes to stderr. With
    --json, stdout has only that object, and the command's stdout goes to stderr.

    Example:
      sverify-cli transaction -m 'night of 3 March' -- make nightly
      sverify-cli transaction --dry-run --report plan.md -- make nightly
    """
    status, staged = 0, None
    try:
        with app.project.transaction(message=message, dry_run=dry_run, report=report) as staged:
            variables = staged.environment
            if app.directory is not None:
                variables["SVERIFY_PROJECT"] = str(staged.directory)
            if ended := _run(command, variables, keeps_off_stdout=app.output.as_json):
                raise _CommandFailed(command[0], ended)
    except SverifyError as error:
        if staged is None or not (isinstance(error, _CommandFailed) or (dry_run and error.code == "rule-broken")):
            raise
        status = error.exit_status
    assert staged is not None
    if app.output.as_json:
        app.output.result(attributes(staged.result, *_FACTS), [])
    elif not app.output.is_quiet or status:
        with suppress(OSError):  # The outcome stands whether or not anyone hears of it.
            print_lines(_page(staged.result, with_rows=dry_run and not report), sys.stderr)
    return status


def _run(command: Sequence[str], variables: Mapping[str, str], *, keeps_off_stdout: bool) -> int:
    """Gives its status as a shell would. It has our streams and descriptors, and gets the signals that we get."""
    child: subprocess.Popen[bytes] | None = None
    early: list[int] = []

    def pass_on(number: int, frame: object) -> None:
        if child is None:
            early.append(number)
        elif number not in _FROM_A_TERMINAL or not _is_in_foreground():  # A terminal sends those to both of us.
            child.send_signal(number)

    with ExitStack() as restoring:
        for each in _PASSED_ON:
            if signal.getsignal(each) is not signal.SIG_IGN:  # As under nohup, which must hold for the command too.
                restoring.callback(signal.signal, each, signal.signal(each, pass_on))
        try:
            child = subprocess.Popen(command, env=variables, close_fds=False, stdout=2 if keeps_off_stdout else None)
        except OSError as error:
            hint = "Give a program and its arguments. For a line of shell, write: -- sh -ec '...'"
            raise UsageError(f"cannot run {command[0]!r}: {error.strerror}.", "cannot-run", hint=hint) from None
        for number in early:
            child.send_signal(number)
        status = child.wait()
    return status if status >= 0 else 128 - status


def _is_in_foreground() -> bool:
    with suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:  # noqa: PTH123
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False


def _page(result: "TransactionResult", *, with_rows: bool) -> Iterator[Line]:
    yield [(result.summary, "bold" if result.ok else "bold red")]
    # In a real run each command has just printed its own error, and only the last says why this has ended.
    for failure in result.failures if result.dry_run else result.failures[-1:] if not result.ok else ():
        yield from labelled(("  breaks: " if result.dry_run else "  ", "red"), failure.message, indent="    ")
    if result.committed or result.dry_run:
        yield from ([f"  {table.name}: {table.summary}"] for table in result.tables)
    for report in result._details if with_rows else ():
        from shutil import get_terminal_size

        from sverify_cli.cli.drawing import draw

        yield []
        yield [(report.title, "bold")]
        yield from ([f"{label}: {text}"] for label, text in report.details.items())
        yield from draw(report, get_terminal_size().columns, advice="--report FILE.html has more")


def refresh(
    app: Invocation,
    writing: Writing,
    views: list[str] = argument(
        "[VIEW]...", "An SQL file, after which its view is named; a directory of them; or a view's name. Default: all."
    ),
    audit: bool = switch("--audit", "Compare with a recomputation first. Exit 4 if they differ."),
    full: bool = switch("--full", "Recompute instead of updating from the change."),
    force: bool = switch("--force", "Recompute even if a source was rolled back."),
    accept: list[str] = repeats("engine", "Accept that DuckDB gives other rows than DataFusion did."),
    exit_code: bool = switch("--exit-code", "Exit 1 if a view is held or has rows in quarantine."),
    dry_run: bool = switch("--dry-run", "Show what would change, downstream too. Exit 3 if a view would break."),
    report: str | None = REPORT_FILE,
) -> int:
    """Bring views up to their inputs' current versions.

    Each view's file is read again, and the views that it reads come first. Where a query allows it, the view is
    updated from its inputs' change. -o writes the rows of one view, which must be named.

    Example:
      sverify-cli refresh big_orders.sql -o big_orders.parquet
      sverify-cli refresh
      sverify-cli refresh views/ --dry-run --report plan.md
    """
    flags: dict[str, Any] = {"audit": audit, "full": full, "force": force, "accept": accept}
    if dry_run:
        if any(vars(writing).values()) or exit_code:
            raise UsageError("--dry-run takes neither -o nor --exit-code.", hint="For a file, use --report FILE.")
        result = app.project.preview(*views, report=report, **flags)
        tell = app.output.summary if result.ok else app.output.result
        tell(attributes(result, *_FACTS), _page(result, with_rows=not report))
        return 0 if result.ok else Refused.exit_status
    if report:
        raise UsageError("--report needs --dry-run.", hint="Add it, or refresh inside `transaction --report`.")
    if writing.path and (len(views) != 1 or Path(views[0]).is_dir()):
        raise UsageError("-o takes the rows of one view.", hint="For several, use `snapshot -o` after the refresh.")
    if writing.path is None and any(vars(writing).values()):
        raise UsageError("--format, --null-as and --excel describe the file of -o.", hint="Add -o FILE.")
    out = RowsOut(writing, app.output) if writing.path else None
    is_silent = app.output.as_json or app.output.is_quiet or (out and out.place.is_stream)
    reports = []
    for done in app.project.refreshing(*views, **flags):
        reports.append(done)
        app.output.page([] if is_silent else str(done))
    facts = {"views": reports}
    if out and (last := reports[-1]).version is None:
        problem = f"{last.name} is held before its first version, so it has no rows for -o."
        raise Refused(problem, "held", hint="Mend its input.")
    if out and last.status != "held":
        out.write(app.project.snapshot(f"{last.name}@{last.version}"), facts)
    if not (out and out.in_json and last.status != "held"):
        app.output.summary(facts, [])
    return int(exit_code and any(done.has_violations for done in reports))
