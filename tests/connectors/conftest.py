import os
from pathlib import Path

import pytest


@pytest.fixture(params=["here", pytest.param("in a bucket", marks=pytest.mark.services)])
def catalog(cli, request, monkeypatch):
    """The catalog `lake`, configured as a user would, with the namespace `db`."""
    from pyiceberg.catalog.sql import SqlCatalog

    settings = {"uri": f"sqlite:///{Path('catalog.db').absolute()}", "warehouse": Path("lake").absolute().as_uri()}
    if request.param != "here":
        from tests.locations.buckets import Bucket

        settings |= {
            "warehouse": str(Bucket()),
            "s3.endpoint": os.environ["SVERIFY_TEST_S3"],
            "s3.region": "us-east-1",
            "s3.access-key-id": os.environ["AWS_ACCESS_KEY_ID"],
            "s3.secret-access-key": os.environ["AWS_SECRET_ACCESS_KEY"],
        }
    for name, value in settings.items():
        monkeypatch.setenv(f"PYICEBERG_CATALOG__LAKE__{name.upper().replace('.', '__').replace('-', '_')}", value)
    with SqlCatalog("lake", **settings) as made:
        made.create_namespace("db")
        yield made
