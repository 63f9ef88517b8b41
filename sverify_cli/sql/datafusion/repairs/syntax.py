"""Repairs of the patterns and names that the engine reads otherwise than people mean them."""

import re

from sqlglot import exp

from sverify_cli.sql.datafusion.functions import IN_ZONE
from sverify_cli.sql.datafusion.repairs.repair import Facts, Repair
from sverify_cli.sql.datafusion.tree import Node, function_name, text_constant
from sverify_cli.sql.errors import SqlError


def similar_to(node: Node, facts: Facts) -> Repair | None:
    """The engine takes the pattern for a regular expression, and looks for it anywhere in the text."""
    if not isinstance(node, exp.SimilarTo):
        return None
    respelling = "Write SIMILAR TO with ~ and a regular expression, as in s ~ '^[0-9]+$'"
    pattern = text_constant(node.expression)
    pieces = re.findall(r"\[[^]]*\]|\\?.", pattern or "", re.DOTALL)
    wildcards = {"%": ".*", "_": "."}
    if pattern is None or (wildcards.keys() & pieces and {".", "^", "$"} & set(pieces)):
        raise SqlError(f"the engine would look for this pattern anywhere in the text. {respelling}.")
    whole = f"(?s)^(?:{''.join(wildcards.get(piece, piece) for piece in pieces)})$"
    return Repair(exp.RegexpLike(this=node.this.copy(), expression=exp.Literal.string(whole)), respelling)


def dollar_sign(node: Node, facts: Facts) -> Repair | None:
    """`$1` and `${1}` are groups to the engine, but any other dollar sign is meant as one."""
    typed = (
        text_constant(node.expressions[2]) if function_name(node) == "regexp_replace" and node.expressions[2:] else None
    )
    escaped = re.sub(r"\$\$|\$(?=\\)", "$$", typed or "")
    if typed is None or escaped == typed:
        return None
    fixed = node.copy()
    fixed.expressions[2].replace(exp.Literal.string(escaped))
    return Repair(fixed, "Write the dollar sign as $$")


def other_name(node: Node, facts: Facts) -> Repair | None:
    """The engine has `suffix` under another name, and takes one list of arguments for each function of ours."""
    names = {("suffix", 2): "ends_with", ("make_timestamptz", 7): IN_ZONE}
    name = names.get((function_name(node), len(node.expressions)))
    return Repair(exp.Anonymous(this=name, expressions=node.copy().expressions)) if name else None


def named_window(node: Node, facts: Facts) -> Repair | None:
    """The engine ignores a window that another builds on."""
    if not isinstance(node, exp.Window) or not node.alias or not node.parent_select:
        return None
    named = {each.name.lower(): each for each in node.parent_select.args.get("windows") or ()}
    if (base := named.get(node.alias.lower())) is None:
        return None
    fixed = node.copy()
    fixed.set("alias", None)
    for key in ("partition_by", "order", "spec"):
        fixed.set(key, fixed.args.get(key) or base.copy().args.get(key))
    return Repair(fixed, "Write the whole window after OVER" if node.meta.get("has_brackets") else None)
