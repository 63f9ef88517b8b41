import os
import subprocess

import pyarrow as pa
import pytest
from deltalake import DeltaTable

from tests.support import PROGRAM, write

pytestmark = pytest.mark.services


def delta(url):
    return DeltaTable(url, storage_options={"allow_http": "true", "endpoint": os.environ["SVERIFY_TEST_S3"]})


def ids(url):
    return sorted(pa.table(delta(url).scan())["id"].to_pylist())


@pytest.mark.parametrize("prefix", ["/lake/v", "", "/é b/x=1@+,:(2)/"])
def test_a_table_s_life(orders, bucket, prefix):
    url = f"{bucket}{prefix}"
    write("v.sql", "-- ensures: amount > 1\nSELECT * FROM orders")
    for change, mode in (
        ("--insert-row 3,3", "overwrite"),
        ("--insert-row 4,4", "append"),
        ("--delete-row 2,5", "overwrite"),
    ):
        orders(f"apply orders {change}")
        orders("refresh v.sql")
        assert orders("publish v --change-feed --json", url).json["mode"] == mode
    assert orders("publish v --json", url).json["status"] == "unchanged"
    assert ids(url) == [1, 3, 4]
    assert pa.table(delta(url).load_cdf(3, columns=["id", "_change_type"])).to_pylist() == [
        {"id": 2, "_change_type": "delete"}
    ]
    assert "1 rule(s) on 3 row(s)" in orders("contract validate --rows", url).out
    assert "on 3 row(s)" in orders("contract validate v --data", url).out
    assert len(orders("contract show --history --json", url).json["history"]) == 3
    orders("contract status", url)
    orders("source init t", url)
    assert orders.digest("t") == orders.digest("v")
    assert all(key.startswith(prefix.strip("/")) for key in bucket.keys())  # noqa: SIM118


def test_an_object_is_no_table(orders, bucket):
    orders.refused(f"publish orders {bucket.put('t', 'text')}", "is a file", status=2)


def test_a_profile_serves_deltalake_too(orders, bucket, monkeypatch):
    names = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
    keys = "".join(f"{name.lower()}={os.environ[name]}\n" for name in names)
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", write("keys", f"[night]\n{keys}"))
    monkeypatch.setenv("AWS_PROFILE", "night")
    for name in names:
        monkeypatch.delenv(name)
    orders(f"publish orders {bucket}/t")
    assert "on 2 row(s)" in orders(f"contract validate {bucket}/t --rows").out


@pytest.fixture
def changed(orders, bucket):
    """A table whose next publication deletes a row."""
    orders(f"publish orders {bucket}/t")
    orders("apply orders --delete-row 2,5 --insert-row 3,3")
    return f"{bucket}/t"


@pytest.mark.parametrize(("method", "file"), [("GET", ".parquet"), ("PUT", ".parquet"), ("PUT", "1.json")])
def test_a_failed_request_leaves_the_old_version(orders, changed, proxy, method, file):
    proxy.fault = lambda request: request.startswith(method) and request.endswith(file) and "drop"
    assert "Traceback" not in orders.refused(f"publish orders {changed}", "cut off", status=4).err
    assert ids(changed) == [1, 2]
    proxy.fault = lambda request: None
    orders(f"publish orders {changed}")
    assert ids(changed) == [1, 3]


def test_a_commit_whose_answer_is_lost(orders, changed, proxy):
    proxy.fault = lambda request: request[:3] == "PUT" and proxy.requests.count(request) == 1 and "lose the answer"
    assert orders(f"publish orders {changed} --json").json["delta_version"] == 1
    assert ids(changed) == [1, 3]


def test_publishers_at_once(changed):
    runs = [subprocess.Popen([*PROGRAM, "publish", "orders", changed], stdout=subprocess.PIPE) for _ in range(3)]
    outputs = [run.communicate()[0] for run in runs]
    assert {run.returncode for run in runs} <= {0, 3}
    assert (sum(b"row(s)" in output for output in outputs), delta(changed).version(), ids(changed)) == (1, 1, [1, 3])


@pytest.mark.parametrize("file", [".parquet", ".json"])
@pytest.mark.parametrize("first", [True, False])
def test_a_denial_is_no_conflict_and_is_not_repeated(orders, bucket, proxy, file, first):
    if not first:
        orders(f"publish orders {bucket}/t")
        orders("apply orders --insert-row 3,3")
    proxy.fault = lambda request: request.startswith("PUT") and request.endswith(file) and "deny"
    assert "hunter2" not in orders.refused(f"publish orders {bucket}/t", "AccessDenied", status=4).err


def test_an_append_whose_answer_is_lost(orders, bucket, proxy):
    orders(f"publish orders {bucket}/t")
    orders("apply orders --insert-row 3,3")
    proxy.fault = lambda request: request[:3] == "PUT" and proxy.requests.count(request) == 1 and "lose the answer"
    orders(f"publish orders {bucket}/t", status=3)
    assert orders(f"publish orders {bucket}/t --json").json["status"] == "unchanged"
    assert ids(f"{bucket}/t") == [1, 2, 3]


@pytest.mark.services
@pytest.mark.parametrize("key", ["a%20b", "a#b", "shop.db", "out.csv"])
def test_a_prefix_that_cannot_hold_a_table(orders, bucket, key):
    orders.refused(f"publish orders {bucket}/{key}", code="usage", status=2)
    assert bucket.keys() == []
