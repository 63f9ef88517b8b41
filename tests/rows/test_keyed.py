from collections import Counter

import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from sverify_cli.rows.bag import MemoryBag
from sverify_cli.rows.change import repeated_rows
from tests import oracle
from tests.strategies import schemas, table_of, values


@given(st.data(), schemas)
def test_every_repeated_row_is_found_in_whichever_batch_it_is(data, schema):
    distinct = data.draw(st.lists(st.tuples(*map(values, schema.types)), min_size=1, max_size=5))
    table = table_of(data.draw(st.lists(st.sampled_from(distinct), max_size=9)), schema)
    bag, rows = MemoryBag(pa.Table.from_batches(table.to_batches(3), table.schema)), oracle.encodings(table)
    expected = [number for number, row in enumerate(rows) if Counter(rows)[row] > 1]
    assert repeated_rows(bag, schema.names).tolist() == expected
