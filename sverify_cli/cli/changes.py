"""The `changes` command."""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from sverify_cli.cli.invocation import Invocation
from sverify_cli.cli.options import OpColumn, Reference, Writing
from sverify_cli.errors import InvalidContract, NotFound, Refused, UsageError
from sverify_cli.events import notice
from sverify_cli.store.entry import Entry
from sverify_cli.store.names import parse_version

if TYPE_CHECKING:
    from rich.console import RenderableType

    from sverify_cli.cli.rows_out import RowsOut
    from sverify_cli.sources.compare import Comparison
    from sverify_cli.sources.pairing import PairedChange
    from sverify_cli.sources.static_source import StaticSource


@dataclass
class Span:
    since: Annotated[
        str | None, Option(metavar="V", help="A version of the table, or 'start' for every row as an insert.")
    ] = None
    until: Annotated[str | None, Option(metavar="V", help="Refuse unless this is the version being read.")] = None
    since_contract: Annotated[
        str | None, Option(metavar="LOCATION", help="Start from the version that this contract records.")
    ] = None
    or_start: Annotated[
        bool, Option("--or-start", help="If that contract is missing or empty, start from no rows.")
    ] = False
    cursor_out: Annotated[
        Path | None, Option(metavar="FILE", help="Also write a contract for the version read, to hand back next time.")
    ] = None

    def __post_init__(self) -> None:
        if (self.since is None) == (self.since_contract is None):
            raise UsageError("say where to start: give one of --since V, --since start and --since-contract LOCATION.")
        if self.or_start and self.since_contract is None:
            raise UsageError("--or-start goes with --since-contract. For every row, use --since start.")

    def compare(self, app: Invocation, source: "StaticSource", ignore: list[str]) -> "Comparison":
        until = None if self.until is None else parse_version(self.until)
        if self.since_contract is None:
            return source.compare(None if self.since == "start" else parse_version(self.since or ""), until, ignore)
        cursor = self._cursor(app, source.name, self.since_contract)
        result = source.compare(cursor.version if cursor else None, until, ignore)
        if result.since != cursor:
            raise Refused(f"{source.name} was made anew while it was being read. Run this again.", "history-differs")
        return result

    def _cursor(self, app: Invocation, name: str, location: str) -> Entry | None:
        from sverify_cli.contracts.locations import find
        from sverify_cli.sources.freshness import cursor_entry

        try:
            found = find(location, app.project.store)
            contract = found.contract
        except (InvalidContract, NotFound) as error:
            is_absent = error.code in ("no-record", "no-location")
            if is_absent and self.or_start:
                return None
            raise UsageError(f"{error}{' For a first load, add --or-start.' * is_absent}", error.code) from None
        if found.stale:
            raise Refused(f"the contract of {location} is stale, so it is no cursor: {found.stale}.", "stale-contract")
        return cursor_entry(contract, name, app.project.store)


def changes(
    app: Invocation,
    reference: Reference,
    span: Span,
    writing: Writing,
    key: Annotated[list[str] | None, Option(metavar="COLS", help="Pair rows by these columns, as updates.")] = None,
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
    from sverify_cli.contracts.lineage import copy_contract, write_contract
    from sverify_cli.formats.destination import require_writable
    from sverify_cli.sources.pairing import PairedChange

    if stat and writing.path:
        raise UsageError("--stat gives no rows for -o to write. Leave out one of them.")
    if span.cursor_out:
        require_writable(span.cursor_out)
    out, source = RowsOut(writing, app.output), app.project.source(reference)
    result = span.compare(app, source, ignore or [])
    paired = PairedChange.of(result.change, key or [])
    if result.schema_change:
        notice(f"the schema changed in between: {result.schema_change}. The columns of both versions are given.")

    facts, summary = _summary(source.name, result, paired)
    if stat:
        app.output.result(facts, summary)
    elif out.in_json:
        out.write_json(
            facts,
            {"inserts": result.change.inserts.batches(), "deletes": result.change.deletes.batches()},
            result.until,
        )
    else:
        _write_rows(out, result, paired, op_column, summary)
        out.summarise(facts, summary)
    if span.cursor_out:
        sys.stdout.flush()  # The cursor must not move before the rows are out.
        write_contract(copy_contract(source.name, result.until), span.cursor_out)
    return int(exit_code and bool(result.change or result.schema_change))


def _summary(name: str, result: "Comparison", paired: "PairedChange") -> tuple[dict[str, Any], str]:
    since, inserted, deleted = (
        result.since and result.since.version,
        len(result.change.inserts),
        len(result.change.deletes),
    )
    facts = {"name": name, "since": since, "until": result.until.version, "mode": result.mode}
    facts |= {"inserted": inserted, "deleted": deleted, "schema_change": result.schema_change}
    start = "start" if since is None else f"v{since}"
    text = f"{name}@{start}→v{result.until.version}: {inserted} insert(s), {deleted} delete(s)"
    if paired.key:
        facts["updated"] = len(paired.before)
        text += f"; by key: {len(paired.inserts)} added, {len(paired.before)} updated, {len(paired.deletes)} removed"
    return facts, text


def _write_rows(out: "RowsOut", result: "Comparison", paired: "PairedChange", op_column: str, summary: str) -> None:
    import pyarrow as pa

    from sverify_cli.formats.change_file import require_free
    from sverify_cli.rows.stream import Stream

    def draw(width: int | None) -> "RenderableType":
        from sverify_cli.cli.drawing import draw_change

        return draw_change(paired, summary, width)

    require_free(op_column, result.layout.names)
    layout = result.layout.insert(0, pa.field(op_column, pa.string())).remove_metadata()
    out.write(Stream(layout, paired.labelled(op_column)), draw, result.until)
