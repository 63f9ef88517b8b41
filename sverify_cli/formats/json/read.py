"""JSON objects as rows."""

import json
import re
import shlex
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain, islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sverify_cli.errors import UnreadableInput
from sverify_cli.formats.grid import AmbiguousLine, Block, Grid, Reject, require_few_columns
from sverify_cli.formats.json.document import CUT_OFF, JsonWalk, may_be_pages
from sverify_cli.formats.json.records import JsonFile, Keys, Passes, Records
from sverify_cli.formats.options import ReadOptions
from sverify_cli.formats.target import Naming
from sverify_cli.formats.text import TextFile, is_utf8
from sverify_cli.parallel import ordered_map
from sverify_cli.rows.buffers import Ints, as_mask, offsets_and_bytes, spread
from sverify_cli.rows.types import require_distinct_names
from sverify_cli.values.cells import BATCH_CELLS, Cells, SparseCells, matches, nulled
from sverify_cli.values.json_tokens import Tokens, as_cells, check_text, is_surely_valid

_FIRST_LINE = 1 << 20
_ERRORS = r"(?i)(.*\.)?(errors?|warnings)(\..*)?"


def read_json(file: TextFile, naming: Naming, *, may_be_one_row: bool = False) -> Grid:
    options, path = naming.options, _records_path(file, naming.options)
    values = JsonFile(file, path, options)
    if options.rejects is not None and not path and not values.is_array and _has_a_value_a_line(file, may_be_one_row):
        return _unless_pages(json_grid(file.label, partial(_lines_with_rejects, file), file.size, naming), file, naming)
    if not may_be_one_row and values.is_one_object and (path := _rows_inside(file, naming)):
        flag = f"--records {shlex.quote(path)}"
        file.findings.note("records", f"{file.label}: only its array {path!r} is read, as by {flag}.")
        file.findings.learned["records"] = path
        values = JsonFile(file, path, options)
    if values.is_array and not path:
        _require_no_pair(file)
    passes, keys = values.survey()
    grid = replace(json_grid(file.label, passes, file.size, naming, keys), page=values.page)
    return grid if path else _unless_pages(grid, file, naming)


read_json_lines = partial(read_json, may_be_one_row=True)


def _unless_pages(grid: Grid, file: TextFile, naming: Naming) -> Grid:
    """Objects that follow one another are rows, but so they look too when each is a page of an API's answer."""
    if naming.options.input_format == "jsonl" or len(naming.known(grid.names)) == len(naming.changed(grid.names)):
        return grid
    walk, path = JsonWalk(file), None
    with suppress(UnreadableInput):  # Under --rejects the first line may be broken.
        arrays = walk.arrays_in(walk.start)
        path = next((path for path, first in arrays if first == b"{" and may_be_pages(grid.names, path)), None)
    if path is None:
        return grid
    problem = f"{file.label} may be a series of pages, each with its rows in {path!r}."
    hint = f"Pass --records {shlex.quote(path)} if it is, or --input-format jsonl if each object is a row."
    raise UnreadableInput(problem, AmbiguousLine.code, hint=hint)


def _require_no_pair(file: TextFile) -> None:
    """Some APIs answer with `[{about the page}, [rows]]`."""
    walk = JsonWalk(file)
    if [file.read(value, 1) for _, value in islice(walk.elements(walk.start), 2)] == [b"{", b"["]:
        hint = "Pass --records 1 if that array holds the rows. If not, write all rows alike."
        raise UnreadableInput(f"{file.label} has an object and then an array.", hint=hint)


def _rows_inside(file: TextFile, naming: Naming) -> str | None:
    """The path of a lone object's only array of objects. None if the object is itself a row."""
    walk, usual = JsonWalk(file), naming.options.usual("records")
    members = dict(walk.members(start := walk.start))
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


def _records_path(file: TextFile, options: ReadOptions) -> str | None:
    """A remembered path gives way to a file that does not have it."""
    if options.records is not None or not (usual := options.usual("records")):
        return options.records or None
    with suppress(UnreadableInput):
        (walk := JsonWalk(file)).array_at(walk.start, usual)
        return str(usual)
    return None


def _has_a_value_a_line(file: TextFile, is_named_so: bool) -> bool:
    """Objects that are spread over lines cannot be set aside by the line."""
    lines = [line.strip() for line in file.read(file.start, _FIRST_LINE).split(b"\n", 50)[:50] if line.strip()]
    whole = sum(line.startswith(b"{") and line.endswith(b"}") for line in lines)
    is_indented = not lines or lines[0] == b"{"
    return not is_indented and (is_named_so or 2 * whole >= len(lines) > 1)


def json_grid(label: str, passes: Passes, extent: int, naming: Naming, keys: Iterable[Keys] | None = None) -> Grid:
    """A key may first appear in the last record, so the names take a pass of their own, unless each block's `keys`
    are given. No rows give no names.
    """
    options = naming.options
    keys = ordered_map(lambda parse: parse().keys, passes()) if keys is None else keys
    found = dict.fromkeys(each for each in keys if each is not None)
    written = list(dict.fromkeys(chain.from_iterable(found)))
    require_few_columns(len(written), label)
    if found:
        require_distinct_names(written, label)
    spellings = _spellings(written, passes, naming)

    def block(parse: Callable[[], Records]) -> Block:
        members, count = (records := parse()).members, len(records.values)

        def column(texts: pa.Array, rows: Ints) -> Cells:
            if count * len(spellings) > BATCH_CELLS:
                return SparseCells(_cells(texts, options), rows, count)
            return _cells(spread(texts, rows, count), options)

        columns = {name: column(*members.present(*alike)) for name, alike in spellings.items()}
        return Block(columns, records.place, records.share, records.values.text, records.rejects)

    return Grid(label, list(spellings), lambda: (partial(block, parse) for parse in passes()), extent)


def _spellings(keys: list[str], passes: Passes, naming: Naming) -> dict[str, list[str]]:
    """The keys of each column. `id` and `ID` are one, unless an object or the table has both."""
    groups: dict[str, list[str]] = {}
    for key in keys:
        groups.setdefault(key.strip().casefold(), []).append(key)
    alike = [group for group in groups.values() if len(group) > 1 and len(set(group) & set(naming.expected)) < 2]
    for parse in passes() if alike else ():
        members = parse().members
        alike = [group for group in alike if np.diff(members.present(*group)[1]).all()]
    merged = {group[0]: group for group in alike}
    others = {key for group in alike for key in group[1:]}
    return {key: merged.get(key, [key]) for key in keys if key not in others}


def _cells(tokens: pa.Array, options: ReadOptions) -> Cells:
    """Markers are matched as written, so that an escape can protect a text as quotes do in CSV."""
    spelled = [json.dumps(marker, ensure_ascii=escaped) for marker in options.null for escaped in (False, True)]
    markers = [*options.null, *spelled, *(text.replace("/", "\\/") for text in spelled)]
    absent = tokens.is_null() if tokens.null_count else None
    return replace(as_cells(nulled(tokens, markers)), null_markers=options.null, absent=absent)


def _lines_with_rejects(file: TextFile) -> Iterator[Callable[[], Records]]:
    """One pass over JSON Lines under `--rejects`, by the line, so that a broken one takes no other with it."""
    return (partial(_sifted, file, *block) for block in file.whole_lines())


def _sifted(file: TextFile, data: bytes, offset: int) -> Records:
    """Each line is judged alone, since two broken ones can be valid together."""
    lines = pc.split_pattern(pa.array([data]), b"\n").flatten()
    starts = offset + np.arange(len(lines)) + offsets_and_bytes(lines)[0][:-1]
    is_good = as_mask(matches(lines, r"(?s)\s*\{.*\}\s*"))
    is_good &= is_utf8(data) and is_surely_valid(Tokens.of(lines.filter(is_good)))
    others, rejects = np.flatnonzero(~is_good), []
    for row, start, line in zip(others, starts[others].tolist(), lines.take(others).to_pylist(), strict=True):
        if not line.strip():
            continue
        if (reason := _fault_of(line)) is None:
            is_good[row] = True
        elif start + len(line) == file.size:
            raise file.fault(start, f"{reason}, and has no line end", CUT_OFF)
        else:
            rejects.append(Reject(file.place(start), reason, line.decode(errors="backslashreplace").rstrip()))
    starts = starts[is_good]
    return Records(Tokens.of(lines.filter(is_good)), lambda row: file.place(starts[row]), len(data), rejects=rejects)


def _fault_of(line: bytes) -> str | None:
    try:
        return None if isinstance(check_text(line), dict) else "this is not an object"
    except json.JSONDecodeError as error:
        return f"this is not valid JSON ({error.msg.removesuffix(' at')})"
    except (UnicodeError, RecursionError):
        return "this is not UTF-8, or nests too deeply"
