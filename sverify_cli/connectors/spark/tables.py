"""What a cluster is to read."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal
from urllib.parse import unquote

import pyarrow as pa

from sverify_cli.connectors.delta.log import table_at
from sverify_cli.connectors.iceberg import metadata as iceberg
from sverify_cli.connectors.iceberg.connector import CatalogConnector
from sverify_cli.connectors.spark.session import Cluster, Frame
from sverify_cli.contracts.found import Found
from sverify_cli.errors import UsageError, listed
from sverify_cli.locations.locate import locate, names_table
from sverify_cli.locations.location import CatalogTable, Location, TreeLocation
from sverify_cli.locations.parts import parts_at
from sverify_cli.rows.bag import Bag, Columns
from sverify_cli.rows.types import plain_schema
from sverify_cli.rules.dialects import backticked
from sverify_cli.store.directory import ProjectDirectory
from sverify_cli.words import FilePath

_PART = r"(?:\w+|`(?:[^`]|``)+`)"
_CATALOG_NAME = re.compile(rf"{_PART}(?:\.{_PART})*")


@dataclass(frozen=True)
class SparkTable:
    """A table as Spark names it."""

    format: Literal["catalog", "parquet", "delta", "iceberg"]
    name: str
    version: int | None = None
    parts: tuple[str, ...] = ()
    """The URLs of the files that a check here would read, if it is a directory of them."""

    def read(self, session: Cluster) -> Frame:
        """Its rows, which stay on the cluster."""
        if self.format == "catalog":
            return _with_plain_text(session.read.table(self.name))
        options = {} if self.version is None else {"versionAsOf": self.version}
        # Spark takes the path of plain files for a pattern.
        name = re.sub(r"[][{}*?\\]", r"\\\g<0>", self.name) if self.format == "parquet" else self.name
        frame = session.read.format(self.format).options(**options).load(name)
        if self.parts:
            self._require_all_parts(session.read.format("binaryFile").load(name))
            _require_one_spelling(frame.columns)
        return _with_plain_text(frame)

    def _require_all_parts(self, files: Frame) -> None:
        """Spark passes over some files in silence, and their rows would count as sound."""
        read = {_without_scheme(unquote(url)) for (url,) in files.select("_metadata.file_path").collect()}
        if missed := [url for url in self.parts if _without_scheme(url) not in read]:
            raise UsageError(
                f"Spark would skip {len(missed):,} file(s), such as {missed[0]}.",
                "spark-failed",
                hint="No file may be empty, and they must be all in the directory itself or all in directories named "
                "COLUMN=VALUE. Or leave out --spark.",
            )


class ClusterRows(Bag):
    """Rows of which only the columns and the number are known here."""

    def batches(self, columns: Columns = None) -> Iterator[pa.RecordBatch]:
        raise UsageError("the rows were counted on Spark, and are still there.", "no-rows")


def schema_of(frame: Frame) -> pa.Schema:
    return plain_schema(frame.limit(0).toArrow().schema)


def _with_plain_text(frame: Frame) -> Frame:
    """Text compares by its bytes, whatever collation or padding the catalog gives a column."""
    from pyspark.sql.types import CharType, StringType, VarcharType

    return frame.selectExpr(
        *(
            f"CAST(CAST({backticked(column.name)} AS BINARY) AS STRING) AS {backticked(column.name)}"
            if isinstance(column.dataType, StringType | CharType | VarcharType)
            else backticked(column.name)
            for column in frame.schema
        )
    )


def _require_one_spelling(columns: list[str]) -> None:
    """Of a column that the files spell differently Spark makes two, each NULL in the other's files."""
    spellings = Counter(map(str.lower, columns))
    if twins := [column for column in columns if spellings[column.lower()] > 1]:
        raise UsageError(
            f"the files have the columns {listed(twins)}, which differ only in letter case.",
            "spark-failed",
            hint="Leave out --spark.",
        )


def stored_table(word: str, found: Found, at: int | None) -> SparkTable:
    """The rows that a contract is stored with."""
    if found.kind not in ("parquet", "delta", "iceberg"):
        raise UsageError(
            f"--rows on {found.location}: Spark can read no rows there.",
            "no-rows",
            hint="Name them with --data, or leave out --spark.",
        )
    location = locate(word)
    if found.kind == "iceberg":
        return SparkTable("iceberg", _url(iceberg.current_metadata(location) or location))
    return SparkTable("delta", _url(location), at) if found.kind == "delta" else _plain_files(location)


def given_table(given: FilePath, project: ProjectDirectory) -> SparkTable:
    """The rows that `--data`, or a side of `diff`, names."""
    word = os.fspath(given)
    if names_table(given, project.names()):
        raise UsageError(
            f"{word} is a table of this project, which Spark cannot read.",
            hint=f"Leave out --spark or, for the catalog's table of that name, write `{word}` in backticks.",
        )
    if isinstance(given, str) and _CATALOG_NAME.fullmatch(word) and not os.path.lexists(word):
        return SparkTable("catalog", word)
    if re.match(r"(?!s3:|file:|iceberg:|postgres|sqlite)\w+://", word, re.IGNORECASE):
        # Read as plain Parquet, a lake table would show its deleted rows.
        raise UsageError("say which format is at that URL, as in 'parquet.`URL`' or 'delta.`URL`'.")
    if table_at(location := locate(word)):
        return SparkTable("delta", _url(location))
    if metadata := location if isinstance(location, CatalogTable) else iceberg.metadata_for_rows(location):
        return SparkTable("iceberg", _url(metadata))
    return _plain_files(location)


def _plain_files(location: Location) -> SparkTable:
    """Listing the parts refuses what a check here refuses, such as a Hudi table or a job's unfinished output."""
    url, label = _url(location), location.label.rstrip("/")
    parts = parts_at([location]) if isinstance(location, TreeLocation) and location.is_directory else []
    urls = (url.rstrip("/") + part.label.removeprefix(label) for part in parts if not part.is_passed_over)
    return SparkTable("parquet", url, parts=tuple(urls))


def _without_scheme(url: str) -> str:
    return url.partition(":")[2].lstrip("/")


def _url(location: Location) -> str:
    if isinstance(location, CatalogTable):  # The cluster may know the catalog by another name, or not at all.
        return re.sub("^s3:", "s3a:", CatalogConnector(location).metadata_url())
    if not isinstance(location, TreeLocation) or location.is_stream:
        raise UsageError(f"Spark cannot read {location} for us.", "no-rows", hint="Leave out --spark.")
    if location.path is None:
        return f"s3a://{location.label.partition('://')[2]}"
    return f"file:{location.path.resolve()}"
