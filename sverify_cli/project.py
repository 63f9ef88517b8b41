"""The front door: a method for each command, which only calls an operation.

Operations are imported where they are used, since `latest` and `log` come through here too and must start quickly.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime, timedelta
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, TypedDict, TypeVar, Unpack

from sverify_cli.errors import UsageError, listed, without_passwords
from sverify_cli.events import notice
from sverify_cli.locations.local import STAGE_VARIABLE
from sverify_cli.locations.locate import locate
from sverify_cli.operations import descriptions
from sverify_cli.operations.settings import Guards, Settings, WriteFlags
from sverify_cli.store.directory import ProjectDirectory
from sverify_cli.store.entry import MAX_VERSION, Entry
from sverify_cli.store.names import optional_version, parse_age, parse_reference, parse_version, require_name
from sverify_cli.words import FilePath, Policy, as_list

if TYPE_CHECKING:
    import pyarrow as pa

    from sverify_cli.connectors.publication import DatabasePublication, LakePublication
    from sverify_cli.contracts.diff import ContractDiff
    from sverify_cli.contracts.odcs.contract import OdcsContract
    from sverify_cli.contracts.record import Contract, Found
    from sverify_cli.formats.options import ReadOptions
    from sverify_cli.operations.changed_rows import DiffFlags
    from sverify_cli.operations.contracts import ContractStatus
    from sverify_cli.operations.descriptions import DeliveryDescription, TableDescription, VersionDescription
    from sverify_cli.operations.diff import Comparable, SidesOptions, TableDiff
    from sverify_cli.operations.gc import Collection
    from sverify_cli.operations.health import HealthReport
    from sverify_cli.operations.history import Blame, History
    from sverify_cli.operations.query import QueryResult
    from sverify_cli.operations.read import ChangeSet, TableRows
    from sverify_cli.operations.refresh.refresh import RefreshReport
    from sverify_cli.operations.status import ProjectStatus
    from sverify_cli.operations.sync.comparison import SyncResult
    from sverify_cli.operations.transaction import TransactionResult
    from sverify_cli.operations.validation import ValidationReport
    from sverify_cli.operations.verify import Verification
    from sverify_cli.operations.write.write import WriteResult
    from sverify_cli.static_source import StaticSource
    from sverify_cli.store.journal import VersionStamp
    from sverify_cli.store.log import DiskLog
    from sverify_cli.store.names import VersionSpec
    from sverify_cli.store.table import DiskTable

    Rows: TypeAlias = pa.Table | FilePath | Sequence[FilePath]

Version = int | str
"""3, or as the command line takes it."""
Files = FilePath | Sequence[FilePath]
_Result = TypeVar("_Result")


class DeliveryFlags(WriteFlags, total=False):
    options: ReadOptions | None
    on_violation: Policy | None


class RefreshFlags(TypedDict, total=False):
    audit: bool
    full: bool
    force: bool
    accept: Sequence[str]


class Project:
    """The tables kept in a directory's `.sverify/`. With no directory, it is found as the command line finds it.

    A `reference` is `NAME` or `NAME@V`. `rows` are an Arrow table or the path of a file, directory or archive, or a
    list of such paths. Wherever a list is taken, a bare string is one item.
    """

    def __init__(self, directory: FilePath | None = None) -> None:
        self.store = ProjectDirectory.discover() if directory is None else ProjectDirectory.at(directory)

    def __repr__(self) -> str:
        return f"Project({str(self.store.root)!r})"

    # Tables and their logs. None of this reads a row.

    @property
    def directory(self) -> Path:
        """Where the project is, or where its first write would start it."""
        return self.store.root

    def tables(self) -> list[str]:
        """The names of its sources and views."""
        return self.store.names()

    def entry(self, reference: str) -> Entry:
        """What the log says of a version."""
        name, version = parse_reference(reference)
        return self.store.log(name).at(version)

    def describe(self, reference: str) -> TableDescription:
        """A version's number, digest and schema, and a view's SQL."""
        return descriptions.describe(self.store, self._log(reference).name, self.entry(reference))

    def settings(self, reference: str) -> Settings:
        """A source's standing settings. They are the present ones, whichever version is named."""
        return Settings.of(self._log(reference))

    def versions(self, reference: str, count: int | None = None) -> list[VersionDescription]:
        """The lines of `log`, newest first."""
        return _first(descriptions.versions(self._log(reference), self.entry(reference)), count)

    def deliveries(self, reference: str, count: int | None = None) -> list[VersionDescription | DeliveryDescription]:
        """The lines of `log --all`: the versions and, among them, the deliveries that made none."""
        return _first(descriptions.deliveries(self._log(reference), self.entry(reference)), count)

    def stamp(self, reference: str, location: FilePath) -> VersionStamp:
        """Write the version to a file for make, which is touched only if it is out of date."""
        from sverify_cli.store.journal import stamp

        return stamp(self.store, self._log(reference).name, self.entry(reference), locate(location))

    def _log(self, reference: str) -> DiskLog:
        return self.store.log(parse_reference(reference)[0])

    def _reading(self, reference: str) -> tuple[DiskTable, VersionSpec | None]:
        """A table and the version to read, with a notice if that is a view which is out of date."""
        from sverify_cli.operations.status import tell_if_behind

        tell_if_behind(self.store, reference)
        name, version = parse_reference(reference)
        return self._table(name), version

    def _names(self, name: str | None) -> list[str]:
        self.store.require_project()
        return self.tables() if name is None else [self.store.log(name).name]

    def _table(self, name: str, *, exists: bool = True) -> DiskTable:
        from sverify_cli.store.table import DiskTable

        return DiskTable(self.store, self.store.log(name).name if exists else name)

    # Sources

    def init(
        self, name: str, rows: Rows, *, version: Version = 0, key: Sequence[str] = (), **flags: Unpack[DeliveryFlags]
    ) -> WriteResult:
        """Create a source. `key`, and the key, rules and limits of `guards`, become its standing settings."""
        self.store.require_free(require_name(name))
        if key:
            flags["guards"] = replace(flags.get("guards") or Guards(), key=key)
        return self._deliver(name, rows, create="only", version=parse_version(version), **flags)

    def replace(
        self,
        name: str,
        rows: Rows,
        *,
        version: Version | None = None,
        create: bool = False,
        **flags: Unpack[DeliveryFlags],
    ) -> WriteResult:
        """Swap a source's rows for a delivery, with the command line's guards against empty and reshaped ones."""
        name, when = (name, "if-missing") if create else (self.store.log(name).name, "never")
        return self._deliver(name, rows, create=when, version=optional_version(version), **flags)

    def _deliver(self, name: str, rows: Rows, options: ReadOptions | None = None, **how: Any) -> WriteResult:
        from sverify_cli.locations.parts import received

        given = received(rows)  # First, so that a large file is hashed beside the imports.
        from sverify_cli.operations.write.delivery import FromDelivery
        from sverify_cli.operations.write.write import write

        return write(self._table(name, exists=False), FromDelivery(given, options), **how)

    def apply(
        self,
        name: str,
        *changes: FilePath,
        insert: Files = (),
        delete: Files = (),
        upsert: Files = (),
        insert_row: Sequence[str] = (),
        delete_row: Sequence[str] = (),
        op_column: str = "_op",
        version: Version | None = None,
        options: ReadOptions | None = None,
        **flags: Unpack[WriteFlags],
    ) -> WriteResult:
        """Insert and delete the rows of files, as one version. For Python values, use `source(name).apply`."""
        from sverify_cli.formats.options import ReadOptions
        from sverify_cli.operations.write.batch import FromBatch
        from sverify_cli.operations.write.write import write

        files = {"changes": changes, "inserts": as_list(insert), "deletes": as_list(delete), "upserts": as_list(upsert)}
        table = self._table(name)
        origin = FromBatch(files, as_list(insert_row), as_list(delete_row), op_column, options or ReadOptions())
        return write(table, origin, version=optional_version(version), **flags)

    def restore(
        self,
        reference: str,
        *,
        version: Version | None = None,
        message: str | None = None,
        max_delete: int | str | None = None,
        max_update: int | str | None = None,
    ) -> WriteResult:
        """Make the rows of `NAME@V` the next version. A limit takes the place of the standing one."""
        name, wanted = parse_reference(reference)
        if wanted is None:
            raise UsageError(f"say which version to restore, as in {name}@3.", hint=f"See `sverify-cli log {name}`.")
        from sverify_cli.operations.write.origin import FromVersion
        from sverify_cli.operations.write.write import write

        origin = FromVersion(self.entry(reference).version, message)
        guards = Guards(max_delete=max_delete, max_update=max_update)
        return write(self._table(name), origin, version=optional_version(version), guards=guards)

    def set(
        self,
        name: str,
        *,
        key: Sequence[str] = (),
        require: Sequence[str] = (),
        max_delete: int | str | None = None,
        max_update: int | str | None = None,
        accept: Sequence[str] = (),
        partition: Sequence[str] = (),
        require_contract: FilePath | None = None,
        strict: bool = False,
        any_order: bool = False,
        allow_new_columns: bool = False,
        unset: Sequence[str] = (),
        object: str | None = None,
        skip_unsupported: bool = False,
    ) -> Settings:
        """Store settings that hold for every later write, having checked them on the current rows."""
        from sverify_cli.operations.write.guards import change_settings

        given = Guards(
            key=key,
            require=require,
            max_delete=max_delete,
            max_update=max_update,
            accept=accept,
            partition=partition,
            strict=strict,
            any_order=any_order,
            allow_new_columns=allow_new_columns,
        )
        contract = None
        if require_contract is not None:
            promises = self.find_contract(require_contract).noting_staleness().promises(object)
            contract = without_passwords(str(require_contract)), promises
        elif object is not None or skip_unsupported:
            raise UsageError("--object and --skip-unsupported need an ODCS file.", hint="Add --require-contract FILE.")
        return change_settings(self._table(name), given, contract, unset, skip_unsupported=skip_unsupported)

    def drop(self, name: str) -> list[str]:
        """Remove a table and its history. Gives the views that this leaves without an input."""
        from sverify_cli.operations.dependents import referrers_of

        readers, referrers = self.readers(name), referrers_of(self.store, name)
        self.store.drop(name)
        for source in referrers:
            notice(
                f"{source} has a standing `references` to {name}, so it takes no write until there is such a table "
                f"again, or `sverify-cli source set {source} --unset require` takes its rules away."
            )
        if readers:
            notice(f"{listed(readers)} cannot be refreshed until there is a table {name} again.")
        return readers

    # Rows

    def source(self, reference: str) -> StaticSource:
        """A source, or a view to read."""
        from sverify_cli.static_source import StaticSource

        name, version = parse_reference(reference)
        return StaticSource._over(self._table(name), None if version is None else self.entry(reference).version)

    def snapshot(
        self, reference: str, *, version: Version | None = None, columns: Sequence[str] = (), limit: int | None = None
    ) -> TableRows:
        """A version's rows, to stream or to write. `version` only asserts which one is being read."""
        from sverify_cli.operations.read import snapshot

        return snapshot(*self._reading(reference), optional_version(version), columns, limit)

    def changes(
        self,
        reference: str,
        since: Version | datetime | None = None,
        *,
        until: Version | None = None,
        since_contract: FilePath | None = None,
        or_start: bool = False,
        **flags: Unpack[DiffFlags],
    ) -> ChangeSet:
        """The net change since a version, since `"start"`, or since the version that a cursor records."""
        from sverify_cli.operations.changed_rows import DiffOptions
        from sverify_cli.operations.read import changes

        return changes(*self._reading(reference), DiffOptions(flags), since, until, since_contract, or_start)

    def diff(
        self,
        old: Comparable,
        new: Comparable,
        *,
        options: SidesOptions | None = None,
        spark: str | None = None,
        stat: bool = False,
        **flags: Unpack[DiffFlags],
    ) -> TableDiff:
        """Compare two files, versions or Arrow tables, in any mix. `key` defaults to a table's standing key.

        With `spark`, a Spark Connect address, that cluster compares two tables. `stat` then fetches only the counts.
        """
        from sverify_cli.operations.changed_rows import DiffOptions
        from sverify_cli.operations.diff import diff

        if spark is None:
            return diff(self.store, old, new, DiffOptions(flags), options)
        from sverify_cli.operations.cluster_diff import diff_on_spark

        return diff_on_spark(self.store, old, new, DiffOptions(flags), options, spark, stat=stat)

    def query(
        self,
        sql: str | None = None,
        *,
        sql_file: FilePath | None = None,
        files: Mapping[str, FilePath] | None = None,
        params: Mapping[str, Any] | None = None,
        options: ReadOptions | None = None,
    ) -> QueryResult:
        """Run one read-only query on DuckDB. `files` become tables of their names, and `params` fill `$NAME`."""
        from sverify_cli.formats.options import ReadOptions
        from sverify_cli.operations.query import QueryResult, query_text
        from sverify_cli.operations.status import tell_if_behind

        text = query_text(sql, sql_file, files or {})
        result = QueryResult(self.store, text, files or {}, params or {}, options or ReadOptions())
        tell_if_behind(self.store, *result.sources)
        return result

    def history(
        self,
        reference: str,
        since: Version | datetime | None = None,
        *,
        key: Sequence[str] | None = None,
        where: str | None = None,
        ignore: Sequence[str] = (),
        columns: Sequence[str] = (),
        scd2: bool = False,
    ) -> History:
        """Every change of every version, or with `scd2` each period of a row. `key` defaults to the standing key."""
        from sverify_cli.operations.history import History

        return History(*self._reading(reference), since, key, where, ignore, columns, scd2)

    def blame(self, reference: str, where: str, *, key: Sequence[str] = (), columns: Sequence[str] = ()) -> Blame:
        """For each cell of the rows that meet a condition, which version gave it its value, by whom and from what."""
        from sverify_cli.operations.history import Blame

        return Blame(*self._reading(reference), where, key, columns)

    # Views and published copies

    def refresh(self, *views: FilePath, **flags: Unpack[RefreshFlags]) -> list[RefreshReport]:
        """Bring up to date the views that these names, files or directories stand for, or else all."""
        return list(self.refreshing(*views, **flags))

    def refreshing(self, *views: FilePath, **flags: Unpack[RefreshFlags]) -> Iterator[RefreshReport]:
        """`refresh`, giving each report as soon as its view is done."""
        from sverify_cli.operations.refresh.graph import refresh_views
        from sverify_cli.operations.refresh.refresh import RefreshOptions

        return refresh_views(self.store, views, RefreshOptions(**flags))

    def quarantine(self, reference: str, source: str | None = None) -> pa.Table:
        """The rows of an input that a view has set aside, with `_rules` and `_since`."""
        return self.quarantined(reference, source).table

    def quarantined(self, reference: str, source: str | None = None) -> TableRows:
        """`quarantine`, to stream or to write."""
        from sverify_cli.operations.refresh.inputs import quarantined_rows

        return quarantined_rows(self._table(parse_reference(reference)[0]), self.entry(reference), source)

    def status(self, *names: str, max_age: str | timedelta | None = None) -> ProjectStatus:
        """How these tables stand, or all: whether a view is current, and a source neither refused nor too old."""
        from sverify_cli.operations.status import status

        return self.at_one_moment(lambda: status(self.store, names or self._names(None), max_age))

    def report(
        self, *, since: str | timedelta | datetime = "30d", max_age: str | timedelta | None = None
    ) -> HealthReport:
        """The health of every table over a period. Its `write` makes the page."""
        from sverify_cli.operations.health import health_report

        age = None if max_age is None else parse_age(max_age, "--max-age")
        return self.at_one_moment(lambda: health_report(self.store.scanning(), self._names(None), since, age))

    def readers(self, name: str) -> list[str]:
        """The views that read a table."""
        from sverify_cli.operations.dependents import readers_of

        return readers_of(self.store, self.store.log(name).name)

    def publish(
        self,
        reference: str,
        directory: FilePath,
        *,
        force: bool = False,
        allow_empty: bool = False,
        change_feed: bool = False,
        table: str | None = None,
        key: Sequence[str] = (),
    ) -> LakePublication | DatabasePublication:
        """Write a version exactly once: to a Delta or Iceberg table, or to a `table` of the database at that URL."""
        from sverify_cli.operations.publish import publish

        return publish(
            self.store, reference, directory, table, key, force=force, allow_empty=allow_empty, change_feed=change_feed
        )

    # Transactions

    @contextmanager
    def transaction(
        self, *, message: str | None = None, dry_run: bool = False, report: FilePath | None = None
    ) -> Iterator[StagedProject]:
        """All that is written through the project that this yields commits when the block ends, or nothing does."""
        from sverify_cli.operations.transaction import transaction

        with transaction(self.store, message=message, dry_run=dry_run, report=report) as (store, result):
            yield StagedProject(store, result)

    def preview(
        self, *views: FilePath, report: FilePath | None = None, **flags: Unpack[RefreshFlags]
    ) -> TransactionResult:
        """What `refresh` would change or break, in these views and all downstream. Nothing is committed."""
        from sverify_cli.operations.refresh.refresh import RefreshOptions
        from sverify_cli.operations.transaction import preview_refresh

        return preview_refresh(self.store, views, RefreshOptions(**flags), report)

    def at_one_moment(self, read: Callable[[], _Result]) -> _Result:
        """Call `read` until no transaction has committed meanwhile, so that it sees all of each or none."""
        return self.store.at_one_moment(read)

    # Contracts

    def contract(self, location: FilePath, at: int | None = None) -> Contract:
        """The record of a view, a JSON or Parquet file, or a Delta or Iceberg table. Warns if it is stale."""
        return self.find_contract(location, at).noting_staleness().contract

    def odcs_contract(self, location: FilePath, object: str | None = None) -> OdcsContract:
        """The contract in an ODCS file, or that of one of its objects."""
        return self.find_contract(location).odcs(object)

    def export_contract(
        self, location: FilePath, *, format: str = "odcs", output: FilePath | None = None, at: int | None = None
    ) -> OdcsContract:
        """The columns, key and promises of a source, or of anything with a contract. `output` is a file to write."""
        from sverify_cli.operations.contracts import export_contract

        if format != "odcs":
            raise UsageError(f"--format: a contract cannot be exported as {format!r}.", hint="Use odcs.")
        return export_contract(location, self.store, at, output)

    def find_contract(self, location: FilePath, at: int | None = None) -> Found:
        """`contract`, with where it was found and whether it is stale."""
        from sverify_cli.connectors.lookup import find

        return find(location, self.store, at)

    def contract_history(self, location: FilePath, at: int | None = None) -> list[Found]:
        """Every record of a Delta table or a view, newest first."""
        from sverify_cli.connectors.lookup import history

        return history(location, self.store, at)

    def contract_schema(self) -> str:
        """The JSON Schema of a record."""
        from sverify_cli.contracts.record import schema_text

        return schema_text()

    def validate_contracts(
        self,
        *locations: FilePath,
        rows: bool = False,
        data: FilePath | None = None,
        strict: bool = False,
        at: int | None = None,
        options: ReadOptions | None = None,
        object: str | None = None,
        skip_unsupported: bool = False,
        junit: FilePath | None = None,
        spark: str | None = None,
    ) -> ValidationReport:
        """Check records and ODCS files against their schema and, with `rows` or `data`, their promises on rows."""
        from sverify_cli.formats.options import ReadOptions
        from sverify_cli.operations.validation import Validator

        options = options or ReadOptions()
        validator = Validator(self.store, at, strict, rows, data, options, object, skip_unsupported, spark)
        return validator.validate(locations, junit)

    def record_contract(
        self,
        data: FilePath | None = None,
        *,
        view: str,
        plan: Files,
        source: Sequence[str],
        ensure: Sequence[str] = (),
        output: FilePath | None = None,
        force: bool = False,
        options: ReadOptions | None = None,
    ) -> Contract:
        """Make the contract of an output that another tool made. Each rule of `ensure` is checked on `data` first."""
        from sverify_cli.operations.contracts import record_contract

        given = as_list(plan), as_list(source), as_list(ensure)
        return record_contract(self.store, view, *given, data, options, output, force=force)

    def contract_status(self, location: FilePath, *, plan: Files = (), at: int | None = None) -> ContractStatus:
        """Whether an output is still current and, with `plan`, whether these files are still what made it."""
        from sverify_cli.operations.contracts import contract_status

        return contract_status(location, as_list(plan), self.store, at)

    def diff_contracts(self, old: FilePath, new: FilePath, *, object: str | None = None) -> ContractDiff:
        """The promises that `new` drops from `old` and adds to it."""
        from sverify_cli.operations.contracts import diff_contracts

        return diff_contracts(old, new, self.store, object)

    # Upkeep

    def verify(
        self, name: str | None = None, *, full: bool = False, repair: bool = False, remote: FilePath | None = None
    ) -> list[Verification]:
        """Look for damage in one table, or in all. `repair` mends it from `remote`, or from the one last used."""
        from sverify_cli.operations.verify import verify

        return verify(self.store, self._names(name), remote, full=full, repair=repair)

    def push(self, remote: FilePath | None = None, *, prune: bool = False, dry_run: bool = False) -> SyncResult:
        """Send what a directory or `s3://` prefix lacks. `prune` removes there what was dropped or collected here."""
        from sverify_cli.operations.sync.push import push

        return push(self.store, remote, prune=prune, dry_run=dry_run)

    def pull(self, remote: FilePath | None = None, *, theirs: Sequence[str] = (), dry_run: bool = False) -> SyncResult:
        """Fetch what the project lacks. The remote's side wins for the tables in `theirs`."""
        from sverify_cli.operations.sync.pull import pull

        return pull(self.store, remote, theirs=as_list(theirs), dry_run=dry_run)

    def gc(
        self,
        name: str | None = None,
        *,
        keep: int | None = None,
        older_than: str | timedelta | None = None,
        dry_run: bool = False,
    ) -> list[Collection]:
        """Remove leftovers of interrupted writes, and the data of versions that `keep` and `older_than` both let go."""
        from sverify_cli.operations.gc import gc

        return gc(self.store, name, keep, older_than, dry_run=dry_run)


def _first(items: Iterator[_Result], count: int | None) -> list[_Result]:
    return list(islice(items, count and min(count, MAX_VERSION)))


class StagedProject(Project):
    """A project inside a transaction. It reads its own writes, which nobody else sees yet."""

    def __init__(self, store: ProjectDirectory, result: TransactionResult) -> None:
        self.store = store
        self.result = result
        """What the transaction did, once it has ended."""

    @property
    def environment(self) -> dict[str, str]:
        """The variables to start a process with, for it to be inside the transaction too."""
        return os.environ | {STAGE_VARIABLE: str(self.store.layers.top)}
