"""deltalake enforces a translation as our engine judges the rule. tests/contracts/spark does the same for Spark."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from deltalake import DeltaTable, write_deltalake
from deltalake.exceptions import DeltaError

from sverify_cli.connectors.delta import constraints
from sverify_cli.connectors.delta.types import delta_batches, delta_schema
from sverify_cli.rows.bag import MemoryBag
from sverify_cli.rules.export.terms import Untranslatable
from sverify_cli.rules.export.translate import translate
from tests.rules.export.cases import ROWS, UNTRANSLATABLE, conditions, offenders, translated

PARTS = 12  # deltalake's time grows with the square of the number of constraints.


@pytest.mark.parametrize("part", range(PARTS))
def test_deltalake_judges_every_row_as_we_do(tmp_path, part):
    """Each constraint says that a translation agrees with a column of our own verdicts."""
    bag = MemoryBag(ROWS)
    rows, agreements = pa.Table.from_batches(delta_batches(bag, delta_schema(bag, []))), {}
    for number, condition in enumerate(conditions()[part::PARTS]):
        rows = rows.append_column(f"holds_{number}", pa.array(~np.isin(ROWS["id"], offenders(condition))))
        agreements[f"c{number}"] = f"({translated(condition)} IS TRUE) = holds_{number}"
    write_deltalake(tmp_path, rows.slice(0, 0))
    table = DeltaTable(tmp_path)
    constraints.store(table, agreements)
    write_deltalake(table, rows, mode="append")

    wrong = rows.set_column(rows.schema.get_field_index("holds_0"), "holds_0", pc.invert(rows["holds_0"]))
    with pytest.raises(DeltaError, match="`c0`"):
        write_deltalake(table, wrong, mode="append")


@pytest.mark.parametrize("condition", UNTRANSLATABLE)
def test_what_the_engines_disagree_on_does_not_translate(condition):
    with pytest.raises(Untranslatable):
        translate(condition, ROWS.schema)


def test_a_name_in_which_spark_sees_a_variable_does_not_translate():
    with pytest.raises(Untranslatable, match="variable"):
        translate('"${x}" > 0', pa.schema({"${x}": pa.int64()}))


@pytest.mark.parametrize(
    ("condition", "limit"), [("substr(s, 0) = r", "from 1 up"), ("left(s, -1) = r", "not negative")]
)
def test_the_reason_says_which_arguments_translate(condition, limit):
    with pytest.raises(Untranslatable, match=limit):
        translate(condition, ROWS.schema)
