"""`*` after `LEFT JOIN ... USING`, where DataFusion keeps the key of whichever side sorts first by name."""

from sqlglot import exp

from sverify_cli.sql.datafusion.faults import LOST_KEY
from sverify_cli.sql.datafusion.tree import Node, as_sql
from sverify_cli.sql.datafusion.types import Types
from sverify_cli.sql.errors import SqlError


def spelled_out(star: Node, types: Types) -> list[Node] | None:
    """The columns that a `*` stands for, if the engine would take a key from the optional side."""
    select = star.parent
    if not isinstance(star, exp.Star) or not isinstance(select, exp.Select):
        return None
    using = [join for join in select.find_all(exp.Join) if join.parent_select is select and _shares_keys(join)]
    if not any(join.side == "LEFT" for join in using):
        return None
    sources = [each.this for each in (select.args["from_"], *(select.args.get("joins") or ()))]
    columns = [types.asked(f"SELECT * FROM {as_sql(source)}", star) for source in sources]
    if any(star.args.values()) or None in columns or not all(source.alias_or_name for source in sources):
        raise SqlError(f"{LOST_KEY}.")

    kept: list[tuple[str, str]] = []
    lost: list[tuple[str, str]] = []
    for source, schema in zip(sources, filter(None, columns), strict=True):
        join, table = source.parent, source.alias_or_name
        named = {name.name for name in join.args.get("using") or ()}
        for name in schema.names:
            earlier = next((each for each in kept if each[1] == name), None)
            if earlier is None or not (name in named or join.args.get("method")):
                kept.append((table, name))
            elif join.side == "LEFT" and table < earlier[0]:
                lost.append(earlier)
    ordered = dict.fromkeys([*lost, *kept])
    return [exp.column(name, table, quoted=True) for table, name in ordered] if lost else None


def _shares_keys(join: exp.Join) -> bool:
    return bool(join.args.get("using") or join.method)
