"""Help in sections.items(): a group's commands by job, and a command's options by what they are about."""

from collections.abc import Mapping, Sequence
from typing import Any

from typer.core import TyperCommand, TyperGroup

Entry = tuple[str, str]
"""What is typed, and what it does."""


class Command(TyperCommand):
    headings: Mapping[str, str]
    """The section of each option that is not under plain "Options"."""

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        # Typer puts a required argument in braces, which people know as a choice.
        return [piece.strip("{}") for piece in super().collect_usage_pieces(ctx)]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[Entry]] = {"Arguments": [], "Options": []}
        for parameter in self.get_params(ctx):
            usual = "Arguments" if parameter.param_type_name == "argument" else "Options"
            if entry := parameter.get_help_record(ctx):
                sections.setdefault(self.headings.get(parameter.name or "", usual), []).append(entry)
        _write(formatter, sections)


def write_group(group: TyperGroup, jobs: Mapping[str, Sequence[Entry]], ctx: Any, formatter: Any) -> None:
    """The commands come before the options, and line up across their jobs."""
    width = max(len(name) for commands in jobs.values() for name, _ in commands)
    sections = {job: [(name.ljust(width), text) for name, text in commands] for job, commands in jobs.items()}
    options = [entry for each in group.get_params(ctx) if (entry := each.get_help_record(ctx))]
    _write(formatter, sections | {"Options": options})


def _write(formatter: Any, sections: Mapping[str, Sequence[Entry]]) -> None:
    for heading, entries in sections.items():
        if entries:
            with formatter.section(heading):
                formatter.write_dl(entries)
