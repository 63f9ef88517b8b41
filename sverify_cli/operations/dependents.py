"""The tables that need another one."""

from collections.abc import Callable
from contextlib import suppress

from sverify_cli.errors import SverifyError
from sverify_cli.operations.settings import Settings
from sverify_cli.rules.model import References, parse_rules
from sverify_cli.store.directory import ProjectDirectory
from sverify_cli.store.log import Log


def readers_of(project: ProjectDirectory, name: str) -> list[str]:
    """The views that read a table."""
    return _naming(project, name, lambda log: log.head().inputs)


def referrers_of(project: ProjectDirectory, name: str) -> list[str]:
    """The sources with a standing `references` to a table."""

    def referenced(log: Log) -> list[str]:
        return [rule.table for rule in parse_rules(Settings.of(log).require) if isinstance(rule, References)]

    return _naming(project, name, referenced)


def _naming(project: ProjectDirectory, name: str, named_by: Callable[[Log], list[str]]) -> list[str]:
    """The other tables that name this one. A damaged table must not stand in the way of a drop."""
    found = []
    for each in project.names():
        with suppress(SverifyError):
            if each != name and name.lower() in map(str.lower, named_by(project.log(each))):
                found.append(each)
    return found
