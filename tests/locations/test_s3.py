"""Objects and prefixes wherever a file or a directory is taken."""

import gzip
import hashlib
import io
import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sverify_cli import Project
from sverify_cli.locations.locate import locate
from tests.support import write

services = pytest.mark.services
COMMANDS = ("source init t", "snapshot orders -o", "contract show", "publish orders", "changes orders --since-contract")


@pytest.mark.parametrize("url", ["s3://me:hunter2@b/t.csv", "s3://me:hun/ter2@b/t.csv", "s3://b/t.csv?secret=hunter2"])
def test_a_secret_in_a_url_is_not_repeated(orders, url):
    for command in (*COMMANDS, "contract validate"):
        result = orders.refused(f"{command} {url}", "AWS_*", status=2, code="unreadable-input")
        assert "ter2" not in result.err + result.out


def test_the_extra_is_named(orders, monkeypatch):
    monkeypatch.setitem(sys.modules, "boto3", None)
    for command in COMMANDS:
        orders.refused(
            f"{command} s3://b/t.csv", "extra 's3'", "pip install 'sverify-cli[s3]'", status=2, code="missing-extra"
        )


def test_no_credentials(orders, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    for command in COMMANDS:
        orders.refused(
            f"{command} s3://b/t.csv", "no credentials", "AWS_ACCESS_KEY_ID", status=2, code="no-credentials"
        )
    monkeypatch.setenv("AWS_PROFILE", "night")
    orders.refused("source init t s3://b/t.csv", "profile (night)", status=2, code="no-credentials")


def test_a_store_that_does_not_answer(orders, monkeypatch):
    endpoint = os.environ["AWS_ENDPOINT_URL"]
    monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint.replace("//", "//me:hunter2@"))
    result = orders.refused(
        "changes orders --since-contract s3://b/c.json --or-start", endpoint, "answer", status=4, code="io-error"
    )
    assert "hunter2" not in result.err


def test_the_project_stays_local(cli):
    cli.refused("log t --project s3://b/p", "on this machine", status=2, code="usage")


@services
@pytest.mark.parametrize("key", ["t.csv", "a b/é+%20#&.csv.gz", "t.parquet", "t.jsonl"])
def test_rows_go_out_and_come_back(orders, bucket, key):
    url = f"{bucket}/{key}"
    if key.endswith(".gz"):
        bucket.put(key, gzip.compress(Path("orders.csv").read_bytes()))
    else:
        orders("snapshot orders -o", url)
        orders("snapshot orders -o", key)
        assert bucket.get(key) == Path(key).read_bytes()
    orders("source init copy", url)
    Project(".").init("by_path", Path(url))
    assert orders.digest("copy") == orders.digest("by_path") == orders.digest("orders")
    assert bucket.keys() == [key]


@services
def test_an_object_is_recorded_and_known_when_it_comes_again(cli, bucket):
    bucket.put("t.csv", content := b"id\n1\n")
    cli(f"source init t {bucket}/t.csv --time 2020-01-01")
    recorded = {"name": f"{bucket}/t.csv", "bytes": len(content), "sha256": hashlib.sha256(content).hexdigest()}
    assert cli("log t --json").json["versions"][0]["inputs"] == [recorded]
    cli(f"replace t {bucket}/t.csv --if-changed")
    cli("status --max-age 1d", status=1)


@services
def test_a_prefix_is_read_as_a_directory(cli, bucket):
    files = {"in/y=1/a.csv": "id\n1\n", "in/y=2/a.csv": "id\n2\n", "in/_SUCCESS": "", "in/y=3/": "", "in2/a.csv": "x"}
    for key, content in files.items():
        bucket.put(key, content)
    cli(f"source init t {bucket}/in")
    assert cli.rows("t") == [(1, 1), (2, 2)]
    assert cli(f"replace t {bucket}/in/ --json").json["digest"] == cli.digest("t@0")
    cli.refused(f"replace t {bucket}/in {bucket}/in/", "twice", status=2)
    cli.refused(f"replace t {bucket}/in --rejects {bucket}/in/bad.csv", "into", status=2)
    cli.refused(f"snapshot t --format csv -o {bucket}/in", "prefix", status=2)
    cli.refused(f"replace t {bucket}/i", "no such key", status=2)


@services
def test_a_listing_of_several_pages(cli, bucket):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: bucket.put(f"{n}.csv", f"id\n{n}\n"), range(1005)))
    cli(f"source init t {bucket}")
    assert sorted(cli.rows("t")) == [(n,) for n in range(1005)]


@services
def test_contracts_cursors_and_views(orders, bucket):
    view = bucket.put("v.sql", "-- ensures: unique(id)\nSELECT * FROM orders")
    orders(f"refresh {view} -o {bucket}/v.parquet")
    assert "1 rule(s) on 2 row(s)" in orders(f"contract validate {bucket}/v.parquet --rows").out
    orders(f"contract record {bucket}/v.parquet --view r --plan {view} --source orders -o {bucket}/r.json")
    orders(f"contract status {bucket}/r.json --plan {view}")
    orders.refused(f"changes orders --since start -o x.csv --cursor-out {bucket}/r.json", code="not-a-cursor")

    load = f"changes orders --since-contract {bucket}/cursor --or-start --cursor-out {bucket}/cursor"
    assert orders(load).out.count("insert") == 2
    orders("apply orders --insert-row 3,50")
    assert orders(load).out == "_op,id,amount\ninsert,3,50\n"
    assert json.loads(bucket.get("cursor"))["sources"] == {"orders": 1}


@services
def test_what_is_missing_is_named(orders, bucket, monkeypatch):
    orders.refused(f"source init t {bucket}/t.csv", f"{bucket}/t.csv", "no such key", status=2)
    orders.refused(f"source init t {bucket}/*.csv", "no wildcards", status=2)
    for command in (*COMMANDS, "changes orders --or-start --since-contract"):
        orders.refused(f"{command} s3://absent/t.csv", "no bucket 'absent'", status=2)
    for variable in ("AWS_SECRET_ACCESS_KEY", "AWS_ACCESS_KEY_ID"):
        monkeypatch.setenv(variable, "hunter2")
        for command in COMMANDS:
            assert "hunter2" not in orders.refused(f"{command} {bucket}/t.csv", variable, status=2).err


@services
def test_a_cut_download_is_an_error(orders, bucket, proxy):
    url = bucket.put("t.csv", "id,amount\n" + "1000,1000\n" * 999)  # Its first half ends with a whole line.
    proxy.fault = lambda request: request.startswith("GET") and "cut"
    orders.refused(f"replace orders {url}", url, "cut off", status=4)


@services
def test_an_object_that_is_replaced_while_it_is_read(cli, bucket, proxy):
    bucket.put("in/a.csv", "id\n1\n")
    proxy.fault = lambda request: request.endswith("/a.csv") and bucket.put("in/a.csv", "id\n2\n")
    cli.refused(f"source init t {bucket}/in", "replaced while", status=4)


@services
def test_only_the_footer_of_parquet_is_needed(orders, bucket, proxy):
    orders(f"refresh {write('v.sql', 'SELECT * FROM orders')}")
    record = orders("contract show v --json").out
    noise = pa.table({"noise": [os.urandom(1 << 20)]}, metadata={"sverify.contract": record})
    pq.write_table(noise, content := io.BytesIO(), write_statistics=False)
    url = bucket.put("v.parquet", content.getvalue())
    faults = iter(["cut"])
    proxy.fault = lambda request: request.startswith("GET") and next(faults, None)
    assert orders(f"contract show {url} --json").out == record


@services
@pytest.mark.parametrize(("size", "spoiled"), [(10, "PUT"), (9 << 20, "partNumber=2")], ids=["whole", "in parts"])
def test_a_failed_upload_leaves_the_old_object(cli, bucket, proxy, size, spoiled):
    Project(".").init("t", pa.table({"text": ["x" * size]}))
    url = bucket.put("t.csv", "old")
    proxy.fault = lambda request: spoiled in request and "drop"
    cli.refused(f"snapshot t -o {url}", f"cannot write {url}", status=4)
    assert (bucket.get("t.csv"), bucket.keys()) == (b"old", ["t.csv"])
    assert not bucket.client.list_multipart_uploads(Bucket=bucket.name).get("Uploads")
    proxy.fault = lambda request: None
    cli(f"snapshot t -o {url}")
    assert bucket.get("t.csv") == b"text\n" + b"x" * size + b"\n"


@services
def test_an_interrupted_writer_uploads_nothing(bucket):
    with pytest.raises(KeyboardInterrupt), locate(bucket.put("t.csv", "old")).replacing() as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert bucket.get("t.csv") == b"old"


@services
def test_an_object_needs_no_right_to_list(orders, bucket, proxy):
    proxy.fault = lambda request: "list-type" in request and "deny"
    orders(f"snapshot orders -o {bucket}/in/t.csv")
    orders(f"source init copy {bucket}/in/t.csv")
    assert orders.digest("copy") == orders.digest("orders")
    assert "hunter2" not in orders.refused(f"replace copy {bucket}/in", "access is denied", status=2).err


@services
def test_a_conflict_is_tried_again_and_only_a_taken_key_is_taken(bucket, proxy):
    faults = iter(["conflict", "conflict"])
    proxy.fault = lambda request: next(faults, None)
    locate(f"{bucket}/commit").create(io.BytesIO(b"ours"))
    with pytest.raises(FileExistsError):
        locate(f"{bucket}/commit").create(io.BytesIO(b"theirs"))
    assert bucket.get("commit") == b"ours"


@services
def test_a_listing_may_begin_with_an_empty_page(bucket, proxy):
    faults = iter(["empty page", "last page"])
    proxy.fault = lambda request: next(faults, None)
    assert locate(f"{bucket}/in/").is_directory


@services
def test_an_object_is_not_passed_over_because_the_store_failed(cli, bucket, proxy):
    bucket.put("in", "id\n1\n")
    bucket.put("in/a.csv", "id\n2\n")
    proxy.fault = lambda request: request.startswith("HEAD") and "fail"
    cli.refused(f"source init t {bucket}/in", code="io-error", status=4)
