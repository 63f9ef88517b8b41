"""What the reading operations give to Python programs."""

import pyarrow as pa
import pytest

import sverify_cli
from sverify_cli import Project


@pytest.mark.parametrize(
    "read",
    [
        lambda project: project.snapshot("orders"),
        lambda project: project.changes("orders", "start", key="id"),
        lambda project: project.diff("orders", pa.table({"id": [1], "amount": [31]}), key="id"),
        lambda project: project.history("orders"),
    ],
    ids=["snapshot", "changes", "diff", "history"],
)
def test_a_result_exposes_no_internal_type(orders, read):
    result = read(Project("."))
    kinds = {type(getattr(result, name)) for name in dir(result) if not name.startswith("_")}
    assert pa.Table in kinds
    assert {kind.__name__ for kind in kinds if kind.__module__.startswith("sverify_cli")} <= set(sverify_cli.__all__)
