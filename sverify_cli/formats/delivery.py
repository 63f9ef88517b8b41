"""What a command is given to read: one or more files, each recognised when it is opened."""

import re
from collections.abc import Callable, Sequence
from pathlib import PurePosixPath
from typing import IO

from sverify_cli.errors import UnreadableInput, UsageError
from sverify_cli.formats.arrow import snapshot_grid
from sverify_cli.formats.catalog import FORMATS, READABLE, Format, by_extension, by_signature
from sverify_cli.formats.findings import Findings
from sverify_cli.formats.grid import Grid, Page
from sverify_cli.formats.names import Naming
from sverify_cli.formats.options import ReadOptions
from sverify_cli.formats.text import TextFile
from sverify_cli.locations.locate import locate
from sverify_cli.locations.location import Location
from sverify_cli.locations.parts import Part, is_tar, parts_at, signs_of_more
from sverify_cli.locations.receipt import Receipt
from sverify_cli.locations.seekable import SUFFIX

_OTHER_FORMATS = {
    rb"\xd0\xcf\x11\xe0": ("an old or encrypted Excel file", "Save it as .xlsx or CSV."),
    rb"(?s).{8}DUCK[^ -~]": ("a DuckDB database", "Export a table as Parquet."),
    rb"Obj\x01": ("an Avro file", "Convert it to Parquet or JSON Lines."),
    rb"ORC[\x00-\x08]": ("an ORC file", "Convert it to Parquet."),
    rb"%PDF-\d": ("a PDF document, not a table", "Check the download."),
    rb"7z\xbc\xaf|Rar!\x1a|\x04\x22\x4d\x18": ("packed with 7-Zip, RAR or LZ4", "Unpack it first."),
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|\?xml)": ("an HTML or XML page, not a table", "Check the download."),
}
_JSON_START = re.compile(rb'\s*(\[\s*(\{|\[|\]\s*$)|\{\s*["}])')


class EmptyInput(UnreadableInput):
    """There is not even a header."""


class InputFile(TextFile):
    """One file: decompressed, of a known format and, if that is text, in UTF-8."""

    def __init__(self, label: str, file: IO[bytes], findings: Findings) -> None:
        super().__init__(label, file, findings)
        self._format: Format | None = None

    def recognise(self, options: ReadOptions) -> Format:
        """Make the content readable, once, and say what it is."""
        self._format = self._format or self._recognise(options)
        return self._format

    def _recognise(self, options: ReadOptions) -> Format:
        self.decompress()
        head = self.read(0, 512)
        for pattern, (what, hint) in _OTHER_FORMATS.items():
            if re.match(pattern, head) and not options.input_format:
                raise UnreadableInput(f"{self.label} is {what}.", hint=hint)
        if is_tar(head):
            raise UnreadableInput(
                f"{self.label} is an archive inside a delivery.", hint="Give it as a file of its own."
            )
        declared = FORMATS[options.input_format] if options.input_format else None
        named = by_extension(re.sub(rf"(?i){SUFFIX}$", "", self.label), READABLE)
        # Text that says nothing of itself is CSV, of any separator.
        kind = declared or by_signature(head) or named or FORMATS["csv"]
        # JSON Lines has no other way to say "no rows".
        if not head and kind.name != "jsonl":
            raise EmptyInput(f"{self.label} is empty (zero bytes).", hint="Check the delivery; a table has a header.")
        if not kind.is_text:
            return kind
        self.to_utf8(options)
        is_json = kind.name == "csv" and not declared and _JSON_START.match(self.read(self.start, 4096))
        kind = FORMATS["json"] if is_json else kind
        if kind.name in ("json", "jsonl") and (prefix := options.usual("comment")):
            self.blank_comments(prefix)
        return kind


class Delivery:
    """Pipes are drained when it is made, so make it before any lock is taken."""

    def __init__(
        self, locations: Sequence[Location], findings: Findings | None = None, receipts: Sequence[Receipt] = ()
    ) -> None:
        if not locations:
            raise UsageError("nothing to read.", hint="Give a file, a directory or an archive.")
        self.findings = findings or Findings()
        found = parts_at(locations, receipts)
        self.parts = [part for part in found if not (part.is_passed_over or part.is_under_way)]
        _require_plain_parts(found, self.parts)
        self.label = f"{locations[0]} and {len(locations) - 1:,} more" if len(locations) > 1 else f"{locations[0]}"
        self.ends_in_line_end: bool | None = None
        """Of the last part, once its grid is made. None in a format that cannot be cut short unnoticed."""
        self._reasons = dict.fromkeys(signs_of_more([part for part in found if not part.is_passed_over]))
        self._pages: dict[str, Page] = {}
        self._locations = locations
        self._receipts = {receipt.name: receipt for receipt in receipts}
        is_lone_file = len(self.parts) == 1 and not (self.parts[0].database or self.parts[0].snapshot)
        self.only_file = self.file(self.parts[0]) if is_lone_file else None
        """A lone file stays open, so that it is unpacked once and every pass reads the same bytes."""
        self._databases: dict[str, Callable[[Naming], Grid]] = {}

    @property
    def partial(self) -> list[str]:
        """Why the delivery says of itself that it is not whole. Complete once its grid is made."""
        reasons, pages = list(self._reasons), self._pages
        if pages and all(page.more for page in pages.values()):
            label = next(reversed(pages))
            reasons.append(f"{label} is a page with more to come: {pages[label].more}.")
        elif (rows := sum(page.rows for page in pages.values())) < max(
            (page.total for page in pages.values()), default=0
        ):
            reasons.append(f"{self.label} has {rows:,} row(s), and says that there are more in all.")
        return reasons

    def require_whole(self, accept: Sequence[str]) -> None:
        """The guard `partial`, for a command that only reads."""
        if (reasons := " ".join(self.partial)) and "partial" not in accept:
            raise UnreadableInput(
                f"not all rows are there: {reasons}", "partial", hint="To read those that are, pass --accept partial."
            )

    def grid(self, part: Part, naming: Naming) -> Grid:
        """The cells of one part."""
        grid = self._grid(part, naming)
        self._reasons |= dict.fromkeys(grid.partial)
        self.ends_in_line_end = grid.ends_in_line_end
        if grid.page:
            self._pages[part.label] = grid.page
        return grid

    def _grid(self, part: Part, naming: Naming) -> Grid:
        if part.database is not None:
            from sverify_cli.formats.database import DatabaseInput

            read = self._databases.setdefault(part.label, DatabaseInput(part.database, self.findings).grid)(naming)
            if receipt := self._receipts.get(part.label):
                receipt.name = read.label  # With the table that was chosen.
            return read
        if (snapshot := part.snapshot) is not None:
            self._note_unused_query(part, naming)
            return snapshot_grid(snapshot, naming, self.findings)
        file = self.only_file or self.file(part)
        kind = file.recognise(naming.options)
        if kind.name != "sqlite":
            self._note_unused_query(part, naming)
        grid: Grid = kind.read(file, naming)
        return grid

    def _note_unused_query(self, part: Part, naming: Naming) -> None:
        if naming.options.query is not None:
            self.findings.note("query", f"--query is for a database, so all rows of {part.label} are read.")

    def file(self, part: Part) -> InputFile:
        return InputFile(part.label, part.open(), self.findings)

    def check_rejects(self, options: ReadOptions) -> None:
        """Before anything is read: the file of rejects can be written, and would not become or replace input."""
        if options.rejects is None:
            return
        (place := locate(options.rejects)).require_writable()
        for location in self._locations:
            if location.holds(place) or (not place.is_stream and place.is_same(location)):
                raise UsageError(
                    f"--rejects {place} would be written over or into {location}.", hint="Name a file elsewhere."
                )


def _require_plain_parts(found: Sequence[Part], parts: Sequence[Part]) -> None:
    suffixes = {PurePosixPath(part.label).suffix for part in parts} - {""}
    for part in found:
        if part.is_passed_over and PurePosixPath(part.label).suffix in suffixes:
            raise UnreadableInput(
                f"{part.label} looks like a part, but an underscore or another mark in its path says that it is none.",
                "ambiguous-part",
                hint="Name it beside the directory if it is one. If not, name the other files, or move it away.",
            )
        if part.lake_table:
            raise UnreadableInput(
                f"{part.label} belongs to {part.lake_table}, whose files may include deleted rows.",
                "ambiguous-part",
                hint="Give the whole table, or name the files one by one if all of them count.",
            )
