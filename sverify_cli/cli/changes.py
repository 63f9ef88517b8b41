"""The `changes` command."""

import sys
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from sverify_cli.cli.invocation import Invocation
from sverify_cli.cli.options import OpColumn, Reference, Writing
from sverify_cli.errors import UsageError
from sverify_cli.events import notice
from sverify_cli.locations.locate import STANDARD_STREAM, locate

if TYPE_CHECKING:
    from rich.console import RenderableType

    from sverify_cli.cli.rows_out import RowsOut
    from sverify_cli.sources.change_set import ChangeSet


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
    key: Annotated[
        list[str] | None,
        Option(
            metavar="COLS", help="Pair rows by these columns, as updates. A table for people uses the standing key."
        ),
    ] = None,
    ignore: Annotated[list[str] | None, Option(metavar="COLS", help="Drop these columns before comparing.")] = None,
    stat: Annotated[bool, Option("--stat", help="Only count the rows.")] = False,
    exit_code: Annotated[bool, Option("--exit-code", help="Exit 1 if any row or the schema differs.")] = False,
    op_column: OpColumn = "_op",
) -> int:
    """Print the rows that differ between two versions.

    The change is net: a row that was inserted and deleted again is absent. Deletes come first.

    Example:
      sverify-cli changes orders --since 0 --key id
      sverify-cli changes orders --since-contract cursor.json --or-start -o delta.csv
    """
    from sverify_cli.cli.rows_out import RowsOut

    out = RowsOut(writing, app.output)
    if stat and not out.to_stdout:
        raise UsageError("--stat gives no rows for -o to write. Leave out one of them.")
    if span.cursor_out:
        _require_apart(span.cursor_out, out, app)
    result = app.project.changes(
        reference,
        span.since,
        until=span.until,
        since_contract=span.since_contract,
        or_start=span.or_start,
        key=key or (),
        ignore=ignore or (),
        op_column=op_column,
    )
    if not key and out.is_for_people:
        result.pair_if_possible(app.project.settings(reference).key)
    if span.cursor_out:
        result.check_cursor_file(span.cursor_out)

    facts, summary = _summary(result)
    if stat:
        app.output.result(facts, summary)
    elif out.in_json:
        out.write_json(
            facts, {"inserts": result.change.inserts.batches(), "deletes": result.change.deletes.batches()}, result
        )
    else:
        out.write(result, partial(_draw, result, summary))
        out.summarise(facts, summary)
    if span.cursor_out:
        sys.stdout.flush()  # The cursor must not move before the rows are out.
        result.save_cursor(span.cursor_out)
        if stat and result.change:
            notice(f"the cursor has moved past {len(result.change):,} changed row(s) that --stat did not print.")
    return int(exit_code and result.differs)


def _require_apart(cursor_out: str, out: "RowsOut", app: Invocation) -> None:
    if locate(cursor_out).is_same(out.place) or (cursor_out == STANDARD_STREAM and app.output.as_json):
        raise UsageError("--cursor-out would write where this command's own output goes. Give it a file of its own.")
    app.output.is_quiet |= cursor_out == STANDARD_STREAM


def _summary(result: "ChangeSet") -> tuple[dict[str, Any], str]:
    keys = ("name", "since", "until", "mode", "inserted", "deleted", "schema_change")
    facts, paired = {key: getattr(result, key) for key in keys}, result.paired
    start = "start" if result.since is None else f"v{result.since}"
    text = f"{result.name}@{start}→v{result.until}: {result.inserted} insert(s), {result.deleted} delete(s)"
    if result.updated is not None:
        facts["updated"] = result.updated
        text += f"; by key: {len(paired.inserts)} added, {result.updated} updated, {len(paired.deletes)} removed"
    return facts, text


def _draw(result: "ChangeSet", summary: str, width: int | None) -> "RenderableType":
    from sverify_cli.cli.drawing import draw_change

    return draw_change(result.paired, summary, width)
