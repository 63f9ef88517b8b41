"""The optional packages that some kinds of location need."""

from importlib.util import find_spec

from sverify_cli.errors import UsageError


def require_extra(extra: str, package: str) -> None:
    """Names the command that installs the package, if it is absent."""
    if find_spec(package) is None:
        raise UsageError(
            f"this needs the {package} package. Install the extra '{extra}': pip install '.[{extra}]' in a clone.",
            "missing-extra",
        )
