"""The commands that compare: `diff` and `changes`."""

import os
import shlex
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sverify_cli.cli.main import REFERENCE, Invocation, argument, repeats, switch, takes
from sverify_cli.cli.options import OP_COLUMN, GuardedReadFlags, for_one_side
from sverify_cli.cli.output import attributes, update_counts
from sverify_cli.cli.rows_out import RowsOut, Writing
from sverify_cli.errors import NotFound, SverifyError, UsageError
from sverify_cli.events import notice
from sverify_cli.locations.local import LocalFile
from sverify_cli.locations.locate import STANDARD_STREAM, locate, require_not_input
from sverify_cli.words import as_typed

if TYPE_CHECKING:
    from sverify_cli.operations.changed_rows import ChangedRows

STAT = switch("--stat", "Only count the rows, and with a key the updates by column.")
_DIFF_FACTS = ("old", "new", "differs", "key", "added_columns", "removed_columns")
_ABSENT = "."  # The mode that git gives a side which does not exist.
_REGULAR = "100"  # How the mode of a file starts, and not that of a link or a submodule.


@dataclass
class Comparing:
    key: list[str] | None = takes("COLS", "Pair rows by these columns, as updates.")
    ignore: list[str] = repeats("COLS", "Drop these columns before comparing.")
    cells: bool = switch("--cells", "With a key, one row for each changed cell.")
    tolerance: list[str] = repeats("[COL=]X[%]", "With a key, a number may move this far. Repeats.")
    ignore_case: bool = switch("--ignore-case", "With a key, text may change its letter case.")
    ignore_space: bool = switch("--ignore-space", "With a key, text may change its spaces around and between words.")
    op_column: str = OP_COLUMN


class ChangesOut(RowsOut):
    """For a change, of which `--stat` gives only the counts."""

    def __init__(self, writing: Writing, app: Invocation, *, stat: bool) -> None:
        super().__init__(writing, app.output)
        self._stat = stat
        if self._stat and not (self.to_stdout or (self.format and self.is_for_people)):
            raise UsageError("--stat gives no rows for -o to write.", hint="Leave out one of them.")

    def send_change(self, result: "ChangedRows", names: Sequence[str], summary: str) -> None:
        """`names` are the JSON keys that come before the counts."""
        options, change = result._options, result._paired.change
        facts = attributes(result, *names, "inserted", "deleted", "schema_change")
        if result.key:
            facts |= attributes(result, "updated", "columns") if self._stat else attributes(result, "updated")
        if options.tolerance:
            facts["hidden"] = result.hidden
        if self._stat and self.format and self.is_for_people:
            report = replace(result._report(for_people=True), shows_rows=False)
            with self.sink() as sink:
                self.format.write(report, sink, result._write_options)
        elif self._stat:
            changed = {name: count for name, count in (result.columns or {}).items() if count}
            self.output.result(facts, [[summary], *update_counts(changed)])
        elif self.in_json and options.cells:
            self.write_json(result, facts, {"cells": result._stream().batches})
        elif self.in_json:
            self.write_json(result, facts, {"inserts": change.inserts.batches(), "deletes": change.deletes.batches()})
        else:
            self.write(result, facts, caption=summary)
            if result.hidden and self.format and not self.format.is_report and self.place.is_stream:
                notice(f"{result.hidden:,} update(s) are hidden by {options.tolerance}.")
        self.summarise(facts, summary)


def diff(
    app: Invocation,
    comparing: Comparing,
    writing: Writing,
    reading: GuardedReadFlags,
    sides: list[str] = argument("A B", "Each is a file, a URL, '-', or a table's NAME[@V].", is_table=True),
    stat: bool = STAT,
    old_options: str | None = takes("FLAGS", "Read options for A alone, as in '--skip-rows 1'."),
    new_options: str | None = takes("FLAGS", "Read options for B alone."),
    git: bool = switch("--git", "Take the arguments of git's external diff command, and exit 0."),
    spark: str | None = takes("sc://HOST:PORT", "Compare on this Spark cluster."),
) -> int:
    """Print the rows that differ between two files or tables.

    Exits 1 if any row or the columns differ.

    Files need no project. The order of rows and columns, the format and the spelling of numbers are no difference.
    The key defaults to a table's standing key. Read options apply to both sides.

    Example:
      sverify-cli diff monday.csv tuesday.xlsx --key id
      sverify-cli diff orders tonight.csv --tolerance 0.01 -o report.html
      sverify-cli diff sales.orders staging.orders --stat --spark sc://HOST:15002
    """
    if git:
        reading.accept = "partial"  # What is under git is not in transit.
        if not (writing.format or writing.excel or app.output.as_json):
            writing.format = "table"
    out = ChangesOut(writing, app, stat=stat)
    if stat and writing.format and not out.is_for_people and not out.in_json:
        raise UsageError(f"--stat gives no rows to write as {writing.format}.", hint="For JSON, pass --json.")
    options = for_one_side(reading, old_options, "--old-options"), for_one_side(reading, new_options, "--new-options")
    if git and spark is not None:
        raise UsageError("--git compares git's temporary files, which Spark cannot read.", hint="Leave out --spark.")
    if git:
        _for_git(app, sides, vars(comparing) | {"options": options}, out)
        return 0
    if len(sides) != 2:
        raise UsageError(f"give two things to compare, not {len(sides)}.", hint="Write `sverify-cli diff OLD NEW`.")
    require_not_input(out.place, [] if out.to_stdout else sides, "-o")
    result = app.project.diff(*sides, options=options, spark=spark, stat=stat, **vars(comparing))
    out.send_change(result, _DIFF_FACTS, f"{result.title}: {result.summary}")
    if out.to_terminal and not (result.key or app.output.as_json) and (name := result.suggested_key()):
        notice(f"column {name!r} tells the rows apart. Pass --key {shlex.quote(as_typed(name))} to see updates.")
    return int(result.differs)


def _for_git(app: Invocation, arguments: list[str], keywords: dict[str, Any], out: ChangesOut) -> None:
    """Any status but 0 would stop `git diff`, so what is wrong with one file is told as its result.

    Git gives PATH OLD-FILE OLD-ID OLD-MODE NEW-FILE NEW-ID NEW-MODE, then for a rename or a copy NEW-PATH and a note.
    Of an unmerged file it gives only PATH.
    """
    if not out.to_stdout:
        raise UsageError("git runs --git for each file, and each would overwrite -o.", hint="Redirect `git diff`.")
    if len(arguments) not in (1, 7, 8, 9):
        setup = "git config diff.sverify.command 'sverify-cli diff --git --'"
        raise UsageError("--git is for git to call.", hint=f"Set it up with `{setup}`, or leave it out.")
    path, old_file, _, old_mode, new_file, _, new_mode, moved_to, *_ = *arguments, *[""] * 7
    new_path, is_table = moved_to or path, out.format is None and not out.in_json
    heading = f"diff {path} → {moved_to}" if moved_to else f"diff {path}"
    if old_mode != new_mode:
        heading += " (added)" if old_mode == _ABSENT else " (deleted)" if new_mode == _ABSENT else f" ({new_mode})"

    def tell(text: str) -> None:
        app.output.page(text) if is_table else notice(f"{new_path}: {text}")

    if is_table:
        app.output.page([[(heading, "bold")]])
    if not all(mode.startswith((_REGULAR, _ABSENT)) for mode in (old_mode, new_mode)):
        tell("not compared, since it is unmerged or no regular file. `git diff --no-ext-diff` shows it.")
        return
    # Messages name the file in the repository, and not git's temporary copy.
    files = (f"a/{path}", old_file), (f"b/{new_path}", new_file)
    old, new = (LocalFile(file if file == os.devnull else label, Path(file)) for label, file in files)
    try:
        try:
            result = app.project.diff(old, new, **keywords)
        except NotFound as error:  # One command serves many files, and not all have its columns.
            result = app.project.diff(old, new, options=keywords["options"], op_column=keywords["op_column"])
            tell(f"compared as whole rows, because of {error}")
        out.send_change(result, _DIFF_FACTS, "; ".join(filter(None, [result.summary, result.schema_change])))
    except SverifyError as error:
        tell(f"not compared: {error}\n`git diff --no-ext-diff` shows its lines.")
    if out.is_for_people:
        app.output.page([[]])


def changes(
    app: Invocation,
    writing: Writing,
    comparing: Comparing,
    reference: str = REFERENCE,
    since: str | None = takes("V", "A version, 'previous', a date, or 'start' for every row as an insert."),
    until: str | None = takes("V", "Refuse unless this is the version being read."),
    since_contract: str | None = takes("LOCATION", "Start from the version that this cursor or contract records."),
    or_start: bool = switch("--or-start", "If there is no cursor yet, give every row."),
    cursor_out: str | None = takes("FILE", "Also write a cursor, for the next --since-contract."),
    stat: bool = STAT,
    exit_code: bool = switch("--exit-code", "Exit 1 if any row or the schema differs."),
) -> int:
    """Print the rows that differ between two versions.

    The change is net: a row that was inserted and deleted again is absent. It ends at the current version, or at
    NAME@V. Tables and reports pair updates by the standing key; CSV, JSON and the like do so only under --key.

    Example:
      sverify-cli changes orders --since 0 --key id
      sverify-cli changes orders --since-contract cursor.json --or-start -o delta.csv
    """
    out = ChangesOut(writing, app, stat=stat)
    if cursor_out and stat:
        raise UsageError("under --stat, --cursor-out would pass rows that nobody got.", hint="Leave out one of them.")
    if cursor_out and (locate(cursor_out).is_same(out.place) or (cursor_out == STANDARD_STREAM and app.output.as_json)):
        raise UsageError("--cursor-out would write where the command's output goes.", hint="Give it a file of its own.")
    app.output.is_quiet |= cursor_out == STANDARD_STREAM
    result = app.project.changes(
        reference, since, until=until, since_contract=since_contract, or_start=or_start, **vars(comparing)
    )
    if cursor_out:
        result.check_cursor_file(cursor_out)
    if out.is_for_people:
        result = result.for_people()
    summary = f"{result.title}: {result.inserted} insert(s), {result.deleted} delete(s)"
    if (updated := result.updated) is not None:
        summary += f"; by key: {result.inserted - updated} added, {updated} updated, {result.deleted - updated} removed"
    if result._options.tolerance:
        summary += f"; {result.hidden} update(s) hidden"
    out.send_change(result, ("name", "since", "until", "mode"), summary)
    if cursor_out:
        sys.stdout.flush()  # The cursor must not move before the rows are out.
        result.save_cursor(cursor_out)
    return int(exit_code and result.differs)
