"""The optional packages that some kinds of location need."""

import shlex
import sys
from importlib.util import find_spec

from sverify_cli.errors import UsageError


def require_extra(extra: str, package: str) -> None:
    if find_spec(package) is None:
        raise missing_extra(extra, f"this needs the {package} package.")


def missing_extra(extra: str, why: str) -> UsageError:
    """The command names this very Python, since the `pip` on the path may belong to another."""
    command = f"{shlex.quote(sys.executable)} -m pip install 'sverify-cli[{extra}]'"
    return UsageError(why, "missing-extra", hint=f"Install the extra '{extra}': {command}")
