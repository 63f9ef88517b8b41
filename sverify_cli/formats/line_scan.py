"""Line matching: a file's lines are hashed, and only those that an earlier file lacks are parsed.

A line whose hash is known stands for the row that it was read as, provided that everything which decides what a line
means is the same. `replace` knows the hashes from its line cache, and `diff` takes them from the older file. Both try
it only to a quiet success: at anything else `NotByLines` is raised, and the caller reads the whole file.
"""

import hashlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from sverify_cli.errors import UnreadableInput
from sverify_cli.events import progress
from sverify_cli.formats.footer import ENDING
from sverify_cli.formats.grid import Block, Lines
from sverify_cli.formats.typed_rows import TypedRows
from sverify_cli.parallel import for_each, ordered_map
from sverify_cli.rows.bag import MemoryBag, within
from sverify_cli.rows.buffers import GONE, Ints, from_offsets, offsets_and_bytes, offsets_of
from sverify_cli.rows.hashes import HASH, Hashes, equal, joined, row_hashes
from sverify_cli.rows.index import CHUNK, MOST_HASHES, HashIndex, sorted_with_positions
from sverify_cli.rows.types import plain_schema

SMALLEST_FILE = 8 << 20
SPAN = 2 << 20
_LF, _CR = ord("\n"), ord("\r")
_LENGTH = np.dtype(np.uint16)
_USUAL_LINE = 1024
LONGEST_LINE = (1 << 16) - 1
PIECE = 256
"""The bytes that are summed at once. With 128 words of 16 bits and factors of 30, a float's 53 bits stay exact."""
_PRIME = np.uint64(2**32 - 5)
_SUMS = 4
_BYTES_AT_ONCE = 1 << 18  # So that they stay in the processor's cache, as floats too.
_MASKS = np.where(np.arange(PIECE) < np.arange(PIECE + 1)[:, None], 255, 0).astype(np.uint8).view(np.uint64)


class NotByLines(Exception):
    """Passing over lines is not safe or does not pay, so the file is to be parsed whole."""


@dataclass(frozen=True)
class KnownLines:
    """For each of some rows, in their order, the hash of a line that was read as that row."""

    secret: bytes
    """What the lines were hashed with."""
    hashes: Hashes


@dataclass(frozen=True)
class _Span:
    """Whole lines of about `SPAN` bytes, which one thread reads."""

    start: int
    end: int
    first_line: int
    lengths: Ints


def worth_matching(reader: TypedRows) -> Lines | None:
    """The lines of a text file that is large enough to repay it."""
    lines = reader.grid.lines
    return lines if lines is not None and lines.end - lines.start >= SMALLEST_FILE else None


class LineMatch:
    """A file's lines, paired with known ones. No line is parsed before `fresh_rows`."""

    def __init__(self, reader: TypedRows, lines: Lines, known: KnownLines) -> None:
        self._reader, self._lines = reader, lines
        # With over twice as many lines, most of them are new.
        most = min(2 * len(known.hashes), MOST_HASHES - len(known.hashes))
        self.hashes, self._spans = _scan(lines, known.secret, most)
        self.origins = origins(known.hashes, self.hashes)
        """For each line its position among the known ones, or GONE."""
        self.fresh = np.flatnonzero(self.origins == GONE)
        """The positions of the lines that are not known."""

    def fresh_rows(self) -> MemoryBag:
        """Each of these lines must be one row, fit the types and give no cause for a notice."""

        def read(text: pa.Array) -> tuple[pa.RecordBatch, Hashes]:
            if (batch := self._reader.typed(self._parsed(text, self._lines.start))) is None:
                raise NotByLines
            return batch, row_hashes(batch)

        parsed = list(ordered_map(read, self._texts(self.fresh)))
        # A line may be a total or a count of rows only at the end. So that is always parsed, with lines to compare.
        ending = pa.concat_arrays(list(self._texts(np.arange(max(len(self.hashes) - ENDING, 0), len(self.hashes)))))
        is_open = not self._lines.file.read(self._lines.end - 1, 1).endswith(b"\n")
        self._parsed(ending, self._lines.end + is_open - len(offsets_and_bytes(ending)[1]))
        if not (self._lines.file.is_untouched and self._reader.findings.is_silent):
            raise NotByLines
        rows = pa.Table.from_batches([batch for batch, _ in parsed], plain_schema(self._reader.layout))
        return MemoryBag(rows, joined(hashes for _, hashes in parsed))

    def _parsed(self, text: pa.Array, offset: int) -> Block:
        try:
            block = self._lines.parse(offsets_and_bytes(text)[1].tobytes(), offset)
        except UnreadableInput:
            raise NotByLines from None
        # No line can hold two rows, so if the counts agree each holds one.
        if len(block) != len(text):
            raise NotByLines
        return block

    def _texts(self, chosen: Ints) -> Iterator[pa.Array]:
        """The chosen lines, in arrays that are worth a thread."""

        def pick(wanted: tuple[_Span, Ints]) -> pa.Array:
            span, here = wanted
            data, size = _read(self._lines, span.start, span.end)
            if size != (offsets := offsets_of(span.lengths))[-1]:
                raise NotByLines
            return from_offsets(pa.binary(), offsets, data).take(here)

        wanted = ((span, within(chosen, span.first_line, len(span.lengths))) for span in self._spans)
        group, size = [], 0
        for text in ordered_map(pick, (each for each in wanted if len(each[1]))):
            group.append(text)
            if (size := size + text.nbytes) >= SPAN:
                yield pa.concat_arrays(group)
                group, size = [], 0
        if group:
            yield pa.concat_arrays(group)


def hash_lines(lines: Lines, rows: int) -> KnownLines:
    """For a file that was read as so many rows, the hash of each one's line."""
    secret = os.urandom(32)  # Nobody who writes a file may know it, or they could make two lines agree.
    hashes, _ = _scan(lines, secret, rows)
    # No line can hold two rows, so if the counts agree each holds one.
    if len(hashes) != rows or not lines.file.is_untouched:
        raise NotByLines
    return KnownLines(secret, hashes)


def _scan(lines: Lines, secret: bytes, most: int) -> tuple[Hashes, list[_Span]]:
    """The hash of each of at `most` so many lines, and enough to find each line again."""

    def scan(bounds: tuple[int, int]) -> tuple[int, int, Ints, Hashes]:
        data, size = _read(lines, *bounds)
        starts, lengths = _split(data, size)
        return *bounds, lengths.astype(_LENGTH), line_hashes(data, starts, lengths, secret)

    spans, hashes, count = [], np.empty(most, HASH), 0  # What stays empty takes no memory.
    with progress(f"reading {lines.file.label}", lines.end - lines.start) as advance:
        for start, end, lengths, some in ordered_map(scan, pairwise(_cuts(lines))):
            spans.append(_Span(start, end, count, lengths))
            if (count := count + len(some)) > most:
                raise NotByLines
            hashes[count - len(some) : count] = some
            advance(end - start)
    return hashes[:count], spans


def _cuts(lines: Lines) -> Iterator[int]:
    """The start, the end, and between them the start of a line about every `SPAN` bytes."""
    yield (cut := lines.start)
    while (cut := cut + SPAN) < lines.end:
        found = lines.file.read(cut, _USUAL_LINE).find(b"\n") + 1 or lines.file.read(cut, LONGEST_LINE).find(b"\n") + 1
        if not found and cut + LONGEST_LINE < lines.end:
            raise NotByLines
        if not found or (cut := cut + found) >= lines.end:
            break
        yield cut
    yield lines.end


def _read(lines: Lines, start: int, end: int) -> tuple[bytes, int]:
    """Whole lines with a `PIECE` to spare, and their size. The last one gets its LF if it has none."""
    data, size = lines.file.read(start, end - start + PIECE), end - start
    if end < lines.end and len(data) == size + PIECE:
        return data, size
    data = data[:size].removesuffix(b"\n") + b"\n"
    return data + bytes(PIECE), len(data)


def _split(data: bytes, size: int) -> tuple[Ints, Ints]:
    """The start and length of each line."""
    content = np.frombuffer(data, np.uint8, size)
    ends = np.flatnonzero(content == _LF) + 1
    lengths = np.diff(ends, prepend=0)
    # A CR without an LF ends a row too.
    has_lone_return = b"\r" in data and (content[np.flatnonzero(content[:-1] == _CR) + 1] != _LF).any()
    if content[-1] != _LF or has_lone_return or lengths.max() > LONGEST_LINE:
        raise NotByLines
    return ends - lengths, lengths


def line_hashes(data: bytes, starts: Ints, lengths: Ints, secret: bytes) -> Hashes:
    """A line must include its one LF, so that zeros behind it make no other line. A `PIECE` must follow the last.

    A line is read as 16-bit words. Each quarter of its 16-byte hash is the sum of those words times secret random
    numbers below 2**30, modulo a prime. Whatever two lines differ in, at most one value of the number for a differing
    word makes their sums agree. So the chance that two given lines have the same hash is at most 2**-120, by proof and
    not by assumption. The sums are a product of matrices, which makes them several times quicker than SHA-256.
    """
    sums = _piece_sums(data, starts, lengths, _factors(secret, 0))
    longer = np.arange(len(starts))
    for done in range(PIECE, int(lengths.max()), PIECE):
        longer = longer[lengths[longer] > done]
        sums[longer] += _piece_sums(data, starts[longer] + done, lengths[longer] - done, _factors(secret, done))
    sums -= sums // _PRIME * _PRIME  # NumPy divides many times faster than it takes a remainder.
    return sums.astype("<u4").view(HASH).ravel()


def _piece_sums(data: bytes, starts: Ints, lengths: Ints, factors: NDArray[np.float64]) -> NDArray[np.uint64]:
    width = min(PIECE, (int(lengths.max()) + 7) // 8 * 8)
    pieces = np.ndarray(len(data) - width + 1, f"V{width}", data, strides=(1,))
    masks, sums = np.ascontiguousarray(_MASKS[: width + 1, : width // 8]), np.empty((len(starts), _SUMS))
    for first in range(0, len(starts), step := _BYTES_AT_ONCE // width):
        some = slice(first, first + step)
        words = pieces[starts[some]].view(np.uint64).reshape(-1, width // 8)
        words &= masks.take(lengths[some], axis=0, mode="clip")
        np.matmul(words.view("<u2").astype(np.float64), factors[: width // 2], out=sums[some])
    return sums.astype(np.int64).view(np.uint64)


@lru_cache(LONGEST_LINE // PIECE + 1)
def _factors(secret: bytes, offset: int) -> NDArray[np.float64]:
    random = hashlib.shake_128(secret + offset.to_bytes(4, "little")).digest(PIECE // 2 * _SUMS * 4)
    return np.array(np.frombuffer(random, "<u4").reshape(-1, _SUMS) >> 2, np.float64)


def origins(old: Hashes, new: Hashes) -> Ints:
    """For each of `new` its position in `old`, or GONE. Equal hashes are paired copy for copy, in order."""
    found, crowded = _likely_origins(old, new)

    def confirm(start: int) -> None:
        some = found[start : start + CHUNK]
        some[~equal(old.take(some, mode="clip"), new[start : start + CHUNK])] = GONE

    for_each(confirm, range(0, len(new), CHUNK))
    were, are = crowded[crowded < len(old)], crowded[crowded >= len(old)] - len(old)
    found[are] = GONE
    left, right = HashIndex.of(old[were]), HashIndex.of(new[are])
    for mine, theirs in left.partners(right):
        found[are[right.positions[theirs]]] = were[left.positions[mine]]
    return found


def _likely_origins(old: Hashes, new: Hashes) -> tuple[Ints, Ints]:
    """Sorted together by their first bits, the two lines of a pair are neighbours. Two indexes would take far longer.

    Also lists those of which three or more are alike, counting on from `old` into `new`.
    """
    count = len(old) + len(new)
    packed, position_bits = sorted_with_positions([old.view(np.uint64)[::2], new.view(np.uint64)[::2]])
    found, is_crowded = np.full(len(new), GONE, np.int32), np.zeros(count, np.bool_)

    def pair(start: int) -> None:
        some = packed[start : start + CHUNK + 2]
        places, is_like_next = (some & position_bits).view(np.int64), some[1:] ^ some[:-1] <= position_bits
        is_old = places < len(old)
        firsts = np.flatnonzero(is_like_next & is_old[:-1] & ~is_old[1:])
        found[places.take(firsts + 1) - len(old)] = places.take(firsts)
        threes = np.flatnonzero(is_like_next[1:] & is_like_next[:-1])
        is_crowded[places[threes[:, None] + np.arange(3)]] = True

    for_each(pair, range(0, count, CHUNK))
    return found, np.flatnonzero(is_crowded)
