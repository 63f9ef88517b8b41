"""A word means the same to every command."""

from pathlib import Path

import pytest

from sverify_cli import Project, UsageError
from tests.support import write


def url(name):
    return Path(name).absolute().as_uri()


def test_a_file_url_is_a_local_path_everywhere(orders):
    write("v w/v.sql", "SELECT * FROM orders")
    orders(f"refresh {url('v w/v.sql')} -o {url('v w/v.parquet')} --project {url('.')}")
    orders(f"source init copy {url('v w/v.parquet')}")
    orders(f"contract validate {url('v w/v.parquet')} --rows")
    orders(f"contract record {url('orders.csv')} --view r --plan {url('v w/v.sql')} --source v -o {url('c.json')}")
    orders(f"latest orders -o {url('version')}")
    for place in (url("delta"), Path(url("delta"))):
        assert Project(".").publish("orders", place).delta_version == 0
    orders(f"contract validate c.json --data {url('delta')}")
    assert orders.digest("copy") == orders.digest("orders")
    assert {path.name for path in Path().iterdir()} == {".sverify", "orders.csv", "v w", "c.json", "version", "delta"}


@pytest.mark.parametrize("place", ["ftp://me:secret@127.0.0.1/t.csv", "file://elsewhere/t.csv"])
def test_another_url_is_never_taken_for_a_path(orders, place):
    for command in ("source init t", "snapshot orders -o", "contract show", "publish orders", "latest orders -o"):
        assert "secret" not in orders.refused(f"{command} {place}", "URL", status=2, code="unreadable-input").err
    with pytest.raises(UsageError, match="URL"):
        Project(".").publish("orders", place)
    assert {path.name for path in Path().iterdir()} == {".sverify", "orders.csv"}


def test_a_dash_is_stdout_everywhere(orders):
    write("v.sql", "SELECT id FROM orders")
    assert orders("refresh v.sql -o -").out == "id\n1\n2\n"
    assert orders("refresh v.sql -o - --format jsonl").out == '{"id":1}\n{"id":2}\n'
    assert orders("refresh v.sql -o - --json").json["data"] == [{"id": 1}, {"id": 2}]
    assert orders("changes orders --since start -o rows.csv --cursor-out -").json["sources"] == {"orders": 0}
    orders.refused("changes orders --since start --cursor-out -", "file of its own", status=2, code="usage")
    orders.refused("publish orders -", "directory", status=2, code="usage")
    assert not Path("-").exists()


def test_hadoops_name_for_s3_gets_ours(cli):
    cli.refused("source init t s3a://bucket/t.csv", "Write s3://", status=2, code="unreadable-input")


@pytest.mark.parametrize(
    "word",
    [
        "host=127.0.0.1 user=me password=secret",
        "sslmode = disable password = 'a secret'",
        "user=secret host=127.0.0.1",
        "dbname=secret",
        "Data Source=127.0.0.1;Uid=me;Pwd=secret;",
        "jdbc:postgresql://127.0.0.1/shop?user=me&password=secret",
    ],
)
def test_a_connection_string_is_never_taken_for_a_path(orders, word):
    for command in ("source init t", "snapshot orders -o", "contract show", "publish orders", "diff orders"):
        result = orders(command, word, status=2)
        assert ("secret" in result.err + result.out, "postgresql://" in result.error.hint) == (False, True)
    assert {path.name for path in Path().iterdir()} == {".sverify", "orders.csv"}


@pytest.mark.parametrize("path", ["host=web1/user=5/t.csv", "./dbname=shop/t.csv"])
def test_a_partition_is_no_connection_string(cli, path):
    write(path, "a\n1\n")
    cli(f"source init t {path}")
    assert cli.rows("t") == [(1,)]
