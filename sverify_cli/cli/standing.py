"""The `source set` command."""

from dataclasses import asdict, dataclass
from typing import Annotated

from typer import Option

from sverify_cli.cli.contracts import Object, SkipUnsupported
from sverify_cli.cli.invocation import Invocation, Name
from sverify_cli.cli.options import Require, Strict
from sverify_cli.cli.tables import setting_lines
from sverify_cli.cli.text import aligned
from sverify_cli.cli.writing import Accept, AllowNewColumns, AnyOrder, MaxDelete, MaxUpdate, Partition, given


@dataclass
class SettingFlags:
    key: Annotated[
        list[str] | None, Option(metavar="COLS", help="The columns that identify a row, and so may not repeat.")
    ] = None
    require: Require = None
    max_delete: MaxDelete = None
    max_update: MaxUpdate = None
    accept: Accept = None
    partition: Partition = None
    require_contract: Annotated[
        str | None, Option(metavar="FILE", help="Refuse if the table would break what this contract now promises.")
    ] = None
    strict: Strict = False
    any_order: AnyOrder = False
    allow_new_columns: AllowNewColumns = False
    unset: Annotated[
        list[str] | None, Option(metavar="SETTING", help="First take this one away, as in max-delete, or all. Repeats.")
    ] = None
    object: Object = None
    skip_unsupported: SkipUnsupported = False


def set_(app: Invocation, name: Name, flags: SettingFlags) -> None:
    """Store settings that hold for every later write.

    They are checked on the current rows, and make no version. Each --require adds to the rules already stored.

    Example:
      sverify-cli source set orders --key id --max-delete 5% --require 'amount >= 0'
      sverify-cli source set orders --unset max-delete
    """
    settings = app.project.set(name, **given(flags))
    lines = aligned(setting_lines(settings))
    title = f"{name} has these standing settings:" if lines else f"{name} has no standing settings"
    app.output.summary({"name": name, "settings": asdict(settings)}, [[title], *lines])
