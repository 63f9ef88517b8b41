"""What reading finds besides rows: notices, rows that were set aside, and things for the source to remember."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import pyarrow as pa

from sverify_cli.errors import Refused
from sverify_cli.events import notice
from sverify_cli.formats.catalog import FORMATS, WRITABLE, by_extension
from sverify_cli.formats.grid import Reject
from sverify_cli.formats.options import ReadOptions, WriteOptions, exceeds
from sverify_cli.locations import undo
from sverify_cli.locations.locate import locate
from sverify_cli.rows.bag import MemoryBag
from sverify_cli.rows.stream import Stream

_REJECTS = pa.schema({"file": pa.string(), "line": pa.int64(), "reason": pa.string(), "row": pa.string()})


class Findings:
    def __init__(self, bad_row_advice: str = "--rejects FILE sets such rows aside") -> None:
        self.bad_row_advice = bad_row_advice
        """What the command offers for a row that cannot be read."""
        self.learned: dict[str, Any] = {}
        self._notices: dict[str, str] = {}
        self._told: set[str] = set()
        self._rejects: list[pa.RecordBatch] = []
        self._rejected_keys: list[pa.Table] = []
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

    def count(self, rows: int, rejects: list[pa.RecordBatch], keys: list[pa.Table]) -> None:
        """A file has been read to its end."""
        self._rows_read += rows
        self._rejects += rejects
        self._rejected_keys += keys

    def rejected_keys(self) -> MemoryBag | None:
        """Those of the rows that were set aside, where they can be read. None without a key, or such rows."""
        return MemoryBag(pa.concat_tables(self._rejected_keys)) if self._rejected_keys else None

    @contextmanager
    def reading(self, options: ReadOptions, *, strict: bool = False) -> Iterator[None]:
        """Around the reading of all that a command was given."""
        self._rejects, self._rejected_keys, self._rows_read = [], [], 0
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
        with undo.recording(None), place.replacing() as file:  # It tells why a transaction failed.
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
