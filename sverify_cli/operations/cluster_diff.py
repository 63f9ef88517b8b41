"""`diff --spark`: the result of a local `diff`, of two tables that stay on a cluster."""

import os
from dataclasses import replace

from sverify_cli.compare.pairing import PairedChange, Tolerance
from sverify_cli.connectors.spark.cluster import ClusterRows, Frame, given_table, schema_of, spark_session
from sverify_cli.connectors.spark.diff import Comparison, read_both
from sverify_cli.errors import UsageError
from sverify_cli.events import notice
from sverify_cli.formats.options import ReadOptions
from sverify_cli.operations.changed_rows import DiffOptions
from sverify_cli.operations.diff import Comparable, Side, SidesOptions, TableDiff
from sverify_cli.store.directory import ProjectDirectory


def diff_on_spark(
    project: ProjectDirectory,
    old: Comparable,
    new: Comparable,
    options: DiffOptions,
    read_options: SidesOptions | None,
    address: str,
    *,
    stat: bool,
) -> TableDiff:
    if not (isinstance(old, str | os.PathLike) and isinstance(new, str | os.PathLike)):
        raise UsageError("Spark compares tables that it can read itself.", hint="Give their names or paths.")
    if read_options not in (None, ReadOptions(), (ReadOptions(), ReadOptions())):
        raise UsageError("Spark reads the rows itself.", hint="Leave out the options that say how to read a file.")
    if stat and options.tolerance:
        raise UsageError(
            f"{options.tolerance} is applied to the differing rows, which --stat leaves on Spark.",
            hint="Leave out one of them.",
        )
    options.require_key(options.key)
    tables = given_table(old, project), given_table(new, project)
    with spark_session(address) as session:
        return _ClusterDiff((os.fspath(old), os.fspath(new)), read_both(session, *tables), options, stat=stat)


class _ClusterDiff(TableDiff):
    def __init__(
        self, labels: tuple[str, str], frames: tuple[Frame, Frame], options: DiffOptions, *, stat: bool
    ) -> None:
        self._frames, self._stat = frames, stat
        old, new = (
            Side(label, ClusterRows(schema_of(frame), 0), is_on_cluster=True)
            for label, frame in zip(labels, frames, strict=True)
        )
        super().__init__(old, new, options)

    def _compare(self, names: list[str], key: list[str], tolerance: Tolerance) -> PairedChange:
        comparison = Comparison(*self._frames, names, key)
        for label, count in zip((self.old, self.new), comparison.repeated_keys, strict=True):
            if count:
                notice(
                    f"{count:,} value(s) of the key ({', '.join(key)}) repeat among the rows of {label}, so rows with "
                    "these keys are shown as deletes and inserts. Add columns to --key to pair them."
                )
        paired = comparison.counts() if self._stat else comparison.rows(tolerance)
        return replace(paired, has_repeats=any(comparison.repeated_keys))

    def suggested_key(self) -> None:
        """Looking for one would take a pass on the cluster for each column."""
