"""Read options for one side of `diff`."""

import shlex
from dataclasses import dataclass, replace
from typing import Annotated, Any

import typer

from sverify_cli.cli.options import Reading
from sverify_cli.errors import UsageError
from sverify_cli.formats.options import ReadOptions


@dataclass
class SideReading(Reading):
    """The options that set rows aside are known only so that `diff` can say why it refuses them."""

    rejects: Annotated[str | None, typer.Option(hidden=True)] = None
    max_rejects: Annotated[str | None, typer.Option(hidden=True)] = None
    forget: Annotated[
        bool, typer.Option("--forget-options", help="Beside a table, read the file without the table's read options.")
    ] = False

    def options(self) -> ReadOptions:
        if self.max_rejects is not None and self.rejects is None:
            raise UsageError("`diff` does not take --max-rejects, since it sets no row aside. Leave it out.")
        return super().options()


@dataclass
class SideOptions:
    old_options: Annotated[
        str | None, typer.Option(metavar="FLAGS", help="Read options for A alone, as in '--skip-rows 1'.")
    ] = None
    new_options: Annotated[str | None, typer.Option(metavar="FLAGS", help="Read options for B alone.")] = None

    def over(self, shared: Reading) -> tuple[ReadOptions, ReadOptions]:
        """Each side's own options, over those for both. Options that repeat are added to them."""
        return _over(shared, self.old_options, "--old-options"), _over(shared, self.new_options, "--new-options")


def _over(shared: Reading, typed: str | None, flag: str) -> ReadOptions:
    own = vars(_parsed(typed, flag)) if typed else {}
    given = {name: value for name, value in own.items() if value is not None and value is not False}
    added: dict[str, Any] = {
        name: [*(getattr(shared, name) or ()), *value] for name, value in given.items() if isinstance(value, list)
    }
    return replace(shared, **{**given, **added}).options()


def _parsed(typed: str, flag: str) -> Reading:
    parser = typer.Typer(add_completion=False)
    parser.command(add_help_option=False)(Reading)
    try:
        reading: Reading = typer.main.get_command(parser).main(shlex.split(typed), flag, standalone_mode=False)
    except (typer.TyperException, ValueError) as error:
        raise UsageError(f"{flag} takes read options in one argument, as in '--skip-rows 1'. {error}") from None
    return reading
