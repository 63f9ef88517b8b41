"""JSON Lines under `--rejects`: read by the line, so that a broken one takes no other with it."""

import json
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sverify_cli.formats.grid import Reject
from sverify_cli.formats.json.records import Records
from sverify_cli.formats.text import MAX_RECORD_SIZE, TOO_LONG, TextFile, is_utf8
from sverify_cli.locations.seekable import BLOCK_SIZE
from sverify_cli.rows.buffers import Mask, as_mask, offsets_and_bytes
from sverify_cli.rows.types import MAX_NESTING
from sverify_cli.values.json_syntax import are_well_nested, are_well_spelled, check_text
from sverify_cli.values.json_tokens import Tokens


def lines_with_rejects(file: TextFile) -> Iterator[Callable[[], Records]]:
    """One pass over the file."""
    offset = file.start
    while data := file.read(offset, BLOCK_SIZE):
        while b"\n" not in data and offset + len(data) < file.size:
            if len(data) >= MAX_RECORD_SIZE:
                raise file.fault(offset, TOO_LONG)
            data = file.read(offset, 2 * len(data))
        length = len(data) if offset + len(data) == file.size else data.rfind(b"\n") + 1
        yield partial(_sifted, file, data[:length], offset)
        offset += length


def _sifted(file: TextFile, data: bytes, offset: int) -> Records:
    """Each line is judged alone, since two broken ones can be valid together."""
    lines = pc.split_pattern(pa.array([data]), b"\n").flatten()
    starts = offset + np.arange(len(lines)) + offsets_and_bytes(lines)[0][:-1]
    is_good = _are_surely_objects(lines.view(pa.string())) if is_utf8(data) else np.zeros(len(lines), np.bool_)
    others, rejects = np.flatnonzero(~is_good), []
    for row, start, line in zip(others, starts[others].tolist(), lines.take(others).to_pylist(), strict=True):
        if not line.strip():
            continue
        if (reason := _fault_of(line)) is None:
            is_good[row] = True
        elif start + len(line) == file.size:
            raise file.fault(start, f"{reason}, and has no line end", "The file may be cut off: fetch it again.")
        else:
            rejects.append(Reject(file.place(start), reason, line.decode(errors="backslashreplace").rstrip()))
    starts = starts[is_good]
    return Records(Tokens.of(lines.filter(is_good)), lambda row: file.place(starts[row]), len(data), rejects=rejects)


def _are_surely_objects(lines: pa.Array) -> Mask:
    bare = pc.ascii_trim_whitespace(lines)
    likely = as_mask(pc.and_(pc.starts_with(bare, "{"), pc.ends_with(bare, "}"))) & are_well_spelled(lines)
    return likely & are_well_nested(Tokens.of(lines.filter(likely)))


def _fault_of(line: bytes) -> str | None:
    try:
        return None if isinstance(check_text(line), dict) else "this is not an object"
    except json.JSONDecodeError as error:
        return f"this is not valid JSON ({error.msg.removesuffix(' at')})"
    except UnicodeError:
        return "this is not UTF-8"
    except RecursionError:
        return f"values nest more than {MAX_NESTING} levels deep"
