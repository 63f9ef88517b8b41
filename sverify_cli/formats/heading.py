"""The columns of a CSV file or a sheet, from its first row: their names, and what to say if they look wrong."""

import re
import shlex
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate

import pyarrow.compute as pc

from sverify_cli.errors import UnreadableInput, listed
from sverify_cli.formats import header
from sverify_cli.formats.findings import Findings
from sverify_cli.formats.grid import Place
from sverify_cli.formats.names import Naming
from sverify_cli.values.cells import Cells
from sverify_cli.words import quoted

_COMMENT = re.compile(r"(#+|//|--|%) (?!of\b)|##|#\w+:")
_IF_A_ROW = "Pass --no-header if it is a row, or --skip-rows 0 if not"


@dataclass(frozen=True)
class Heading:
    names: list[str]
    """Nameless columns stay for now, as ''."""
    header: Sequence[str] | None
    """The header as the file has it, if it has one."""
    cure: str = "Name all columns with --columns"
    """How to name the columns, should a nameless one hold something."""

    def named(self, columns: Sequence[Cells], place: Callable[[int], Place]) -> dict[str, Cells]:
        """Drops the nameless columns, which must be empty."""
        for number, (name, cells) in enumerate(zip(self.names, columns, strict=True), 1):
            if not name and (row := pc.index(cells.bare.is_valid(), True).as_py()) >= 0:
                held = f"{cells.values[row].as_py()!r:.80}"
                raise UnreadableInput(f"{place(row)}: column {number} has no name but holds {held}. {self.cure}.")
        return {name: cells for name, cells in zip(self.names, columns, strict=True) if name}


def read_heading(
    rows: Sequence[header.Row], skip_to: Callable[[int], int], place: Place, naming: Naming, findings: Findings
) -> Heading:
    """`rows` start with the first that is read. `skip_to` gives the `--skip-rows` that leads to one of them."""
    first = rows[0]
    if not naming.has_header(first):
        return _distinct(Heading(naming.without_header(len(first)), None), place)
    before = naming.replaced_header(findings)
    lacks_header = len(before) == len(first) and header.has_values(first) and not header.has_values(before)
    if lacks_header and not naming.options.columns and not set(before) & set(first) and not naming.known(first):
        raise UnreadableInput(
            f"{place} looks like a row, where earlier files had a header. Pass --no-header if it is one, "
            f"or {columns_flag(naming.options.usual('columns'))} --skip-rows 0 if not."
        )
    if (given := naming.in_place_of(first, place, findings)) is not None:
        if naming.options.columns and naming.options.skip_rows is None:
            is_unlike = before and not set(before) & set(first) and not naming.is_header(first)
            if is_unlike or header.has_values(first):
                why = "none of its names was there before" if is_unlike else "it holds numbers or dates"
                findings.note("header", f"{place} is taken as the header and replaced, though {why}. {_IF_A_ROW}.")
        return _distinct(Heading(given, first), place)
    expected = set(naming.expected)
    names = [name if name in expected else name.strip() for name in first]
    below = next((number for number in range(1, len(rows)) if header.filled(rows[number])), 0)
    second = rows[below] if below and len(rows[below]) == len(first) else []
    is_doubled = bool(second) and header.names_what_follows(second, rows[below + 1 :])
    skip = f"--skip-rows {skip_to(below)}"
    if not naming.known(first) and naming.options.skip_rows is None and all(names):
        doubt = None
        if comment := comment_prefix(first[0]):
            doubt = f"it looks like a comment. Pass --comment {shlex.quote(comment)}, or --skip-rows 0 if it is none"
        elif is_doubled and len(set(header.filled(second))) == len(first):
            doubt = f"the next line looks like one. Pass {skip} if it is, or --skip-rows 0 if not"
        elif second and header.gives_units(second, rows[below + 1 :]):
            doubt = (
                f"the next line seems to belong to it. Pass {skip} {columns_flag(names)} if that gives units, "
                "or --skip-rows 0 if it is a row"
            )
        elif header.has_values(names):
            doubt = f"it holds numbers or dates. {_IF_A_ROW}"
        if doubt:
            findings.note("header", f"{place} is taken as the header, though {doubt}.")
    cure = f"Name the columns, as with {columns_flag(names)}"
    if is_doubled:
        groups: Iterable[str] = accumulate(names, lambda group, name: name or group)
        joined = [f"{group} {name.strip()}".strip() for group, name in zip(groups, second, strict=True)]
        cure = f"If the header takes two rows, pass {skip} {columns_flag(joined)}"
    elif header.has_values(names) and not naming.known(first) and all(names):
        cure += ". If this is a row, pass --no-header"
    return _distinct(Heading(names, first, cure), place)


def comment_prefix(line: str) -> str | None:
    return (found[1] or "#") if (found := _COMMENT.match(line)) else None


def _distinct(heading: Heading, place: Place) -> Heading:
    if not any(heading.names):
        raise UnreadableInput(f"{place} has no columns; a table needs at least one.")
    if repeated := [name for name, count in Counter(heading.names).items() if name and count > 1]:
        raise UnreadableInput(f"{place}: the column name {listed(repeated)} is repeated. {heading.cure}.")
    return heading


def columns_flag(names: Sequence[str]) -> str:
    """`--columns` with these names, made distinct and ready for a shell."""
    seen: Counter[str] = Counter()
    spelled = []
    for number, name in enumerate(names, 1):
        seen[name] += 1
        distinct = f"column{number}" if not name else name if seen[name] == 1 else f"{name}_{seen[name]}"
        spelled.append(quoted(distinct) if re.search('[,"]', distinct) else distinct)
    return f"--columns {shlex.quote(','.join(spelled))}"
