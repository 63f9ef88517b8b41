"""Queries that DataFusion 55 answers wrongly without a word. Each is rewritten, or refused with advice."""

import re
from collections.abc import Callable
from contextlib import suppress
from itertools import pairwise

from datafusion import DataFrame

from sverify_cli.sql.engine import SqlError
from sverify_cli.sql.tokens import Token, numbered, significant, verbatim
from sverify_cli.views.subqueries import subquery_fault
from sverify_cli.words import quoted

Plan = Callable[[list[Token]], DataFrame]


def made_safe(tokens: list[Token], plan: Plan, label: str) -> list[Token]:
    """The same number of tokens, which the engine answers as SQL defines."""
    words = [token.keyword for token in significant(tokens)]
    if {("EXCEPT", "ALL"), ("INTERSECT", "ALL")} & set(pairwise(words)):
        raise SqlError(
            f"{label}: the engine miscounts duplicates in EXCEPT ALL and INTERSECT ALL. "
            "Leave out ALL, or number the copies with row_number() on both sides."
        )
    frame = plan(tokens)
    text = frame.logical_plan().display_indent()
    if re.search(r"(?m)^ *(Right|Full) Join: Using", text):
        raise _lost_key(label)
    if "<subquery>" in text and (fault := subquery_fault(frame, text, words)):
        raise SqlError(f"{label}: {fault}.")
    while "Left Join: Using" in text and _stars(tokens) and (wrong := _wrong_projections(tokens, plan)):
        tokens = _with_star_spelled_out(tokens, wrong, plan, label)
    return tokens


def _lost_key(label: str) -> SqlError:
    return SqlError(f"{label}: in this outer join the engine would lose the key of USING or NATURAL. Join with ON.")


def _stars(tokens: list[Token]) -> list[int]:
    return [
        number
        for (_, before), (number, token) in pairwise(numbered(tokens))
        if token.keyword == "*" and before.keyword in ("SELECT", "DISTINCT", "ALL", ",")
    ]


def _wrong_projections(tokens: list[Token], plan: Plan) -> list[str]:
    """After `LEFT JOIN ... USING`, `*` keeps the key of whichever side sorts first by name, be it the optional one.

    Gives, for each such `*`, the list of columns that it should stand for.
    """
    text = plan(tokens).logical_plan().display_indent()
    joins = re.findall(r"(?m)^ *Left Join: Using (.*)$", text)
    kept = {pair.partition(" = ")[2]: pair.partition(" = ")[0] for join in joins for pair in join.split(", ")}
    corrected = []
    for columns in (line.split(", ") for line in re.findall(r"(?m)^ *Projection: (.*)$(?!\n *TableScan)", text)):
        if kept.keys() & columns:
            right = [kept[name] for name in columns if name in kept] + [name for name in columns if name not in kept]
            corrected.append(", ".join(".".join(map(quoted, name.split(".", 1))) for name in right))
    return corrected


def _with_star_spelled_out(tokens: list[Token], wrong: list[str], plan: Plan, label: str) -> list[Token]:
    for star in _stars(tokens):
        before, after = significant(tokens[:star])[-1], significant(tokens[star + 1 :])[0]
        if before.keyword != "," and after.keyword == "FROM":
            candidate = [*tokens[:star], verbatim(f" {wrong[0]} "), *tokens[star + 1 :]]
            with suppress(Exception):  # It is another star's list.
                if len(_wrong_projections(candidate, plan)) < len(wrong):
                    return candidate
    raise _lost_key(label)
