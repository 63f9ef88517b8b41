"""ODCS files for tests."""

import json
from textwrap import dedent

import pyarrow as pa
import pyarrow.parquet as pq

from sverify_cli import Project
from tests.support import write

HEAD = {"apiVersion": "v3.1.0", "kind": "DataContract", "id": "shop", "version": "1.0.0", "status": "active"}


def odcs(schema, name="c.odcs.yaml", **head):
    """From the YAML of `schema`, or from its objects."""
    if not isinstance(schema, str):
        return write(name, json.dumps(HEAD | head | {"schema": schema}))
    lines = [f"{key}: {json.dumps(value)}" for key, value in (HEAD | head).items()]
    return write(name, "\n".join([*lines, "schema:", dedent(schema)]))


def validated(table, rows, **head):
    """The validation of one object on a Parquet file of these columns."""
    pq.write_table(pa.table(rows), "rows.parquet")
    contract = odcs([{"name": "t"} | table], **head)
    (result,) = Project(".").validate_contracts(contract, data="rows.parquet").results
    assert result.faults == []
    return result


def broken(result):
    """The positions of the offenders, by rule, of a validation that checked everything."""
    assert (result.not_checked, result.error) == ([], None)
    return {str(outcome.rule): outcome.offenders.tolist() for outcome in result.broken}
