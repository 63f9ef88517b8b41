"""JSON objects as rows."""

import json
import re
import shlex
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sverify_cli.errors import UnreadableInput, listed
from sverify_cli.formats.grid import AmbiguousLine, Block, Grid, Place, Reject, require_few_columns
from sverify_cli.formats.json.records import CUT_OFF, JsonFile, JsonWalk, Records, Surveyed, may_be_pages, surveyed
from sverify_cli.formats.options import ReadOptions
from sverify_cli.formats.target import Naming
from sverify_cli.formats.text import TextFile, is_utf8
from sverify_cli.parallel import ordered_map
from sverify_cli.rows.buffers import as_mask, offsets_and_bytes
from sverify_cli.rows.types import require_distinct_names
from sverify_cli.values.cells import Cells, matches, nulled
from sverify_cli.values.json_tokens import Tokens, as_cells, first_fault

_FIRST_LINE = 1 << 20
# Every column is as long as its block, so objects that each have a few of many keys come in shorter blocks.
_BLOCK_CELLS = 4 << 20
_ERRORS = r"(?i)(.*\.)?(errors?|warnings)(\..*)?"
_SIDES = ("deletes", "inserts")
# What `changes --json` and `diff --json` print beside the rows.
_SUMMARY_KEYS = {"name", "since", "until", "mode", "inserted", "deleted", "updated", "hidden", "schema_change"}
_SUMMARY_KEYS |= {"old", "new", "differs", "key", "added_columns", "removed_columns"}


def read_json(file: TextFile, naming: Naming, *, may_be_one_row: bool = False) -> Grid:
    options, walk = naming.options, JsonWalk(file)
    path = _records_path(walk, options)
    if options.rejects is not None and not path and not walk.is_array and _has_a_value_a_line(file, may_be_one_row):
        # By the line, so that a broken one takes no other with it.
        parsers = (partial(_sifted, file, offset, len(data)) for data, offset in file.whole_lines())
        return _unless_pages(_grid(file.label, ordered_map(surveyed, parsers), file.size, naming), walk, naming)
    if not (path or may_be_one_row) and walk.is_one_object and (path := _rows_inside(file, walk, naming)):
        flag = f"--records {shlex.quote(path)}"
        file.findings.note("records", f"{file.label}: only its array {path!r} is read, as by {flag}.")
        file.findings.learned["records"] = path
    values = JsonFile(file, path, options)
    grid = _grid(file.label, values.survey(), file.size, naming)
    return replace(grid, page=values.page) if path else _unless_pages(grid, walk, naming)


read_json_lines = partial(read_json, may_be_one_row=True)


def _unless_pages(grid: Grid, walk: JsonWalk, naming: Naming) -> Grid:
    """Objects that follow one another are rows, but so they look too when each is a page of an API's answer."""
    if naming.options.input_format == "jsonl" or len(naming.known(grid.names)) == len(naming.changed(grid.names)):
        return grid
    arrays: dict[str, bytes] = {}
    with suppress(UnreadableInput):  # Under --rejects the first line may be broken.
        arrays.update(walk.arrays_in(walk.start))
    for path, first in arrays.items():
        if first == b"{" and may_be_pages(grid.names, path):
            problem = f"{grid.label} may be a series of pages, each with its rows in {path!r}."
            hint = f"Pass --records {shlex.quote(path)} if it is, or --input-format jsonl if each object is a row."
            raise UnreadableInput(problem, AmbiguousLine.code, hint=hint)
    return grid


def _rows_inside(file: TextFile, walk: JsonWalk, naming: Naming) -> str | None:
    """The path of a lone object's only array of objects. None if the object is itself a row."""
    start, usual = walk.start, naming.options.usual("records")
    members = dict(walk.members(start))
    if usual and not naming.is_exactly(list(members)):
        raise UnreadableInput(
            f"{file.label} has nothing at the remembered --records {shlex.quote(usual)}, and may be an error message: "
            f"{file.read(start, 200).decode(errors='replace').strip()}.",
            hint="Fetch it again, or pass its own --records PATH.",
        )
    is_flat = not any(file.read(value, 1) in b"[{" for value in members.values())
    if is_flat or len(naming.known(list(members))) == len(naming.changed(list(members))):
        return None
    arrays = dict(walk.arrays_in(start))
    # An empty array counts where it is the only one, as on a quiet night.
    of_objects = [path for path, first in arrays.items() if first == b"{" or (first == b"]" and len(arrays) == 1)]
    readable = of_objects or [path for path, first in arrays.items() if first in b"[]"]
    if len(of_objects) == 1 and not re.fullmatch(_ERRORS, of_objects[0]):
        return of_objects[0]
    flags = " or ".join(f"--records {shlex.quote(path)}" for path in readable[:5])
    raise UnreadableInput(
        f"{file.label} is one object, not an array of rows.",
        hint=f"Pass {flags + ' to read an array in it, or ' if flags else ''}--input-format jsonl if it is one row.",
    )


def _records_path(walk: JsonWalk, options: ReadOptions) -> str | None:
    """A remembered path gives way to a file that does not have it."""
    if options.records is not None or not (usual := options.usual("records")):
        return options.records or None
    with suppress(UnreadableInput):
        walk.array_at(walk.start, usual)
        return str(usual)
    return None


def _has_a_value_a_line(file: TextFile, is_named_so: bool) -> bool:
    """Objects that are spread over lines cannot be set aside by the line."""
    lines = [line.strip() for line in file.read(file.start, _FIRST_LINE).split(b"\n", 50)[:50] if line.strip()]
    whole = sum(line.startswith(b"{") and line.endswith(b"}") for line in lines)
    is_indented = not lines or lines[0] == b"{"
    return not is_indented and (is_named_so or 2 * whole >= len(lines) > 1)


def change_grids(file: TextFile, label: str, naming: Naming, op_column: str) -> Iterator[Grid] | None:
    """The deletes and then the inserts, if the file is one object that holds them and is not itself a row."""
    try:
        members = JsonFile(file).only_object()
    except UnreadableInput:  # Reading it as rows says what is wrong, or sets the line aside.
        return None
    if members is None or op_column in members.keys or members.keys.isdisjoint(_SIDES):
        return None
    if unknown := sorted(members.keys - {*_SIDES, *_SUMMARY_KEYS}):
        raise UnreadableInput(f"{label}: unknown key {listed(unknown)}.", hint="Use 'inserts' and 'deletes'.")

    def grid(side: str) -> Grid:
        array = members.column(side).fill_null("[]")
        if not array[0].as_py().startswith("["):
            raise UnreadableInput(f"{label}: {side!r} must be an array of rows.")
        rows = Records(Tokens.of(array).children()[1], lambda row: Place(label, row, side + "[{}]"), 1, naming.expected)
        return _grid(label, [surveyed(lambda: rows)], 1, naming)

    return map(grid, _SIDES)


def _grid(label: str, survey: Iterable[Surveyed], extent: int, naming: Naming) -> Grid:
    """A key may first appear in the last record, so the names take a pass of their own. No rows give no names."""
    found = list(survey)
    keys = list(dict.fromkeys(key for each in found for key in each.keys))
    require_few_columns(len(keys), label)
    if any(each.rows for each in found):
        require_distinct_names(keys, label)
    spellings = _spellings(keys, found, naming)
    step = _BLOCK_CELLS // max(len(spellings), 1)

    def block(parse: Callable[[], Records], start: int) -> Block:
        records = parse().slice(start, start + step)
        columns = _columns(records, spellings, naming.options)
        return Block(columns, records.place, records.share, records.values.text, records.rejects)

    # A block of no rows may still have rejects.
    blocks = [partial(block, parse, start) for parse, rows, _ in found for start in range(0, rows or 1, step)]
    return Grid(label, list(spellings), lambda: iter(blocks), extent)


def _spellings(keys: list[str], blocks: list[Surveyed], naming: Naming) -> dict[str, list[str]]:
    """The keys of each column. `id` and `ID` are one, unless an object or the table has both."""
    groups: dict[str, list[str]] = {}
    for key in keys:
        groups.setdefault(key.strip().casefold(), []).append(key)
    alike = [group for group in groups.values() if len(group) > 1 and len(set(group) & set(naming.expected)) < 2]
    for block in blocks if alike else ():
        members = block.parse().members
        alike = [group for group in alike if not members.has_together(group)]
    merged = {group[0]: group for group in alike}
    others = {key for group in alike for key in group[1:]}
    return {key: merged.get(key, [key]) for key in keys if key not in others}


def _columns(records: Records, spellings: dict[str, list[str]], options: ReadOptions) -> dict[str, Cells]:
    members = records.members
    if not members.is_sparse(len(records.values)):
        return {name: _cells(members.column(*keys), options) for name, keys in spellings.items()}
    # Each column has so few values that the calls would cost more than the work, so all become cells at once.
    cells, indices = _cells(members.all_values(), options), (members.indices(*keys) for keys in spellings.values())
    return {name: replace(cells.take(at), absent=at.is_null()) for name, at in zip(spellings, indices, strict=True)}


def _cells(tokens: pa.Array, options: ReadOptions) -> Cells:
    """Markers are matched as written, so that an escape can protect a text as quotes do in CSV."""
    spelled = [json.dumps(marker, ensure_ascii=escaped) for marker in options.null for escaped in (False, True)]
    markers = [*options.null, *spelled, *(text.replace("/", "\\/") for text in spelled)]
    absent = tokens.is_null() if tokens.null_count else None
    return replace(as_cells(nulled(tokens, markers)), null_markers=options.null, absent=absent)


def _sifted(file: TextFile, offset: int, length: int) -> Records:
    """JSON Lines under `--rejects`. Each line is judged alone, since two broken ones can be valid together."""
    data = file.read(offset, length)
    lines = pc.split_pattern(pa.array([data]), b"\n").flatten()
    starts = offset + np.arange(len(lines)) + offsets_and_bytes(lines)[0][:-1]
    is_braced = as_mask(matches(lines, r"(?s)\s*\{.*\}\s*"))
    is_good = is_braced & (is_utf8(data) and Tokens.of(lines.filter(is_braced)).are_valid())
    others, rejects = np.flatnonzero(~is_good), []
    for row, start, line in zip(others, starts[others].tolist(), lines.take(others).to_pylist(), strict=True):
        if not line.strip():
            continue
        reason = fault[1] if (fault := first_fault(line)) else "this is not an object"
        if is_braced[row] and not fault:
            is_good[row] = True
        elif start + len(line) == file.size:
            raise file.fault(start, f"{reason}, and has no line end", CUT_OFF)
        else:
            rejects.append(Reject(file.place(start), reason, line.decode(errors="backslashreplace").rstrip()))
    starts = starts[is_good]
    return Records(Tokens.of(lines.filter(is_good)), lambda row: file.place(starts[row]), len(data), rejects=rejects)
