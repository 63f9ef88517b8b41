"""Reading what earlier releases stored. Nothing else knows of their formats, and nothing is rewritten.

Format 1 kept a version as a snapshot and *pending* changes, and stored no SQL with a view. Format 2 added patches,
standing settings and that SQL. In both, a view ran on DataFusion unless its file named DuckDB.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from sverify_cli.store.entry import ENGINE

if TYPE_CHECKING:
    from sverify_cli.rows.bag import Bag
    from sverify_cli.rows.change import Change

OLD_ENGINE = "DataFusion"
_NAMES_DUCKDB = re.compile(r"--\s*engine\s*:\s*duckdb\s*$", re.IGNORECASE | re.MULTILINE)


def upgraded_entry(stored: dict[str, Any]) -> dict[str, Any]:
    """A log entry of any format, with the keys of the present one."""
    if stored["format"] >= 3:
        return stored
    if not stored.get("contract"):
        return stored | {"read_options": _read_options(stored.get("read_options", {}))}
    sql = (stored.get("view_file") or {}).get("sql", "")
    return stored | {"engine": ENGINE if _NAMES_DUCKDB.search(sql) else OLD_ENGINE}


def _read_options(stored: dict[str, Any]) -> dict[str, Any]:
    """An option that had become a list was stored under a second key, and the decimal mark without its separator."""
    options = dict(stored)
    for plural, key in (("date_formats", "date_format"), ("encodings", "encoding")):
        if plural in options:
            options[key] = options.pop(plural)
    if options.pop("had_decimal_commas", False) or options.get("decimal_comma"):
        options["decimal_marks"] = {";": ","}
    return options


def with_pending(snapshot: Bag, pending: Sequence[Change]) -> Bag:
    """Pending changes find their rows by hash. They are added up, and what they insert follows the snapshot's rows."""
    from sverify_cli.rows.change import Change

    return Change.sum(pending).applied_to(snapshot)
