"""The subqueries that DataFusion 55 cannot run, or runs wrongly."""

import re
from itertools import pairwise

from datafusion import DataFrame

from sverify_cli.sql.tokens import CLAUSES_AFTER_FROM

_BEFORE_CONDITION = {"(", "AND", "OR", "WHERE", "HAVING", "ON", "WHEN"}
_AFTER_CONDITION = {")", "AND", "OR", "THEN", *CLAUSES_AFTER_FROM}


def subquery_fault(frame: DataFrame, text: str, words: list[str]) -> str | None:
    """What would go wrong, and the cure. `text` is the unoptimised plan, and `words` the query's keywords."""
    if re.search(r"Join: .*<subquery>", text) and re.search(r"outer_ref\(|(ANY|ALL) \(<subquery>", text):
        return "the engine misplaces a subquery like this in ON. Move it to WHERE, or into FROM"
    if "IN (<subquery>)" in text and _mishandles_membership(frame, text, words):
        return "here the engine would mishandle NULLs in [NOT] IN (SELECT ...). Use EXISTS or NOT EXISTS"
    try:
        frame.execution_plan()
    except Exception as error:
        # Its own message is a dump of its syntax tree.
        if not re.search("does not support logical expression|null_aware", str(error)):
            raise
        return "the engine cannot run this subquery. Write it as a join, or with EXISTS or NOT EXISTS in WHERE"
    return None


def _mishandles_membership(frame: DataFrame, text: str, words: list[str]) -> bool:
    """A mark join gives FALSE for NULL, and an anti join counts NULLs that its correlation has filtered out."""
    optimised = frame.optimized_logical_plan().display_indent()
    if re.search(r"Anti Join: .*Filter: .* null_aware", optimised):
        return True
    is_negated = re.search(r"(?<!IS )NOT .*IN \(<subquery", text)
    return "Mark Join" in optimised and bool(is_negated or _uses_membership_as_value(words))


def _uses_membership_as_value(words: list[str]) -> bool:
    """Whether an `IN (SELECT ...)` is anything but a part of a plain condition, where NULL and FALSE act alike."""
    opened: list[int] = []
    around_membership: set[int] = set()
    for end, (word, after) in enumerate(pairwise([*words, "AND"])):
        if word == "(":
            opened.append(end)
        elif word == ")":
            start = opened.pop()
            before, is_query = words[start - 1], words[start + 1] in ("SELECT", "WITH")
            if before == "IN" if is_query else start in around_membership:
                if not (is_query or before in _BEFORE_CONDITION) or after not in _AFTER_CONDITION:
                    return True
                around_membership.update(opened[-1:])
    return False
