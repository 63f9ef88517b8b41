"""Doing without DataFusion's expression simplifier, which changes answers.

It merges `IN` lists as if they held no NULL and no column, and takes `s ~ '.*'` for FALSE where it is NULL. So it is
switched on only for SQL that cannot run without it.
"""

from collections.abc import Sequence
from itertools import pairwise

from sverify_cli.errors import UsageError
from sverify_cli.sql.tokens import MAX_TOKENS, Token, first_call, numbered, verbatim

_CLOCKS = {"CURRENT_DATE", "CURRENT_TIME", "CURRENT_TIMESTAMP"}
_ONLY_SIMPLIFIED = {"NOW", "TODAY", "NVL2", "ARROW_CAST", "ARROW_TRY_CAST", "CAST_TO_TYPE", "TRY_CAST_TO_TYPE"}
_COALESCES = {"COALESCE", "IFNULL", "NVL"}
_MOST_TOKENS = 4 * MAX_TOKENS  # Spelling out doubles an argument, so nesting could grow without bound.


def calls_simplifier(tokens: Sequence[Token]) -> bool:
    """Whether a function is used that exists only through it. Planning does not tell: they fail on the first row."""
    return first_call(tokens, _ONLY_SIMPLIFIED, _CLOCKS) is not None


def without_coalesce(tokens: Sequence[Token]) -> list[Token]:
    """`coalesce` is such a function too, but a common one, so it is spelled out."""
    result: list[Token] = []
    brackets: list[tuple[int | None, list[int]]] = []  # Where in `result` a call starts, and each of its arguments.
    previous: int | None = None
    for token in tokens:
        result.append(token)
        if token.keyword in ("(", "["):
            is_call = token.keyword == "(" and previous is not None and _name(result[previous]) in _COALESCES
            brackets.append((previous if is_call else None, [len(result)]))
        elif token.keyword == "," and brackets:
            brackets[-1][1].append(len(result))
        elif token.keyword in (")", "]") and brackets:
            call, starts = brackets.pop()
            if call is not None:
                result[call:] = _first_present([result[a : b - 1] for a, b in pairwise([*starts, len(result)])])
        if len(result) > _MOST_TOKENS:
            raise UsageError("coalesce is nested too deeply in its own first argument. Flatten it.", "bad-sql")
        previous = previous if token.is_layout else len(result) - 1
    return result


def _first_present(arguments: list[list[Token]]) -> list[Token]:
    """`greatest` skips NULLs and unifies types as `coalesce` does, while a bare CASE would make text of a number."""
    result = [verbatim("("), *arguments[-1], verbatim(")")]
    for first in reversed(arguments[:-1]):
        result = [
            verbatim(" greatest("),
            *first,
            verbatim(", CASE WHEN ("),
            *first,
            verbatim(") IS NULL THEN "),
            *result,
            verbatim(" END)"),
        ]
    return result


def with_lazy_cases(tokens: Sequence[Token]) -> list[Token]:
    """The simplifier turns a boolean `CASE WHEN` into AND and OR, which then divides by the zero that it was to guard.

    It leaves `CASE TRUE WHEN`, which means the same, alone.
    """
    pairs = pairwise(numbered(tokens))
    searched = {number for (number, word), (_, after) in pairs if (word.keyword, after.keyword) == ("CASE", "WHEN")}
    return [verbatim("CASE TRUE") if number in searched else token for number, token in enumerate(tokens)]


def _name(token: Token) -> str:
    return (token.name or "").upper()
