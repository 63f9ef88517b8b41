"""JSON objects as rows."""

import json
import shlex
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain

import pyarrow as pa

from sverify_cli.errors import UnreadableInput
from sverify_cli.formats import sparse
from sverify_cli.formats.grid import Block, Grid
from sverify_cli.formats.json.paths import JsonWalk, NoSuchPath
from sverify_cli.formats.json.records import JsonFile, Keys, Passes, Records
from sverify_cli.formats.json.rejects import lines_with_rejects
from sverify_cli.formats.names import Naming
from sverify_cli.formats.options import ReadOptions
from sverify_cli.formats.text import TextFile
from sverify_cli.parallel import ordered_map
from sverify_cli.rows.buffers import Ints, spread
from sverify_cli.rows.types import require_distinct_names
from sverify_cli.values.cells import Cells, nulled
from sverify_cli.values.json_syntax import check_syntax
from sverify_cli.values.json_tokens import as_cells

_FIRST_LINE = 1 << 20


def read_json(file: TextFile, naming: Naming) -> Grid:
    return _read(file, naming, may_be_one_row=False)


def read_json_lines(file: TextFile, naming: Naming) -> Grid:
    return _read(file, naming, may_be_one_row=True)


def _read(file: TextFile, naming: Naming, *, may_be_one_row: bool) -> Grid:
    options, path = naming.options, _records_path(file, naming.options)
    values = JsonFile(file, path, options)
    if options.rejects is not None and not path and not values.is_array and _has_a_value_a_line(file, may_be_one_row):
        return json_grid(file.label, partial(lines_with_rejects, file), file.size, options)
    only = None if may_be_one_row else values.only_object
    if only is not None and not path and options.usual("records") and not naming.is_exactly(list(only.members)):
        raise UnreadableInput(
            f"{file.label} has nothing at the remembered --records {shlex.quote(options.usual('records'))}, and may be "
            f"an error message: {only.values.text(0):.200}. Fetch it again, or pass its own --records PATH."
        )
    if only is not None and len(naming.known(list(only.members))) < len(naming.changed(list(only.members))):
        nested = (value[0].as_py()[:1] in "[{" for value in only.members.values())
        if any(nested):
            paths = sorted(_arrays_in(check_syntax(only.values.text(0))), key=lambda found: found[0])
            under = (
                f"If the rows are under {paths[-1][1]!r}, pass --records {shlex.quote(paths[-1][1])}. " if paths else ""
            )
            raise UnreadableInput(
                f"{file.label} is one object, not an array of rows. {under}If it is one row, pass --input-format jsonl."
            )
    passes, keys = values.survey()
    return json_grid(file.label, passes, file.size, options, keys)


def _records_path(file: TextFile, options: ReadOptions) -> str | None:
    """A remembered path gives way to a file that does not have it."""
    if options.records is not None or not (usual := options.usual("records")):
        return options.records or None
    walk = JsonWalk(file)
    with suppress(NoSuchPath):
        walk.array_at(walk.next_content(file.start), usual)
        return str(usual)
    return None


def _has_a_value_a_line(file: TextFile, is_named_so: bool) -> bool:
    """Objects that are spread over lines cannot be set aside by the line."""
    lines = [line.strip() for line in file.read(file.start, _FIRST_LINE).split(b"\n", 50)[:50] if line.strip()]
    whole = sum(line.startswith(b"{") and line.endswith(b"}") for line in lines)
    is_indented = not lines or lines[0] == b"{"
    return not is_indented and (is_named_so or 2 * whole >= len(lines) > 1)


def _arrays_in(value: object, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[bool, int], str]]:
    """Each with how much it looks like rows."""
    if isinstance(value, list) and all(isinstance(item, dict | list) for item in value):
        yield (all(isinstance(item, dict) for item in value), len(value)), ".".join(path)
    for key, inner in value.items() if isinstance(value, dict) else ():
        yield from _arrays_in(inner, (*path, key))


def json_grid(
    label: str, passes: Passes, extent: int, options: ReadOptions, keys: Iterable[Keys] | None = None
) -> Grid:
    """A key may first appear in the last record, so the names take a pass of their own, unless each block's `keys`
    are given. No rows give no names.
    """
    keys = ordered_map(lambda parse: parse().keys, passes()) if keys is None else keys
    found = dict.fromkeys(each for each in keys if each is not None)
    names = list(dict.fromkeys(chain.from_iterable(found)))
    if found:
        require_distinct_names(names, label)

    def block(parse: Callable[[], Records]) -> Block:
        members, count = (records := parse()).members, len(records.values)

        def column(texts: pa.Array, rows: Ints) -> Cells:
            if count * len(names) > sparse.BATCH_CELLS:
                return sparse.SparseCells(_cells(texts, options), rows, count, tells_absent=options.fill_missing)
            return _cells(spread(texts, rows, count), options)

        columns = {name: column(*members.present(name)) for name in names}
        return Block(columns, records.place, records.share, records.values.text, records.rejects)

    return Grid(label, list(names), lambda: (partial(block, parse) for parse in passes()), extent)


def _cells(tokens: pa.Array, options: ReadOptions) -> Cells:
    """Markers are matched as written, so that an escape can protect a text as quotes do in CSV."""
    spelled = [json.dumps(marker, ensure_ascii=escaped) for marker in options.null for escaped in (False, True)]
    markers = [*options.null, *spelled, *(text.replace("/", "\\/") for text in spelled)]
    absent = tokens.is_null() if options.fill_missing and tokens.null_count else None
    return replace(as_cells(nulled(tokens, markers)), null_markers=options.null, absent=absent)
