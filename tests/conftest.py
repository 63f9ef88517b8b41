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
