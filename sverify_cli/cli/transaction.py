"""`transaction`: running any command so that all of its writes commit, or none."""

import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Annotated

from typer import Argument

from sverify_cli.cli.invocation import Invocation, switch, takes
from sverify_cli.cli.output import Facts, Line, attributes, lines_of, print_lines
from sverify_cli.errors import SverifyError, UsageError

if TYPE_CHECKING:
    from sverify_cli.operations.transaction import TransactionResult

REPORT_FILE = takes("FILE", "Write what breaks and what changes, with sample rows, to .md or .html.", "--report")

_FROM_A_TERMINAL = (signal.SIGINT, signal.SIGQUIT)
_PASSED_ON = (*_FROM_A_TERMINAL, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)


class _CommandFailed(SverifyError):
    code = "command-failed"

    def __init__(self, program: str, status: int) -> None:
        super().__init__(f"{program} ended with status {status}.")
        self.exit_status = status


def transaction(
    app: Invocation,
    command: Annotated[list[str], Argument(metavar="-- COMMAND...", help="Any program, with its arguments.")],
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
        app.output.result(facts_of(staged.result), [])
    elif not app.output.is_quiet or status:
        with suppress(OSError):  # The outcome stands whether or not anyone hears of it.
            print_lines(page_of(staged.result, with_rows=dry_run and not report), sys.stderr)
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
            raise UsageError(
                f"cannot run {command[0]!r}: {error.strerror}.",
                "cannot-run",
                hint="Give a program and its arguments. For a line of shell, write: -- sh -ec '...'",
            ) from None
        for number in early:
            child.send_signal(number)
        status = child.wait()
    return status if status >= 0 else 128 - status


def _is_in_foreground() -> bool:
    with suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:  # noqa: PTH123
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False


def facts_of(result: "TransactionResult") -> Facts:
    return attributes(result, "ok", "committed", "dry_run", "tables", "failures")


def page_of(result: "TransactionResult", *, with_rows: bool) -> Iterator[Line]:
    yield [(result.summary, "bold" if result.ok else "bold red")]
    # In a real run each command has just printed its own error, and only the last says why this has ended.
    for failure in result.failures if result.dry_run else result.failures[-1:] if not result.ok else ():
        first, *rest = lines_of(failure.message)
        yield from ([("  breaks: " if result.dry_run else "  ", "red"), *first], *(["    ", *line] for line in rest))
    if result.committed or result.dry_run:
        yield from ([f"  {table.name}: {table.summary}"] for table in result.tables)
    for report in result._details if with_rows else ():
        from shutil import get_terminal_size

        from sverify_cli.cli.drawing import draw

        yield []
        yield [(report.title, "bold")]
        yield from ([f"{label}: {text}"] for label, text in report.details.items())
        yield from draw(report, get_terminal_size().columns, advice="--report FILE.html has more")
