import os

import pytest

from tests.locations.buckets import bucket, proxy  # noqa: F401
from tests.operations.sync.sides import InBucket, InDirectory, Machine


@pytest.fixture(autouse=True)
def power_stays_on(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)


@pytest.fixture(params=["directory", pytest.param("s3", marks=pytest.mark.services)])
def remote(request, cli):
    return InDirectory() if request.param == "directory" else InBucket(request.getfixturevalue("bucket"))


@pytest.fixture
def a(cli):
    return Machine(cli, "a")


@pytest.fixture
def b(cli):
    return Machine(cli, "b")


@pytest.fixture
def c(cli):
    return Machine(cli, "c")


@pytest.fixture
def shared(a, b, remote):
    """The remote, with the sources `t` and `u`, which `a` has pushed and `b` has pulled."""
    a.init("t")
    a.init("u")
    a("push", remote)
    b("pull", remote)
    return remote
