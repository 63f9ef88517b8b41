"""What a transaction would do, or did, as one page: first what breaks, then each table that changes."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from sverify_cli.errors import UsageError
from sverify_cli.formats.catalog import by_extension
from sverify_cli.locations import undo
from sverify_cli.locations.locate import locate
from sverify_cli.reports import markdown
from sverify_cli.reports.html import render
from sverify_cli.reports.report import Report
from sverify_cli.words import FilePath, visible

_SAMPLE_ROWS = 10
_PAGE_ROWS = 200
_LONGEST_FAILURE = 2000
_LEAST_ROOM = 3000  # For one table's rows.


@dataclass(frozen=True)
class Preview:
    summary: str
    failures: Sequence[str]
    tables: Sequence[tuple[str, str]]
    """Each one's name, and our own words for what happens to it."""
    details: Sequence[Report]


def preview_writer(path: FilePath) -> Callable[[Preview], None]:
    """Checks the name at once, so that a night's work is not done in vain."""
    place = locate(path)
    if (kind := by_extension(place.label, ("markdown", "html"))) is None:
        raise UsageError(f"--report {place}: the name does not tell the format.", hint="End it in .md or .html.")
    place.require_writable()

    def write(preview: Preview) -> None:
        with undo.recording(None):
            place.write((_as_html if kind.name == "html" else _as_markdown)(preview).encode())

    return write


def _as_markdown(preview: Preview) -> str:
    blocks = [f"## {preview.summary}"]
    if preview.failures:
        failures = _within([_fenced(text) for text in preview.failures], markdown.MOST_BYTES // 3, "failure")
        blocks += ["### What breaks", *failures]
    lines = [f"- `{name}`: {words}" for name, words in preview.tables]  # No table's name has a backtick.
    if lines:
        blocks += ["### What changes", "\n".join(_within(lines, markdown.MOST_BYTES // 4, "table"))]
    room = markdown.MOST_BYTES - sum(map(markdown.size_of, blocks))
    details = [
        "\n\n".join(markdown.blocks_of(report, max(room // len(preview.details), _LEAST_ROOM), _SAMPLE_ROWS))
        for report in preview.details
    ]
    return "\n\n".join([*blocks, *_within(details, room, "table")]) + "\n"


def _within(blocks: list[str], room: int, noun: str) -> list[str]:
    """The first that fit, and a note on the rest."""
    note = "\n*{:,} more {}(s) left out, to fit a comment. An HTML report has them all.*"
    kept = markdown.fitting(blocks, room - 2 * len(note))
    return blocks if kept == blocks else [*kept, note.format(len(blocks) - len(kept), noun)]


def _fenced(text: str) -> str:
    text = visible(text if len(text) <= _LONGEST_FAILURE else f"{text[:_LONGEST_FAILURE]}…", keep_layout=True)
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}text\n{text}\n{fence}"


def _as_html(preview: Preview) -> str:
    failures = [visible(text, keep_layout=True) for text in preview.failures]
    return render("preview.html", **vars(preview) | {"failures": failures}, title=preview.summary, most_rows=_PAGE_ROWS)
