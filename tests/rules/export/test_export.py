"""deltalake enforces an exported rule as DuckDB judges it. tests/connectors/spark does the same for Spark."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from deltalake import DeltaTable, QueryBuilder, write_deltalake
from deltalake.exceptions import DeltaError

from sverify_cli.connectors.delta import constraints
from sverify_cli.connectors.delta.publish import TYPES
from sverify_cli.connectors.lake import in_types
from sverify_cli.rows.bag import MemoryBag
from sverify_cli.rules.check import RuleError
from sverify_cli.rules.dialects import Unexportable
from sverify_cli.rules.export import export
from tests.rules.export.cases import OVERFLOWING, ROWS, UNEXPORTABLE, conditions, exported, offenders

PARTS = 12  # deltalake's time grows with the square of the number of constraints.


@pytest.mark.parametrize("part", [0, 1, *(pytest.param(n, marks=pytest.mark.slow) for n in range(2, PARTS))])
def test_deltalake_judges_every_row_as_we_do(tmp_path, part):
    """Each constraint says that an exported condition agrees with a column of our own verdicts."""
    bag = MemoryBag(ROWS)
    rows, agreements = in_types(bag, TYPES.schema(bag, [])).table(), {}
    for number, condition in enumerate(conditions()[part::PARTS]):
        rows = rows.append_column(f"holds_{number}", pa.array(~np.isin(ROWS["id"], offenders(condition))))
        agreements[f"c{number}"] = f"({exported(condition)} IS TRUE) = holds_{number}"
    write_deltalake(tmp_path, rows.slice(0, 0))
    table = DeltaTable(tmp_path)
    constraints.store(table, agreements)
    write_deltalake(table, rows, mode="append")

    wrong = rows.set_column(rows.schema.get_field_index("holds_0"), "holds_0", pc.invert(rows["holds_0"]))
    with pytest.raises(DeltaError, match="`c0`"):
        write_deltalake(table, wrong, mode="append")


@pytest.mark.parametrize("condition", OVERFLOWING)
def test_what_is_an_error_here_is_one_there(tmp_path, condition):
    write_deltalake(tmp_path, ROWS.select(["i", "big", "m", "n", "k"]))
    with pytest.raises(RuleError):
        offenders(condition)
    with pytest.raises(Exception, match=r"(?i)cast|too large|by zero"):
        QueryBuilder().register("t", DeltaTable(tmp_path)).execute(f"SELECT {exported(condition)} FROM t").read_all()


@pytest.mark.parametrize("condition", UNEXPORTABLE)
def test_what_the_engines_disagree_on_is_not_exported(condition):
    with pytest.raises(Unexportable):
        export(condition, "delta", ROWS.schema)


def test_a_name_in_which_spark_sees_a_variable_is_not_exported():
    with pytest.raises(Unexportable, match="variable"):
        export('"${x}" > 0', "spark", pa.schema({"${x}": pa.int64()}))


@pytest.mark.parametrize(
    ("condition", "limit"), [("substr(s, 0) = r", "whose start"), ("left(s, -1) = r", "whose length")]
)
def test_the_reason_names_the_argument(condition, limit):
    with pytest.raises(Unexportable, match=limit):
        export(condition, "delta", ROWS.schema)
