"""A report as one web page, which loads and runs nothing. Signs, strokes and weight say all that colour does."""

from collections.abc import Iterable, Iterator, Mapping
from html import escape
from typing import IO

from sverify_cli.formats.options import WriteOptions
from sverify_cli.reports.report import ADDED, REMOVED, UPDATED, Report, Row, Section, contrasted, legible
from sverify_cli.rows.stream import Stream
from sverify_cli.rows.types import is_number

_MOST_ROWS = 5000
_FEW_COLUMNS = 8  # With more, the changed cells may be off the screen, so the others start hidden.
_KINDS = {REMOVED: "removed", UPDATED: "updated", ADDED: "added", "": "rows"}
_HEAD = """<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="format-detection" content="telephone=no, date=no, address=no, email=no">
<style>
:root { color-scheme: light dark; --page: #fff; --ink: #1f2328; --dim: #59636e; --line: #d1d9e0; --head: #f3f5f7;
  --old: #ffe3e0; --new: #d6f8de; --mark: #fff8d6; }
@media (prefers-color-scheme: dark) { :root { --page: #14181e; --ink: #e6edf3; --dim: #9aa4af; --line: #3d444d;
  --head: #20262e; --old: #5a2426; --new: #1b4a2a; --mark: #38321a; } }
body { margin: 1.5rem; font: 14px/1.45 system-ui, sans-serif; background: var(--page); color: var(--ink); }
h1 { font-size: 1.4rem; margin: 0; }
h2 { font-size: 1.05rem; margin: 1.8rem 0 .5rem; }
h1, dd { overflow-wrap: anywhere; }
h1 + p { font-size: 1.1rem; margin: .4rem 0; }
dl { display: grid; grid-template-columns: max-content 1fr; gap: .1rem 1rem; }
dd { margin: 0; }
dt, i, label, .note { color: var(--dim); }
.scroll { overflow: auto; max-height: 85vh; width: fit-content; max-width: 100%; margin-top: .4rem;
  border: 1px solid var(--line); }
table { border-spacing: 0; font-variant-numeric: tabular-nums; width: max-content; }
th, td { padding: .25rem .6rem; max-width: 26rem; text-align: left; vertical-align: top; white-space: pre-wrap;
  overflow-wrap: anywhere; border-bottom: 1px solid var(--line); }
thead th { position: sticky; top: 0; z-index: 1; background: var(--head); }
tbody th, thead th:first-child { position: sticky; left: 0; max-width: 35vw; background: var(--head); }
thead th:first-child { z-index: 2; }
.removed tbody th { background: var(--old); }
.added tbody th { background: var(--new); }
.number { text-align: right; }
.changed { background: var(--mark); outline: 1px solid var(--dim); outline-offset: -2px; }
del, ins { unicode-bidi: isolate; }
del { background: var(--old); }
ins { background: var(--new); font-weight: bold; text-decoration: none; }
pre { padding: .6rem; white-space: pre-wrap; overflow-wrap: anywhere; background: var(--old); }
hr { margin: 2rem 0; border: 0; border-top: 1px solid var(--line); }
meter { width: 8rem; }
input:not(:checked) ~ div .same { display: none; }
@media print { .scroll { overflow: visible; max-height: none; border: 0; } table { width: auto; } }
</style>
"""


def write_html(rows: Stream, sink: IO[bytes], options: WriteOptions) -> None:
    report = Report.of(rows)
    sink.write("".join(page(report.title or "Rows", body_of(report, _MOST_ROWS))).encode())


def page(title: str, body: Iterable[str]) -> Iterator[str]:
    yield f"{_HEAD}<title>{_text(title)}</title>\n"
    yield from body
    yield "</html>\n"


def body_of(report: Report, most_rows: int, box: str = "same") -> Iterator[str]:
    """`box` is an id for its checkbox that no other report on the page has."""
    if report.title:
        yield f"<h1>{_text(report.title)}</h1>\n"
    if report.summary:
        yield f"<p>{escape(report.summary)}</p>\n"
    if report.details:
        items = "".join(f"<dt>{label}</dt><dd>{_text(text)}</dd>" for label, text in report.details.items())
        yield f"<dl>{items}</dl>\n"
    if report.columns:
        yield from _counts(report.columns)
    for section in report.sections(most_rows):
        yield from _section(section, most_rows, box)


def _counts(columns: Mapping[str, int]) -> Iterator[str]:
    yield '<h2>Updates by column</h2>\n<div class="scroll"><table><tbody>\n'
    most = max(columns.values())
    for name, count in columns.items():
        bar = f'<meter max="{most}" value="{count}"></meter>'
        yield f'<tr><th scope="row">{_text(name)}</th><td class="number">{count:,}</td><td>{bar}</td></tr>\n'
    yield "</tbody></table></div>\n"


def _section(section: Section, most_rows: int, box: str) -> Iterator[str]:
    schema, telling = section.schema, section.telling_columns()
    same = set(range(len(schema))) - set(telling)
    order = dict.fromkeys([*telling[: len(section.key)], *range(len(schema))])
    classes = {number: ["number"] if is_number(schema.field(number).type) else [] for number in order}
    for number in same:
        classes[number].append("same")
    yield f'<section class="{_KINDS[section.sign]}">\n<h2>{section.heading}</h2>\n'
    if left_out := section.total - len(section.rows):
        yield f'<p class="note">{left_out:,} more row(s) left out. A table here has at most {most_rows:,}.</p>\n'
    if same:
        yield f'<input type="checkbox" id="{box}"{" checked" if len(schema) <= _FEW_COLUMNS else ""}> '
        yield f'<label for="{box}">Show the {len(same):,} unchanged column(s)</label>\n'
    titles = "".join(_element("th", names, _text(schema.field(number).name)) for number, names in classes.items())
    yield f'<div class="scroll"><table>\n<thead><tr>{titles}</tr></thead>\n<tbody>\n'
    for row in section.rows:
        yield f"<tr>{''.join(_cells(row, classes))}</tr>\n"
    yield "</tbody></table></div>\n</section>\n"


def _cells(row: Row, classes: Mapping[int, list[str]]) -> Iterator[str]:
    """The first is the row's header, which stays in view."""
    for place, (number, names) in enumerate(classes.items()):
        if number in row.was:
            old, new = map(_text, contrasted(row.was[number], row.values[number]))
            yield _element("td", [*names, "changed"], f"<del>{old}</del> → <ins>{new}</ins>")
        else:
            yield _element("td" if place else "th", names, _text(row.values[number]))


def _element(tag: str, classes: list[str], content: str) -> str:
    attribute = f' class="{" ".join(classes)}"' if classes else ""
    return f"<{tag}{attribute}>{content}</{tag}>"


def _text(value: str | None) -> str:
    return "<i>NULL</i>" if value is None else escape(legible(value))
