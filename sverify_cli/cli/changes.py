"""The `changes` command."""

import sys
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from typer import Option

from sverify_cli.cli.arguments import Reference
from sverify_cli.cli.diff import Comparing
from sverify_cli.cli.invocation import Invocation
from sverify_cli.cli.options import Writing
from sverify_cli.errors import UsageError
from sverify_cli.events import notice
from sverify_cli.locations.locate import STANDARD_STREAM, locate

if TYPE_CHECKING:
    from sverify_cli.cli.rows_out import RowsOut
    from sverify_cli.operations.change_set import ChangeSet


@dataclass
class Span:
    since: Annotated[
        str | None, Option(metavar="V", help="A version, 'previous', a date, or 'start' for every row as an insert.")
    ] = None
    until: Annotated[str | None, Option(metavar="V", help="Refuse unless this is the version being read.")] = None
    since_contract: Annotated[
        str | None, Option(metavar="LOCATION", help="Start from the version that this contract records.")
    ] = None
    or_start: Annotated[
        bool, Option("--or-start", help="If that contract is missing or empty, start from no rows.")
    ] = False
    cursor_out: Annotated[
        str | None, Option(metavar="FILE", help="Also write a contract for the version read, to hand back next time.")
    ] = None


def changes(
    app: Invocation,
    reference: Reference,
    span: Span,
    writing: Writing,
    comparing: Comparing,
    exit_code: Annotated[bool, Option("--exit-code", help="Exit 1 if any row or the schema differs.")] = False,
) -> int:
    """Print the rows that differ between two versions.

    The change is net: a row that was inserted and deleted again is absent. Deletes come first. The formats
    for people pair rows by the standing key; those for programs only under --key.

    Example:
      sverify-cli changes orders --since 0 --key id
      sverify-cli changes orders --since-contract cursor.json --or-start -o delta.csv
    """
    from sverify_cli.cli.changes_out import ChangesOut

    out = ChangesOut(writing, app.output, stat=comparing.stat)
    if span.cursor_out:
        _require_apart(span.cursor_out, out, app)
    result = app.project.changes(
        reference,
        span.since,
        until=span.until,
        since_contract=span.since_contract,
        or_start=span.or_start,
        key=comparing.key or (),
        **comparing.keywords(),
    )
    if span.cursor_out:
        result.check_cursor_file(span.cursor_out)
    if out.is_for_people:
        result = result.for_people()
    facts = {name: getattr(result, name) for name in ("name", "since", "until", "mode")}
    # Scripts pick the lines of an unpaired table by their sign.
    out.send_change(result, facts, _summary(result), pipes_lines=not result.key)
    if span.cursor_out:
        sys.stdout.flush()  # The cursor must not move before the rows are out.
        result.save_cursor(span.cursor_out)
        if comparing.stat and result.change:
            notice(f"the cursor has moved past {len(result.change):,} changed row(s) that --stat did not print.")
    return int(exit_code and result.differs)


def _require_apart(cursor_out: str, out: "RowsOut", app: Invocation) -> None:
    if locate(cursor_out).is_same(out.place) or (cursor_out == STANDARD_STREAM and app.output.as_json):
        raise UsageError("--cursor-out would write where this command's own output goes. Give it a file of its own.")
    app.output.is_quiet |= cursor_out == STANDARD_STREAM


def _summary(result: "ChangeSet") -> str:
    text = f"{result.title}: {result.inserted} insert(s), {result.deleted} delete(s)"
    if result.key:
        paired = result.paired
        text += f"; by key: {len(paired.inserts)} added, {result.updated} updated, {len(paired.deletes)} removed"
    return text + f"; {result.hidden} update(s) hidden" * bool(result.showing.leeway)
