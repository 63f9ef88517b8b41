"""Numbers in a text column sort as text, where 100 comes before 20. SQL that orders such a column deserves a notice."""

from collections.abc import Iterable, Set
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from sverify_cli.errors import listed
from sverify_cli.events import notice
from sverify_cli.rows.bag import Bag
from sverify_cli.sql.tree import Node, arguments, function_name, nodes
from sverify_cli.values import numbers
from sverify_cli.values.cells import matches
from sverify_cli.words import quoted

_SAMPLE_ROWS = 10_000
_BY_SIZE = ("COMPARE_LESSTHAN", "COMPARE_GREATERTHAN", "COMPARE_BETWEEN", "COMPARE_NOT_BETWEEN")


def ordered_columns(query: Node) -> set[str]:
    """The names, in lower case, of the columns that are sorted or compared by size."""
    operands: list[Any] = []
    for node in nodes(query):
        if "null_order" in node or str(node.get("type")).startswith(_BY_SIZE):
            operands += node.values()
        elif function_name(node) in ("min", "max", "greatest", "least"):
            operands += arguments(node)
    return {each["column_names"][-1].lower() for each in operands if isinstance(each, dict) and "column_names" in each}


def notice_numbers_ordered_as_text(subject: str, ordered: Set[str], tables: Iterable[Bag]) -> None:
    """`ordered` are column names in lower case."""
    suspects: dict[str, pa.Array] = {}
    for rows in tables:
        names = [field.name for field in rows.schema if field.name.lower() in ordered and field.type == pa.string()]
        for name in names:
            values = rows.head(_SAMPLE_ROWS).table([name]).column(0).combine_chunks().drop_null()
            if len(values) and not matches(values, numbers.FINITE).false_count:
                suspects[name] = values
    if suspects and not _sort_alike(pa.concat_arrays(list(suspects.values()))):
        first = quoted(next(iter(suspects)))
        notice(
            f"{subject} orders {listed(suspects)} as text, where 100 comes before 20, though the values are numbers. "
            f"Write CAST({first} AS DOUBLE), or retype the source with `replace --allow-schema-change --type`."
        )


def _sort_alike(values: pa.Array) -> bool:
    """Digits of one length, as in a code, are in the same order either way."""
    return not matches(values, r"\d+").false_count and len(pc.binary_length(values).unique()) == 1
