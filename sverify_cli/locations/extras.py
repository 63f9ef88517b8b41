"""The optional packages that some kinds of location need."""

import shlex
import sys
from importlib.util import find_spec
from pathlib import Path

from sverify_cli.errors import UsageError


def require_extra(extra: str, package: str) -> None:
    """Names the command that installs the package, if it is absent."""
    if find_spec(package) is None:
        raise missing_extra(extra, f"this needs the {package} package.")


def missing_extra(extra: str, why: str) -> UsageError:
    """The command names this very Python, since the `pip` on the path may belong to another. uv's have no pip."""
    python = sys.executable
    install = [python, "-m", "pip", "install"] if find_spec("pip") else ["uv", "pip", "install", "--python", python]
    command = shlex.join([*install, *_requirements(extra)])
    return UsageError(f"{why} Install the extra '{extra}': {command}", "missing-extra")


def _requirements(extra: str) -> list[str]:
    """Its packages, and not `sverify-cli[extra]`, which an installer might look for in an index."""
    from importlib.metadata import PackageNotFoundError, requires

    try:
        declared = [each.partition(";") for each in requires("sverify-cli") or ()]
    except PackageNotFoundError:  # It runs from a clone that was never installed.
        return [f"{Path(__file__).parents[2]}[{extra}]"]
    return [package.strip() for package, _, marker in declared if shlex.split(marker) == ["extra", "==", extra]]
