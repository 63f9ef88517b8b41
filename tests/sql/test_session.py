"""SVERIFY_MEMORY_LIMIT."""

from pathlib import Path

import pytest

from sverify_cli.sql.session import Session

LARGE_SORT = "SELECT md5(n::VARCHAR) AS word FROM range(1_000_000) numbers(n) ORDER BY word"


@pytest.mark.parametrize(("limit", "spills"), [("", False), ("40MB", True)])
def test_past_the_limit_the_engine_spills(monkeypatch, limit, spills):
    monkeypatch.setenv("SVERIFY_MEMORY_LIMIT", limit)
    with Session(threads=1) as session:
        spill = Path(session.connection.execute("SELECT current_setting('temp_directory')").fetchall()[0][0])
        seen = [(batch.num_rows, any(spill.iterdir())) for batch in session.run(LARGE_SORT).batches]
    assert sum(rows for rows, _ in seen) == 1_000_000
    assert any(has_files for _, has_files in seen) == spills
    assert not spill.exists()


def test_what_cannot_spill_names_the_limit(cli, monkeypatch):
    monkeypatch.setenv("SVERIFY_MEMORY_LIMIT", "16 MiB")
    query = "query 'SELECT len(list(n)) AS n FROM range(10_000_000) numbers(n)'"
    cli.refused(query, "SVERIFY_MEMORY_LIMIT", code="out-of-memory", status=4)


@pytest.mark.parametrize("limit", ["2", "2G", "lots", "-1GB", "0GB", "1KB", "15MB", "50%", "2GB'; SET threads = 1"])
def test_a_limit_that_is_no_size_stops_queries_and_rules(tables, monkeypatch, limit):
    monkeypatch.setenv("SVERIFY_MEMORY_LIMIT", limit)
    for command in ("query 'FROM u'", "apply u --insert-row 3,a,1 --require 'v > 0'"):
        tables.refused(command, "SVERIFY_MEMORY_LIMIT", code="usage", status=2)
