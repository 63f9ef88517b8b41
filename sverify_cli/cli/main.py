"""Running one command, and turning any failure into a message and an exit status."""

import io
import os
import sys
from collections.abc import Sequence
from contextlib import suppress

import typer

from sverify_cli import events
from sverify_cli.cli.commands import PROGRAM, build
from sverify_cli.cli.output import Output
from sverify_cli.errors import SverifyError, UsageError


def main(arguments: Sequence[str]) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    # A guess, for a usage error that comes before the options are parsed.
    output = Output(as_json="--json" in arguments)
    previous = events.listen(output)
    try:
        status = _run(arguments or ["--help"], output)
        output.finish(status)
        return status if arguments else UsageError.exit_status
    except Exception as error:
        if os.environ.get("SVERIFY_DEBUG") == "1":
            import traceback

            traceback.print_exc()
        failure = _as_failure(error, has_committed=bool(output.commits))
        output.fail(failure)
        if "SVERIFY_TRANSACTION" in os.environ:
            from sverify_cli.operations.transaction import note_failure

            note_failure([PROGRAM, *arguments], failure)
        return failure.exit_status
    finally:
        events.listen(previous)
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError, AttributeError):
                stream.flush()


def _run(arguments: Sequence[str], output: Output) -> int:
    try:
        return int(build(PROGRAM).main(arguments, PROGRAM, standalone_mode=False, obj=output) or 0)
    except SystemExit as stop:
        return int(stop.code or 0)


def _as_failure(error: Exception, *, has_committed: bool) -> SverifyError:
    if isinstance(error, SverifyError):
        return error
    if isinstance(error, typer.TyperException):
        context = getattr(error, "ctx", None)
        said = error.format_message()
        stop = "" if said.endswith((".", "?")) else "."
        return UsageError(f"{said}{stop}", hint=f"See `{context.command_path if context else PROGRAM} --help`.")
    if isinstance(error, OSError):
        where = f"{error.filename}: " if error.filename else ""
        advice = "Check the disk's space and permissions" + ("" if has_committed else ", then retry")
        return SverifyError(f"{where}{error.strerror or error}.", "io-error", hint=f"{advice}.")
    if isinstance(error, MemoryError):
        return SverifyError("out of memory.", "out-of-memory", hint="Free some, or split the input.")
    return SverifyError(
        f"unexpected {type(error).__name__}: {error}.",
        "bug",
        hint="This is a bug: report the traceback of SVERIFY_DEBUG=1.",
    )
