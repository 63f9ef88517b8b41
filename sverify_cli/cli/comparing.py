"""The commands that compare: `diff` and `changes`."""

import os
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Self

from typer import Argument, Option

from sverify_cli.cli.invocation import Invocation, Reference, complete_table
from sverify_cli.cli.options import OpColumn, SideOptions, SideReadFlags, Writing
from sverify_cli.errors import NotFound, SverifyError, UsageError
from sverify_cli.events import notice
from sverify_cli.locations.local import LocalFile
from sverify_cli.locations.locate import STANDARD_STREAM, locate
from sverify_cli.words import quoted

if TYPE_CHECKING:
    from sverify_cli.cli.rows_out import ChangesOut, RowsOut
    from sverify_cli.operations.changes import ChangeSet
    from sverify_cli.operations.diff import TableDiff


_ABSENT = "."  # The mode that git gives a side which does not exist.
_REGULAR = "100"  # How the mode of a file starts, and not that of a link or a submodule.


@dataclass
class Comparing:
    key: Annotated[list[str] | None, Option(metavar="COLS", help="Pair rows by these columns, as updates.")] = None
    ignore: Annotated[list[str] | None, Option(metavar="COLS", help="Drop these columns before comparing.")] = None
    stat: Annotated[bool, Option("--stat", help="Only count the rows, and with a key the updates by column.")] = False
    cells: Annotated[bool, Option("--cells", help="With a key, one row for each changed cell.")] = False
    tolerance: Annotated[
        list[str] | None, Option(metavar="[COL=]X[%]", help="With a key, a number may move this far. Repeats.")
    ] = None
    ignore_case: Annotated[bool, Option("--ignore-case", help="With a key, text may change its letter case.")] = False
    ignore_space: Annotated[
        bool, Option("--ignore-space", help="With a key, text may change its spaces around and between words.")
    ] = False
    op_column: OpColumn = "_op"

    def keywords(self) -> dict[str, Any]:
        """For `Project`, but for the key."""
        return {name: value for name, value in vars(self).items() if name not in ("key", "stat") and value is not None}


def diff(
    app: Invocation,
    sides: Annotated[
        list[str],
        Argument(metavar="A B", help="Each is a file, '-', or a table's NAME[@V].", autocompletion=complete_table),
    ],
    comparing: Comparing,
    writing: Writing,
    side_options: SideOptions,
    reading: SideReadFlags,
    git: Annotated[
        bool, Option("--git", help="Take the arguments of git's external diff command, and exit 0.")
    ] = False,
    spark: Annotated[str | None, Option(metavar="sc://HOST:PORT", help="Compare on this Spark cluster.")] = None,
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
    from sverify_cli.cli.rows_out import ChangesOut

    out = ChangesOut(writing, app.output, stat=comparing.stat, prefers_table=git)
    if comparing.stat and writing.format and not out.is_for_people and not out.in_json:
        raise UsageError(
            f"--stat gives no rows to write as {writing.format}.", hint="For the counts as JSON, pass --json."
        )
    keywords = comparing.keywords()
    keywords["options"] = side_options.over(reading)
    if git and spark is not None:
        raise UsageError("--git compares git's temporary files, which Spark cannot read.", hint="Leave out --spark.")
    if git:
        _for_git(app, sides, comparing.key or [], keywords, out)
        return 0
    if len(sides) != 2:
        raise UsageError(
            f"give two things to compare, not {len(sides)}.", hint="Write `sverify-cli diff old.csv new.csv`."
        )
    if any(LocalFile(side, Path(side)).is_same(out.place) for side in sides):
        raise UsageError(f"-o would overwrite {out.place}, which is being compared.", hint="Give it another name.")
    result = app.project.diff(*sides, key=comparing.key or None, spark=spark, stat=comparing.stat, **keywords)
    _send(result, out, f"{result.title}: {result.summary}")
    if out.to_terminal and not (result.key or app.output.as_json) and (name := result.suggested_key()):
        flag = shlex.quote(quoted(name) if "," in name else name)
        notice(f"column {name!r} tells the rows apart. Pass --key {flag} to see which cells changed.")
    return int(result.differs)


def _send(result: "TableDiff", out: "ChangesOut", summary: str) -> None:
    names = ("old", "new", "differs", "key", "added_columns", "removed_columns")
    out.send_change(result, {name: getattr(result, name) for name in names}, summary)


def _for_git(
    app: Invocation, arguments: list[str], key: list[str], keywords: dict[str, Any], out: "ChangesOut"
) -> None:
    """Any status but 0 would stop `git diff`, so what is wrong with one file is told as its result."""
    if not out.to_stdout:
        raise UsageError(
            "git runs --git once for each file, and each would overwrite -o.", hint="Redirect `git diff` instead."
        )
    change = _GitChange.parse(arguments)

    def tell(text: str) -> None:
        app.output.page(text) if out.is_table else notice(f"{change.path}: {text}")

    if out.is_table:
        app.output.page([[(change.heading, "bold")]])
    if change.sides is None:
        tell("not compared, since it is unmerged or no regular file. `git diff --no-ext-diff` shows it.")
        return
    try:
        try:
            result = app.project.diff(*change.sides, key=key, **keywords)
        except NotFound as error:
            # One command serves many files, and not all have its columns.
            result = app.project.diff(*change.sides, options=keywords["options"], op_column=keywords["op_column"])
            tell(f"compared as whole rows, because of {error}")
        _send(result, out, "; ".join(filter(None, [result.summary, result.schema_change])))
    except SverifyError as error:
        tell(f"not compared: {error}\n`git diff --no-ext-diff` shows its lines.")
    if out.is_for_people:
        app.output.page([[]])


@dataclass(frozen=True)
class _GitChange:
    """The arguments that git gives an external diff command."""

    path: str
    heading: str
    sides: tuple[LocalFile, LocalFile] | None
    """None if there are no two files to compare."""

    @classmethod
    def parse(cls, arguments: list[str]) -> Self:
        """PATH OLD-FILE OLD-ID OLD-MODE NEW-FILE NEW-ID NEW-MODE, then for a rename or a copy NEW-PATH and a note."""
        if len(arguments) == 1:
            return cls(arguments[0], f"diff {arguments[0]}", None)
        if len(arguments) not in (7, 8, 9):
            raise UsageError(
                "--git is for git to call.",
                hint="Set it up with `git config diff.sverify.command 'sverify-cli diff --git --'`, "
                "or leave it out to compare two files.",
            )
        path, old_file, _, old_mode, new_file, _, new_mode, *moved = arguments
        new_path = moved[0] if moved else path
        heading = f"diff {path}" if new_path == path else f"diff {path} → {new_path}"
        if old_mode != new_mode:
            heading += " (added)" if old_mode == _ABSENT else " (deleted)" if new_mode == _ABSENT else f" ({new_mode})"
        if not all(mode.startswith((_REGULAR, _ABSENT)) for mode in (old_mode, new_mode)):
            return cls(new_path, heading, None)
        return cls(new_path, heading, (_git_side(f"a/{path}", old_file), _git_side(f"b/{new_path}", new_file)))


def _git_side(label: str, file: str) -> LocalFile:
    """Messages name the file in the repository, and not git's temporary copy."""
    return LocalFile(file if file == os.devnull else label, Path(file))


@dataclass
class Versions:
    """Where `changes` starts and ends."""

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
    versions: Versions,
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
    from sverify_cli.cli.rows_out import ChangesOut

    if versions.cursor_out and comparing.stat:
        raise UsageError(
            "--stat prints no rows, so --cursor-out would move the cursor past rows that nobody got.",
            hint="Leave out --cursor-out to count them, or --stat to take them.",
        )
    out = ChangesOut(writing, app.output, stat=comparing.stat)
    if versions.cursor_out:
        _require_apart(versions.cursor_out, out, app)
    result = app.project.changes(
        reference,
        versions.since,
        until=versions.until,
        since_contract=versions.since_contract,
        or_start=versions.or_start,
        key=comparing.key or (),
        **comparing.keywords(),
    )
    if versions.cursor_out:
        result.check_cursor_file(versions.cursor_out)
    if out.is_for_people:
        result = result.for_people()
    facts = {name: getattr(result, name) for name in ("name", "since", "until", "mode")}
    out.send_change(result, facts, _summary(result, comparing))
    if versions.cursor_out:
        sys.stdout.flush()  # The cursor must not move before the rows are out.
        result.save_cursor(versions.cursor_out)
    return int(exit_code and result.differs)


def _require_apart(cursor_out: str, out: "RowsOut", app: Invocation) -> None:
    if locate(cursor_out).is_same(out.place) or (cursor_out == STANDARD_STREAM and app.output.as_json):
        raise UsageError(
            "--cursor-out would write where this command's own output goes.", hint="Give it a file of its own."
        )
    app.output.is_quiet |= cursor_out == STANDARD_STREAM


def _summary(result: "ChangeSet", comparing: Comparing) -> str:
    parts = [f"{result.title}: {result.inserted} insert(s), {result.deleted} delete(s)"]
    if (updated := result.updated) is not None:
        parts.append(
            f"by key: {result.inserted - updated} added, {updated} updated, {result.deleted - updated} removed"
        )
    if comparing.tolerance or comparing.ignore_case or comparing.ignore_space:
        parts.append(f"{result.hidden} update(s) hidden")
    return "; ".join(parts)
