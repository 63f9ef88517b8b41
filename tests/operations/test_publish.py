"""What `publish` refuses, whatever the target."""

from pathlib import Path

import pytest

from tests.support import write

targets = pytest.mark.parametrize("target", ["shop.db", "delta"])


@targets
@pytest.mark.parametrize("force", ["", "--force"])
def test_a_target_is_emptied_only_on_purpose(orders, target, force):
    orders("refresh", write("v.sql", "SELECT * FROM orders WHERE amount > 10"))
    orders(f"publish v {target}")
    orders("apply orders --delete-row 1,30")
    orders("refresh")
    orders.refused(f"publish v {target} {force}", "--allow-empty", code="empty-publish")
    orders(f"diff v@0 {target}")
    orders(f"publish v {target} {force} --allow-empty")
    orders("apply orders --insert-row 3,3")
    orders("refresh")
    for place in (target, f"new-{target}"):  # Neither has a row to lose.
        orders(f"publish v {place} {force}")
        assert "on 0 row(s)" in orders(f"contract validate {place} --rows").out


@targets
@pytest.mark.parametrize("name", ["orders", "v"])
def test_the_table_of_another_project_needs_force(orders, target, name):
    Path("other").mkdir()
    theirs = "orders" if name == "orders" else "sales"
    orders(f"source init {theirs} - --project other", stdin="id,amount\n9,9\n")
    orders("refresh", write("v.sql", "SELECT * FROM orders"))
    orders("refresh --project other", write("other/v.sql", f"SELECT * FROM {theirs}"))
    orders(f"publish {name} {target}")
    orders.refused(f"publish {name} {target} --project other", "another project", code="foreign-table")
    orders(f"diff orders {target}")
    orders(f"publish {name} {target} --project other --force")
    orders.refused(f"publish {name} {target}", code="foreign-table")


@targets
def test_a_view_that_now_reads_another_table_is_still_ours(orders, target):
    orders("refresh", write("v.sql", "SELECT * FROM orders"))
    orders(f"publish v {target}")
    orders.init("sales", "id,amount\n9,9\n")
    orders("refresh", write("v.sql", "SELECT * FROM sales"))
    orders("source drop orders --yes")
    orders(f"publish v {target}")
    orders(f"diff sales {target}")


@pytest.mark.parametrize("name", ["out.csv", "out.Parquet", "out.jsonl.gz", "orders.csv"])
def test_a_file_is_not_published_to(orders, name):
    orders.refused(f"publish orders {name}", "snapshot -o", code="usage", status=2)
    assert not Path(name).is_dir()


@pytest.mark.parametrize("name", ["out.csv", "sales.db"])
def test_a_directory_may_have_any_name(orders, name):
    assert orders(f"publish orders {name}/ --json").json["delta_version"] == 0
    assert orders(f"publish orders {name} --json").json["status"] == "unchanged"
