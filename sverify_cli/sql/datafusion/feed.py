"""Handing bags to DataFusion."""

from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa

from sverify_cli.rows.bag import Bag
from sverify_cli.rows.layout import regrouped
from sverify_cli.sql.datafusion.engine import DataFusion, for_sql, sql_schema

_MOST_CELLS_IN_MEMORY = 5_000_000


class Feed(ExitStack):
    """A large bag goes through temporary files, once, and is streamed from there."""

    def __init__(self) -> None:
        super().__init__()
        self._files: dict[Bag, Path] = {}

    def register(self, engine: DataFusion, name: str, rows: Bag, space: str | None) -> None:
        schema, batches = sql_schema(rows.schema), map(for_sql, rows.batches())
        if len(rows) * len(schema) <= _MOST_CELLS_IN_MEMORY:
            engine.add_rows(name, schema, batches, space)
            return
        if rows not in self._files:
            directory = self._files[rows] = Path(self.enter_context(TemporaryDirectory(prefix="sverify-")))
            # The engine loads an Arrow file whole, and takes a directory's files in the order of their names.
            for number, group in enumerate(regrouped(batches)):
                with pa.ipc.new_file(directory / f"{number:010}.arrow", schema) as writer:
                    writer.write_table(group)
        engine.add_files(name, self._files[rows], space)
