"""The values of JSON objects, sorted into columns by their keys."""

import json
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sverify_cli.rows.buffers import Ints, spread
from sverify_cli.rows.types import ConversionError
from sverify_cli.values.json_tokens import Tokens, unquoted

MAX_KEYS = 10_000


class BadRecord(ConversionError):
    """An object, or an array that stands for one, that cannot be a row."""

    def __init__(self, row: int, text: str) -> None:
        super().__init__(text)
        self.row = row


class Members(Mapping[str, pa.Array]):
    """Minified values by key, NULL where an object lacks the key. Arrays take their keys from `positional`.

    A column is made only when it is asked for, so the keys alone are cheap.
    """

    def __init__(self, records: Tokens, positional: Sequence[str] = ()) -> None:
        offsets, self._tokens = records.children()
        self._count, sizes = len(records), np.diff(offsets)
        owners, values, written_keys = _entries(records, self._tokens, offsets, positional)
        keys, codes = _numbered(written_keys)
        if len(keys) > MAX_KEYS:
            raise BadRecord(0, f"the objects have more than {MAX_KEYS:,} different keys")

        # The fullest object gives the order, so that it does not depend on which keys the first one leaves out.
        fullest = codes[owners == sizes.argmax()].tolist() if keys else []
        by_key = codes.astype(np.uint16).argsort(kind="stable")
        codes, self._owners, self._values = codes[by_key], owners[by_key], values[by_key]
        if len(twice := np.flatnonzero((self._owners[1:] == self._owners[:-1]) & (codes[1:] == codes[:-1]))):
            raise BadRecord(self._owners[twice[0]], f"the key {keys[codes[twice[0]]]!r} is repeated in one object")
        spans = [slice(*span) for span in pairwise(codes.searchsorted(np.arange(len(keys) + 1, dtype=codes.dtype)))]
        self._spans = {keys[code]: spans[code] for code in (*fullest, *range(len(keys)))}

    def __len__(self) -> int:
        return len(self._spans)

    @property
    def value_count(self) -> int:
        return len(self._values)

    def __iter__(self) -> Iterator[str]:
        return iter(self._spans)

    def __contains__(self, key: object) -> bool:
        return key in self._spans

    def __getitem__(self, key: str) -> pa.Array:
        if key not in self:
            raise KeyError(key)
        return spread(*self.present(key), self._count)

    def present(self, key: str) -> tuple[pa.Array, Ints]:
        """The values of the objects that have the key, if any do, and which objects those are."""
        span = self._spans.get(key, slice(0))
        return self._tokens.texts(self._values[span]), self._owners[span]


def _entries(records: Tokens, tokens: Tokens, offsets: Ints, positional: Sequence[str]) -> tuple[Ints, Ints, pa.Array]:
    """For each value in the records: which record has it, which of the tokens it is, and its key as JSON."""
    rows, sizes = np.arange(len(records), dtype=np.int32), np.diff(offsets)
    if not (positional and (is_array := records.brackets() == ord("[")).any()):
        return rows.repeat(sizes // 2), np.arange(1, len(tokens), 2), tokens.written(slice(0, None, 2))
    if len(uneven := np.flatnonzero(is_array & (sizes != len(positional)))):
        raise BadRecord(uneven[0], f"{sizes[uneven[0]]} value(s) where there are {len(positional)} column(s)")
    owners = rows.repeat(sizes)
    ranks = np.arange(len(tokens)) - offsets[owners]
    values = np.flatnonzero(is_array[owners] | (ranks % 2 == 1))
    keys = pa.concat_arrays([tokens.written(slice(None)), pa.array(map(json.dumps, positional), pa.string())])
    return (
        owners[values],
        values,
        keys.take(np.where(is_array[owners[values]], len(tokens) + ranks[values], values - 1)),
    )


def _numbered(written_keys: pa.Array) -> tuple[list[str], Ints]:
    """The distinct keys in their order of appearance, and which each of these is. One key has many spellings."""
    spellings = written_keys.dictionary_encode()
    keys = unquoted(pc.ascii_trim_whitespace(spellings.dictionary)).dictionary_encode()
    return keys.dictionary.to_pylist(), keys.indices.to_numpy().take(spellings.indices.to_numpy())
