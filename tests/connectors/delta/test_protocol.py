"""Each protocol that a publish can leave, held to the section "Table Features" of Delta's PROTOCOL.md."""

import json
from datetime import datetime
from itertools import product
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support import write

IMPLIED_FROM_WRITER_VERSION = {"invariants": 2, "checkConstraints": 3, "changeDataFeed": 4}
TRAITS = ("timestampNtz", "invariants", "checkConstraints", "changeDataFeed")
ALL_SETS = [{trait for trait, has in zip(TRAITS, flags, strict=True) if has} for flags in product((0, 1), repeat=4)]


def publish(cli, features):
    rules = {"invariants": "not_null(n)", "checkConstraints": "n > 0"}
    header = "".join(f"-- ensures: {rule}\n" for feature, rule in rules.items() if feature in features)
    cli("refresh", write("v.sql", f"{header}SELECT {'*' if 'timestampNtz' in features else 'n'} FROM t"))
    cli("publish v delta --change-feed" if "changeDataFeed" in features else "publish v delta")


def assert_lawful(expected):
    """From the log's own text, without deltalake."""
    state = {}
    for commit in sorted(Path("delta/_delta_log").glob("*.json")):
        for line in commit.read_text().splitlines():
            state |= json.loads(line)
    protocol, settings, schema = state["protocol"], *(state["metaData"][k] for k in ("configuration", "schemaString"))
    in_use = {
        "timestampNtz": "timestamp_ntz" in schema,
        "invariants": not all(field["nullable"] for field in json.loads(schema)["fields"]),
        "checkConstraints": any(name.startswith("delta.constraints.") for name in settings),
        "changeDataFeed": settings.get("delta.enableChangeDataFeed") == "true",
    }
    assert {feature for feature, is_used in in_use.items() if is_used} == expected

    reader, writer = protocol["minReaderVersion"], protocol["minWriterVersion"]
    assert ("readerFeatures" in protocol, "writerFeatures" in protocol) == (reader == 3, writer == 7)
    assert reader < 3 or writer == 7
    implied = [feature for feature, version in IMPLIED_FROM_WRITER_VERSION.items() if version <= writer]
    for_readers, for_writers = set(protocol.get("readerFeatures", ())), set(protocol.get("writerFeatures", implied))
    assert expected <= for_writers
    assert for_readers == for_writers & {"timestampNtz"}


@pytest.fixture
def source(cli):
    pq.write_table(pa.table({"n": [1], "at": [datetime(2030, 1, 1)]}), "t.parquet")
    cli("source init t t.parquet")
    return cli


@pytest.mark.parametrize("features", ALL_SETS, ids=lambda features: "+".join(sorted(features)))
def test_a_new_table_and_one_that_gains_the_other_features(source, features):
    publish(source, features)
    assert_lawful(features)
    publish(source, set(TRAITS))
    assert_lawful(set(TRAITS))
