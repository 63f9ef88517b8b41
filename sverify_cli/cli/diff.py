"""The `diff` command, and the options that `changes` shares with it."""

import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from sverify_cli.cli.invocation import Invocation, complete_table
from sverify_cli.cli.options import OpColumn, Writing
from sverify_cli.cli.side_options import SideOptions, SideReading
from sverify_cli.errors import NotFound, SverifyError, UsageError
from sverify_cli.events import notice
from sverify_cli.locations.local import LocalFile
from sverify_cli.words import quoted

if TYPE_CHECKING:
    from sverify_cli.cli.changes_out import ChangesOut
    from sverify_cli.operations.table_diff import TableDiff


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
    reading: SideReading,
    git: Annotated[
        bool, Option("--git", help="Take the arguments of git's external diff command, and exit 0.")
    ] = False,
) -> int:
    """Print the rows that differ between two files or tables.

    Exits 1 if any row or the columns differ.

    Files need no project. The order of rows and columns, the format and the spelling of numbers are no difference.
    The key defaults to a table's standing key. Read options apply to both sides.

    Example:
      sverify-cli diff monday.csv tuesday.xlsx --key id
      sverify-cli diff orders tonight.csv --tolerance 0.01 -o report.html
    """
    from sverify_cli.cli.changes_out import ChangesOut

    out = ChangesOut(writing, app.output, stat=comparing.stat, prefers_table=git)
    if comparing.stat and writing.format and not out.is_for_people and not out.in_json:
        raise UsageError(f"--stat gives no rows to write as {writing.format}. For the counts as JSON, pass --json.")
    keywords = comparing.keywords()
    keywords["options"] = side_options.over(reading)
    if git:
        _for_git(app, sides, comparing.key or [], keywords, out)
        return 0
    if len(sides) != 2:
        raise UsageError(f"give two things to compare, not {len(sides)}, as in `sverify-cli diff old.csv new.csv`.")
    if any(LocalFile(side, Path(side)).is_same(out.place) for side in sides):
        raise UsageError(f"-o would overwrite {out.place}, which is being compared. Give it another name.")
    result = app.project.diff(*sides, key=comparing.key or None, **keywords)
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
    from sverify_cli.cli.git_change import GitChange

    if not out.to_stdout:
        raise UsageError("git runs --git once for each file, and each would overwrite -o. Redirect `git diff` instead.")
    change = GitChange.parse(arguments)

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
