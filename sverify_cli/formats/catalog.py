"""The one table of formats. Readers and writers are named, and imported only when they are used.

A new format is a reader that gives a `Grid`, perhaps a writer, and a line in `FORMATS`. Names, types, totals, parts
and rejects then work for it as for the others.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

from sverify_cli.errors import UsageError, listed


@dataclass(frozen=True)
class Format:
    name: str
    extensions: tuple[str, ...] = ()
    reader: str | None = None
    """A function of a file and a `Naming`, which gives a `Grid`."""
    writer: str | None = None
    """A function of a `Stream`, a binary file and `WriteOptions`."""
    signatures: tuple[bytes, ...] = ()
    """How a binary format starts."""
    is_report: bool = False
    """Its writer also takes a `Report`, and sets down what that says of the rows."""

    @property
    def is_text(self) -> bool:
        return not self.signatures

    @property
    def is_for_people(self) -> bool:
        """No program reads it back, so it may leave rows out."""
        return self.reader is None

    def read(self, *arguments: Any) -> Any:
        return _function(self.reader)(*arguments)

    def write(self, *arguments: Any) -> None:
        _function(self.writer)(*arguments)


def _function(home: str | None) -> Any:
    module, _, function = str(home).rpartition(".")
    return getattr(import_module(module, __package__), function)


FORMATS = {
    each.name: each
    for each in (
        Format("csv", (".csv",), ".csv.read.read_csv", ".text_writers.write_csv"),
        Format("tsv", (".tsv", ".tab"), ".csv.read.read_tsv", ".text_writers.write_tsv"),
        Format("json", (".json",), ".json.read.read_json", ".text_writers.write_json"),
        Format("jsonl", (".jsonl", ".ndjson"), ".json.read.read_json_lines", ".text_writers.write_json_lines"),
        Format("parquet", (".parquet", ".pq"), ".arrow.read_parquet", ".arrow.write_parquet", (b"PAR1\x15",)),
        Format(
            "arrow",
            (".arrow", ".feather", ".ipc"),
            ".arrow.read_arrow",
            ".arrow.write_arrow",
            (b"ARROW1\0\0", b"\xff\xff\xff\xff"),
        ),
        Format("xlsx", (".xlsx", ".xlsm"), ".xlsx.read_xlsx", "..reports.xlsx.write_xlsx", (b"PK\x03\x04",), True),
        Format("markdown", (".md", ".markdown"), writer="..reports.pages.write_markdown", is_report=True),
        Format("html", (".html", ".htm"), writer="..reports.pages.write_html", is_report=True),
        Format("sqlite", (), ".database.read_sqlite", None, (b"SQLite format 3\0",)),
    )
}
READABLE = tuple(name for name, each in FORMATS.items() if each.reader)
WRITABLE = tuple(name for name, each in FORMATS.items() if each.writer)


def by_name(name: str, among: Sequence[str], option: str) -> Format:
    if name not in among:
        raise UsageError(f"{option} must be one of {listed(among)}.")
    return FORMATS[name]


def by_extension(file_name: str, among: Sequence[str]) -> Format | None:
    extension = Path(file_name).suffix.lower()
    return next((FORMATS[name] for name in among if extension in FORMATS[name].extensions), None)
