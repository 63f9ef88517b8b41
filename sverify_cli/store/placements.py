"""A placement as the footer of a Parquet file holds it. docs/storage.md gives the form, which is frozen."""

import base64
import zlib
from collections.abc import Mapping

import numpy as np

from sverify_cli.rows.buffers import Ints
from sverify_cli.rows.placement import Placement, run_starts, spans

_REMOVED, _INSERTED = b"sverify.removed", b"sverify.inserted"
_LENGTH = np.dtype("<u4")


def stored_placement(placement: Placement) -> dict[bytes, bytes]:
    return {_REMOVED: _as_runs(placement.removed), _INSERTED: _as_runs(placement.inserted)}


def parse_placement(footer: Mapping[bytes, bytes]) -> Placement:
    return Placement(_parse_runs(footer[_REMOVED]), _parse_runs(footer[_INSERTED]))


def _as_runs(positions: Ints) -> bytes:
    starts = run_starts(positions)
    lengths = np.diff(starts, append=len(positions))
    gaps = np.diff(positions[starts] + lengths, prepend=0) - lengths
    return base64.b64encode(zlib.compress(np.concatenate([gaps, lengths]).astype(_LENGTH).tobytes(), 3))


def _parse_runs(text: bytes) -> Ints:
    gaps, lengths = np.split(np.frombuffer(zlib.decompress(base64.b64decode(text)), _LENGTH).astype(np.int64), 2)
    return spans(np.cumsum(gaps + lengths) - lengths, lengths)
