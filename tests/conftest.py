import os
import socket

import pytest
from hypothesis import HealthCheck, Phase, settings

from tests.support import Cli

# `--hypothesis-profile thorough` searches longer, with fresh seeds, and shrinks what it finds.
settings.register_profile(
    "thorough", database=None, deadline=None, max_examples=500, suppress_health_check=list(HealthCheck)
)
settings.register_profile(
    "seeded", settings.get_profile("thorough"), derandomize=True, max_examples=30, phases=[Phase.generate]
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def no_cloud():
    """Without the test server, S3 is a port that we hold closed. Left alone, the SDKs would call out by themselves."""
    with socket.socket() as closed, pytest.MonkeyPatch.context() as patch:
        closed.bind(("127.0.0.1", 0))
        if "SVERIFY_TEST_S3" not in os.environ:
            for name in [name for name in os.environ if name.startswith("AWS_")]:
                patch.delenv(name)
            for name, value in {
                "ENDPOINT_URL": f"http://127.0.0.1:{closed.getsockname()[1]}",
                "ACCESS_KEY_ID": "nobody",
                "SECRET_ACCESS_KEY": "nothing",
                "REGION": "us-east-1",
                "EC2_METADATA_DISABLED": "true",
                "CONFIG_FILE": os.devnull,
                "SHARED_CREDENTIALS_FILE": os.devnull,
                "MAX_ATTEMPTS": "1",
            }.items():
                patch.setenv(f"AWS_{name}", value)
        yield


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """The program, in an empty directory."""
    monkeypatch.chdir(tmp_path)
    for name in ("SVERIFY_PROJECT", "SVERIFY_DEBUG", "SVERIFY_LOCK_TIMEOUT", "NO_COLOR"):
        monkeypatch.delenv(name, raising=False)
    return Cli()


@pytest.fixture
def orders(cli):
    """The program, with the source `orders` holding (1,30) and (2,5) at version 0."""
    cli.init("orders", "id,amount\n1,30\n2,5\n")
    return cli
