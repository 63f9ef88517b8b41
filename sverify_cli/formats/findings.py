"""What reading finds besides rows: notices, rows that were set aside, and things for the source to remember."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sverify_cli.errors import Refused
from sverify_cli.events import notice
from sverify_cli.formats.catalog import FORMATS, WRITABLE, by_extension
from sverify_cli.formats.grid import Reject
from sverify_cli.formats.options import ReadOptions, WriteOptions, exceeds
from sverify_cli.locations.local import recording_undo
from sverify_cli.locations.locate import locate
from sverify_cli.rows.bag import Bag, MemoryBag, Stream
from sverify_cli.rows.buffers import Ints, all_but, as_mask
from sverify_cli.rows.change import rows_with_keys
from sverify_cli.values.render import as_text

_ESCAPE = re.compile(r"(?i)\\x[0-9a-f]{2}|\\u(?!d[89a-f])[0-9a-f]{4}")
_REJECTS = pa.schema({"file": pa.string(), "line": pa.int64(), "reason": pa.string(), "row": pa.string()})


@dataclass(frozen=True)
class RejectedKeys:
    """Of the rows that were set aside."""

    sure: pa.Table
    other_lines: Sequence[str]
    """Those whose key cannot be read, or cannot be told from their other cells."""

    def rows_in(self, table: Bag) -> Ints:
        """The positions of the rows that have a sure key, or all words of whose key are on one of the other lines."""
        found = rows_with_keys(table, MemoryBag(self.sure))
        if not (self.other_lines and table):
            return found
        # A line that is set aside may spell a letter as JSON does, or have a byte of a code page.
        lines = [_ESCAPE.sub(lambda code: chr(int(code[0][2:], 16)), line) for line in self.other_lines]
        on_lines, lines_with = _words(pa.array(lines, pa.string())), defaultdict(set)
        for line, words in enumerate(on_lines.to_pylist()):
            for word in words:
                lines_with[word].add(line)
        keys = (
            pc.binary_join_element_wise(*map(as_text, each.columns), " ")
            for each in table.batches(self.sure.schema.names)
        )
        in_keys = pa.chunked_array(map(_words, keys)).combine_chunks()
        is_unknown = pc.invert(pc.is_in(in_keys.flatten(), on_lines.flatten()))
        ruled_out = pc.list_parent_indices(in_keys).filter(is_unknown).to_numpy()
        rows = np.flatnonzero(all_but(ruled_out, len(table)) & as_mask(in_keys.is_valid()))
        on_one_line = [
            bool(set.intersection(*map(lines_with.__getitem__, key))) for key in in_keys.take(rows).to_pylist()
        ]
        return np.union1d(found, rows[np.array(on_one_line, np.bool_)])


def _words(text: pa.Array) -> pa.Array:
    """Runs of letters and digits, without leading zeros."""
    spaced = pc.replace_substring_regex(text, r"[^\pL\pN]+", " ")
    return pc.split_pattern(pc.utf8_trim(pc.replace_substring_regex(spaced, r"\b0+(\d)", r"\1"), " "), " ")


class Findings:
    def __init__(self, bad_row_advice: str = "--rejects FILE sets such rows aside") -> None:
        self.bad_row_advice = bad_row_advice
        """What the command offers for a row that cannot be read."""
        self.learned: dict[str, Any] = {}
        self._notices: dict[str, str] = {}
        self._told: set[str] = set()
        self._rejects: list[pa.RecordBatch] = []
        self._rejected_keys: list[RejectedKeys] = []
        self._rows_read = 0

    def note(self, topic: str, text: str) -> None:
        """Only the first notice on a topic is kept, so that neither a second pass nor a thousand parts repeat it.

        It tells what was done. `--strict` refuses it, so it must name the flag that says the same.
        """
        self._notices.setdefault(topic, text)

    @property
    def is_silent(self) -> bool:
        return not self._notices

    @contextmanager
    def on_trial(self) -> Iterator[None]:
        """Starts with nothing found, and forgets what is."""
        kept, self._notices, self.learned = (self._notices, self.learned), {}, {}
        try:
            yield
        finally:
            self._notices, self.learned = kept

    def count(self, rows: int, rejects: list[pa.RecordBatch], keys: list[RejectedKeys]) -> None:
        """A file has been read to its end."""
        self._rows_read += rows
        self._rejects += rejects
        self._rejected_keys += keys

    def rejected_keys(self) -> RejectedKeys | None:
        """None without a key, or rows that were set aside."""
        if not (keys := self._rejected_keys):
            return None
        lines = [line for each in keys for line in each.other_lines]
        return RejectedKeys(pa.concat_tables(each.sure for each in keys), lines)

    @contextmanager
    def reading(self, options: ReadOptions, *, strict: bool = False) -> Iterator[None]:
        """Around the reading of all that a command was given."""
        self._rejects, self._rejected_keys, self._rows_read = [], [], 0
        if options.rejects is not None:
            self.bad_row_advice = "mend it in the file, as it cannot be set aside"
        try:
            yield
        except Exception:
            self.tell(strict=False)  # A notice often explains the failure.
            raise
        self.tell(strict=strict)
        self._set_aside(options)

    def tell(self, *, strict: bool) -> None:
        untold = {topic: text for topic, text in self._notices.items() if topic not in self._told}
        self._told.update(untold)
        if strict and untold:
            raise Refused("\n  ".join(["--strict refuses a file that gets a notice:", *untold.values()]), "strict")
        for text in untold.values():
            notice(text)

    def _set_aside(self, options: ReadOptions) -> None:
        """The file is written even if it is empty, so that it never shows an earlier night's rows."""
        if options.rejects is None:
            return
        place = locate(options.rejects)
        with recording_undo(None), place.replacing() as file:  # It tells why a transaction failed.
            kind = by_extension(place.label, WRITABLE) or FORMATS["csv"]
            kind.write(Stream(_REJECTS, self._rejects), file, WriteOptions())
        if not (count := sum(map(len, self._rejects))):
            return
        whole = count + self._rows_read
        summary = f"{count:,} row(s) of {whole:,} could not be read, and are listed in {options.rejects}"
        if options.max_rejects is not None and exceeds(count, options.max_rejects, whole):
            raise Refused(
                f"{summary}: more than --max-rejects {options.max_rejects}.",
                "too-many-rejects",
                hint="See the reasons there, or raise the limit.",
            )
        notice(f"{summary}.")


def rejects_batch(rejects: Sequence[Reject]) -> pa.RecordBatch:
    """Compact, and in the order of the file."""
    rows = sorted((each.place.label, each.place.number, each.reason, each.text) for each in rejects)
    labels, *others = zip(*rows, strict=True)
    return pa.record_batch([[label.encode(errors="replace") for label in labels], *others], schema=_REJECTS)
