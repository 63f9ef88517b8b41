"""The `source set` command."""

from dataclasses import asdict, dataclass

from sverify_cli.cli.contracts import OBJECT, SKIP_UNSUPPORTED
from sverify_cli.cli.invocation import Invocation, Name, repeats, takes
from sverify_cli.cli.options import REQUIRE, STRICT
from sverify_cli.cli.tables import setting_lines
from sverify_cli.cli.text import aligned
from sverify_cli.cli.writing import ACCEPT, ALLOW_NEW_COLUMNS, ANY_ORDER, MAX_DELETE, MAX_UPDATE, PARTITION, given


@dataclass
class SettingFlags:
    key: list[str] = repeats("COLS", "The columns that identify a row, and so may not repeat.")
    require: list[str] = REQUIRE
    max_delete: str | None = MAX_DELETE
    max_update: str | None = MAX_UPDATE
    accept: list[str] = ACCEPT
    partition: list[str] = PARTITION
    require_contract: str | None = takes("FILE", "Refuse if the table would break what this contract now promises.")
    strict: bool = STRICT
    any_order: bool = ANY_ORDER
    allow_new_columns: bool = ALLOW_NEW_COLUMNS
    unset: list[str] = repeats("SETTING", "First take this one away, as in max-delete, or all. Repeats.")
    object: str | None = OBJECT
    skip_unsupported: bool = SKIP_UNSUPPORTED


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
