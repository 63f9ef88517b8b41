"""SQL as the engine is given it: without comments, within limits, and with its names in the right letter case."""

import re
from collections.abc import Iterable
from itertools import accumulate, pairwise

from sqlglot import TokenError, TokenType
from sqlglot.tokenizer_core import Token

from sverify_cli.sql.datafusion.tree import DIALECT
from sverify_cli.sql.errors import SqlError, volatile
from sverify_cli.sql.functions import CLOCKS
from sverify_cli.words import unquoted_name

MAX_DEPTH = 100
MAX_TOKENS = 20_000
# Their values do not follow from the rows.
_VOLATILE = {
    *CLOCKS,
    "now",
    "today",
    "random",
    "rand",
    "uuid",
    "gen_random_uuid",
    "version",
    "input_file_name",
    "file_row_index",
}
_WORD = re.compile(r"[^\W\d][\w$]*")


def _checked_tokens(sql: str, label: str) -> list[Token]:
    try:
        tokens = DIALECT.tokenize(sql)
    except TokenError:
        raise SqlError(f"{label}: a quote or a comment is never closed.") from None
    steps = {TokenType.L_PAREN: 1, TokenType.R_PAREN: -1}
    depths = list(accumulate(steps.get(token.token_type, 0) for token in tokens))
    if min(depths, default=0) < 0:
        raise SqlError(f"{label}: a ')' closes nothing.")
    if max(depths, default=0) > MAX_DEPTH or len(tokens) > MAX_TOKENS:
        raise SqlError(f"{label}: SQL is limited to {MAX_TOKENS:,} tokens, nested {MAX_DEPTH} deep.")
    return tokens


def words_of(sql: str) -> list[str]:
    """Each token as it was typed."""
    return [sql[token.start : token.end + 1] for token in DIALECT.tokenize(sql)]


def recased(sql: str, label: str, columns: Iterable[str], tables: Iterable[str] = ()) -> str:
    """Give each unquoted word the letter case of the one name that it matches, or else of its first use.

    The engine takes names as written and keywords in any case, so this makes names case-insensitive and nothing else.
    Comments become spaces, so that it cannot see in one what we did not. Every token stays where it was.
    """
    cases: dict[str, set[str]] = {}
    for name in columns:
        cases.setdefault(name.lower(), set()).add(name)
    qualifiers = {name.lower(): {name} for name in tables}
    cases = qualifiers | cases
    parts, end = [], 0
    for token in _checked_tokens(sql, label):
        start, word = max(token.start, end), sql[max(token.start, end) : token.end + 1]
        if _WORD.fullmatch(word):
            known = cases.setdefault(word.lower(), {word})
            known = qualifiers.get(word.lower(), known) if sql.startswith(".", token.end + 1) else known
            word = next(iter(known)) if len(known) == 1 else word
        parts += [re.sub(r"[^\n]", " ", sql[end:start]), word]
        end = max(end, token.end + 1)
    return "".join(parts)


def calls_in(sql: str) -> dict[str, str]:
    """The functions that are called, in lower case and as typed. It holds for SQL that has no tree too."""
    pairs = pairwise([*words_of(sql), ""])
    return {unquoted_name(word).lower(): word for word, after in pairs if after == "(" or word.lower() in CLOCKS}


def require_repeatable(sql: str, label: str) -> None:
    _checked_tokens(sql, label)
    for name, typed in calls_in(sql).items():
        if name in _VOLATILE:
            raise volatile(label, typed)
