"""What a repair is given, and what it gives."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

import pyarrow as pa

from sverify_cli.sql.datafusion.engine import DataFusion
from sverify_cli.sql.datafusion.tree import Node
from sverify_cli.sql.datafusion.types import Types


@dataclass(frozen=True)
class Repair:
    """What takes the place of a node."""

    node: Node
    respelling: str | None = None
    """What to write instead, if the form is surely wrong as it stands."""


class Facts:
    """What can be found out about the query that a node is in."""

    def __init__(self, engine: DataFusion, types: Types, columns: Collection[pa.Field]) -> None:
        self.engine, self.types = engine, types
        self.columns = {column.name for column in columns}
        self.stored_types = {column.type for column in columns}

    def is_of(self, node: Node, is_kind: Callable[[pa.DataType], bool]) -> bool:
        """Whether a node's type is known, and of this kind."""
        return (kind := self.types.of(node)) is not None and is_kind(kind)
