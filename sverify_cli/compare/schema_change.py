"""Saying how two schemas differ."""

from collections.abc import Mapping

from sverify_cli.errors import listed


def describe_schema_change(old: Mapping[str, str], new: Mapping[str, str]) -> str | None:
    """Each schema is its column types by name. None if they are the same."""
    added, removed = [name for name in new if name not in old], [name for name in old if name not in new]
    parts = [f"{verb} {listed(names)}" for verb, names in (("added", added), ("removed", removed)) if names]
    parts += [f"{name!r} went from {old[name]} to {kind}" for name, kind in new.items() if old.get(name, kind) != kind]
    if not parts and list(old) != list(new):
        return "the columns were reordered"
    return "; ".join(parts) or None
