"""Prints a pin for the lowest version of each dependency that pyproject.toml allows."""

import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
# Spark's tests have an environment of their own.
extras = [
    each for name, needs in project["optional-dependencies"].items() if name not in ("dev", "spark") for each in needs
]
for requirement in [*project["dependencies"], *extras]:
    print(requirement.partition(",")[0].replace(">=", "=="))
