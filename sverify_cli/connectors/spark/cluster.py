"""A session of our own on the user's cluster, the tables that it is to read, and checking rules on them there."""

import os
import re
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, Literal
from urllib.parse import unquote

import pyarrow as pa

from sverify_cli.connectors.delta.log import table_at
from sverify_cli.connectors.iceberg import metadata as iceberg
from sverify_cli.contracts.record import Found
from sverify_cli.errors import SverifyError, UnreadableInput, UsageError, listed
from sverify_cli.locations.locate import locate, names_table
from sverify_cli.locations.location import CatalogTable, Location, TreeLocation, missing_extra, require_extra
from sverify_cli.locations.parts import parts_at, signs_of_more
from sverify_cli.rows.bag import Bag, Columns, MemoryBag
from sverify_cli.rows.types import is_nested, plain_schema
from sverify_cli.rules.check import EXAMPLES, Outcome, check
from sverify_cli.rules.dialects import Unexportable, backticked
from sverify_cli.rules.export import export
from sverify_cli.rules.model import NotNull, Rule, Unique
from sverify_cli.store.directory import ProjectDirectory
from sverify_cli.words import FilePath

# pyspark is optional, and so are its types.
Cluster = Any
Frame = Any

# The client quotes a parameter that it cannot parse, or a piece of it, so it is given only those that it can.
_ADDRESS = re.compile(r"(?P<server>sc://(?:[\w.-]+|\[[0-9a-fA-F:]+\])(?::\d+)?)(?:/(?:;[\w.-]+=[^;=?#\s]+)*)?")
_RETRIES = 3  # By default the client goes on calling a dead address for ten minutes.
# Whatever the cluster's defaults are, these decide what a rule means and which rows there are.
_SETTINGS = {
    "spark.sql.ansi.enabled": "true",
    "spark.sql.caseSensitive": "true",
    "spark.sql.session.timeZone": "UTC",
    "spark.sql.variable.substitute": "false",
    "spark.sql.parser.quotedRegexColumnNames": "false",
    "spark.sql.files.ignoreCorruptFiles": "false",
    "spark.sql.files.ignoreMissingFiles": "false",
    "spark.sql.parquet.inferTimestampNTZ.enabled": "true",
    "spark.sql.parquet.mergeSchema": "true",
}


@contextmanager
def spark_session(address: str) -> Iterator[Cluster]:
    """Whatever fails inside means that the rows could not be checked or compared."""
    if not (parts := _ADDRESS.fullmatch(address)):
        raise UsageError(
            "--spark takes a Spark Connect server, as in sc://HOST:15002, then / and each parameter as ;NAME=VALUE.",
            hint="In a value, write %3D for =, %3B for ;, %3F for ?, %23 for # and %20 for a space.",
        )
    session = None
    require_extra("spark", "pyspark")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The client's remarks on pandas, and on a server that it cannot reach.
        try:
            from pyspark.sql.connect.client.retries import DefaultPolicy
            from pyspark.sql.connect.session import SparkSession

            session = SparkSession(address)
            session.client.set_retry_policies([DefaultPolicy(max_retries=_RETRIES)])
            for name, value in _SETTINGS.items():
                session.conf.set(name, value)
            yield session
        except SverifyError:
            raise
        except Exception as error:  # They are pyspark's, gRPC's and pyarrow's.
            raise _explained(error, address, parts["server"]) from None
        finally:
            if session is not None:
                with suppress(Exception):
                    session.client.set_retry_policies([])
                    session.stop()  # It also cancels what is still running there.


def _without_parameters(text: str, address: str) -> str:
    """A value is hidden as typed, as decoded and as Python quotes that. Parts of longer words are spared."""
    values = re.findall(r";(?!use_ssl=)[^=]+=([^;]+)", address)
    forms = {form for value in values for form in (value, unquote(value), repr(unquote(value).encode())[2:-1])}
    for form in sorted(forms, key=len, reverse=True):
        text = re.sub(rf"(?<!\w){re.escape(form)}(?!\w)", "...", text)
    return text


def _explained(error: Exception, address: str, server: str) -> UsageError:
    """It names only the `server`, since the address's parameters may hold a token."""
    reason = _without_parameters(str(error), address)
    reason = " ".join(reason.partition("JVM stacktrace")[0].partition("SQLSTATE")[0].split())
    if isinstance(error, ImportError):
        return missing_extra("spark", reason)
    if hasattr(error, "getGrpcStatusCode") and error.getGrpcStatusCode().name == "UNAVAILABLE":
        return UsageError(f"no Spark Connect server answers at {server}.", "spark-failed", hint="Check the address.")
    if hasattr(error, "getCondition") and error.getCondition() == "DATA_SOURCE_NOT_FOUND":
        hint = "The cluster needs the jars of this table format."
        return UsageError(f"Spark at {server} failed: {reason:.100}", "spark-failed", hint=hint)
    return UsageError(f"Spark at {server} failed: {reason:.500}", "spark-failed")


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
            # Of a column that the files spell differently Spark makes two, each NULL in the other's files.
            spellings = Counter(map(str.lower, frame.columns))
            if twins := listed(name for name in frame.columns if spellings[name.lower()] > 1):
                problem = f"the files have the columns {twins}, which differ only in letter case."
                raise UsageError(problem, "spark-failed", hint="Leave out --spark.")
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


def stored_table(word: str, found: Found, at: int | None) -> SparkTable:
    """The rows that a contract is stored with."""
    if found.kind not in ("parquet", "delta", "iceberg"):
        hint = "Name them with --data, or leave out --spark."
        raise UsageError(f"--rows on {found.location}: Spark can read no rows there.", "no-rows", hint=hint)
    if found.kind == "iceberg":
        return SparkTable("iceberg", _url(iceberg.current_metadata(location := locate(word)) or location))
    return _table_at(locate(word), at)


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
    return _table_at(locate(word))


def _table_at(location: Location, at: int | None = None) -> SparkTable:
    """Listing plain files refuses what a check here refuses, such as a Hudi table or a job's unfinished output."""
    if table_at(location):
        return SparkTable("delta", _url(location), at)
    if metadata := iceberg.metadata_for_rows(location):
        return SparkTable("iceberg", _url(metadata))
    url, label = _url(location), location.label.rstrip("/")
    found = parts_at([location]) if isinstance(location, TreeLocation) and location.is_directory else []
    parts = [part for part in found if not part.is_passed_over]
    if reasons := " ".join(signs_of_more(parts)):
        hint = "To read those that are, leave out --spark and pass --accept partial."
        raise UnreadableInput(f"not all rows are there: {reasons}", "partial", hint=hint)
    urls = (url.rstrip("/") + part.label.removeprefix(label) for part in parts)
    return SparkTable("parquet", url, parts=tuple(urls))


def _without_scheme(url: str) -> str:
    return url.partition(":")[2].lstrip("/")


def _url(location: Location) -> str:
    if isinstance(location, CatalogTable):  # The cluster may know the catalog by another name, or not at all.
        require_extra("iceberg", "pyiceberg")
        from sverify_cli.connectors.iceberg import table

        return re.sub("^s3:", "s3a:", table.table_at(location).metadata_location)
    if not isinstance(location, TreeLocation) or location.is_stream:
        raise UsageError(f"Spark cannot read {location} for us.", "no-rows", hint="Leave out --spark.")
    if location.path is None:
        return f"s3a://{location.label.partition('://')[2]}"
    return f"file:{location.path.resolve()}"


def check_on_spark(address: str, table: SparkTable, rules: Sequence[Rule]) -> tuple[Bag, list[Outcome[Rule]]]:
    """One pass counts for all rules about a row, and each `unique` takes another."""
    with spark_session(address) as session:
        frame = table.read(session)
        schema = schema_of(frame)
        # On no rows, our own check finds the columns and refuses a rule that is wrong.
        outcomes = check(MemoryBag(schema.empty_table()), rules)
        by_row: list[tuple[Outcome[Rule], str]] = []
        for outcome in (each for each in outcomes if each.missing_column is None):
            try:
                if isinstance(outcome.rule, Unique):
                    outcome.on_cluster = _with_examples(*_repeated(frame, outcome.rule.columns, schema), schema)
                else:
                    by_row.append((outcome, _breach(outcome.rule, schema)))
            except Unexportable as reason:
                outcome.error = Unexportable(f"it uses {reason}, which does not translate faithfully to Spark")
        counters = (f"count_if({breach}) AS c{number}" for number, (_, breach) in enumerate(by_row))
        total, *counts = frame.selectExpr("count(*)", *counters).first()
        for (outcome, breach), count in zip(by_row, counts, strict=True):
            outcome.on_cluster = _with_examples(count, frame.where(breach), schema)
        return ClusterRows(schema, total), outcomes


def _with_examples(count: int, offenders: Frame, schema: pa.Schema) -> tuple[int, Bag]:
    return count, MemoryBag(offenders.limit(EXAMPLES).toArrow().cast(schema) if count else schema.empty_table())


def _breach(rule: Rule, schema: pa.Schema) -> str:
    """SQL that is true of a row that breaks a condition or a `not_null`. A contract has no `references`."""
    if isinstance(rule, NotNull):
        return f"{backticked(rule.column)} IS NULL"
    return f"{export(str(rule), 'spark', schema)} IS NOT TRUE"


def _repeated(frame: Frame, columns: Sequence[str], schema: pa.Schema) -> tuple[int, Frame]:
    """How many rows share a key, and the rows of the first few such keys."""
    if any(is_nested(schema.field(column).type) for column in columns):
        raise Unexportable("a nested column as a key")
    keys = [f"k{number}" for number in range(len(columns))]
    renamed = frame.selectExpr(*(f"{backticked(column)} AS {key}" for column, key in zip(columns, keys, strict=True)))
    shared = renamed.groupBy(*keys).count().where("count > 1")
    few = shared.limit(EXAMPLES)
    is_same = [frame[backticked(column)].eqNullSafe(few[key]) for column, key in zip(columns, keys, strict=True)]
    return shared.selectExpr("sum(count)").first()[0] or 0, frame.join(few, is_same, "left_semi")
